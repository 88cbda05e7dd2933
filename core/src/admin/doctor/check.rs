//! What the doctor reports.

use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};

use crate::admin::Plan;

/// The most topics, and the most groups, that one run looks at.
pub(super) const MAX_CHECKED: usize = 2_000;

/// One finding of [`Operation::diagnose`](crate::admin::Operation::diagnose).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Check {
    /// The step that was checked.
    pub stage: Stage,
    /// How it went.
    pub verdict: Verdict,
    /// What was seen.
    pub finding: String,
    /// What to change, unless it passed.
    pub advice: Option<String>,
}

/// The steps from a client to a broker, in order, and then those that a failover needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Stage {
    /// Each name server answers, and knows brokers.
    NameServer,
    /// Each of them has a route for the topic, which every broker of its cluster has.
    Route,
    /// Each advertised address leads to its broker, which has room on its disk.
    Broker,
    /// The topic can be written and read.
    Permissions,
    /// The members of each group subscribe alike.
    Consumers,
    /// In controller mode: the controllers answer, and have a leader.
    Controller,
    /// In controller mode: each replica set has a master that name servers know, and a slave that could replace it.
    Replicas,
}

/// How a check went, from good to bad.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    /// Nothing is wrong.
    Pass,
    /// Clients work, but something deserves a look.
    Warning,
    /// Sending or consuming fails here, always or at times.
    Failure,
}

impl Stage {
    pub(super) fn pass(self, finding: String) -> Check {
        Check { stage: self, verdict: Verdict::Pass, finding, advice: None }
    }

    pub(super) fn warn(self, finding: String, advice: impl Into<String>) -> Check {
        Check { stage: self, verdict: Verdict::Warning, finding, advice: Some(advice.into()) }
    }

    pub(super) fn fail(self, finding: String, advice: impl Into<String>) -> Check {
        Check { verdict: Verdict::Failure, ..self.warn(finding, advice) }
    }

    /// Gives a warning in place of an error, so that the other findings are not lost. `what` is what was to be checked.
    pub(super) fn warn_on_error(self, checks: Plan<Vec<Check>>, what: &str) -> Plan<Vec<Check>> {
        let finding = format!("{what} could not be checked");
        checks.or_else(move |error| {
            let advice = "Try again. With access control, use an account that may read this.";
            Ok(Plan::done(vec![self.warn(format!("{finding}: {error}"), advice)]))
        })
    }

    /// `what` is "topics" or "groups".
    pub(super) fn warn_if_too_many(self, count: usize, what: &str) -> Option<Check> {
        let finding = format!("only the first {MAX_CHECKED} of {count} {what} were checked");
        (count > MAX_CHECKED).then(|| self.warn(finding, "Name a topic, or describe one group."))
    }
}
