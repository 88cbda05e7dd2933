//! The wait of a send for room: in its sequence if it is ordered, and among the messages in flight.

use std::sync::Arc;
use std::task::{Context, Poll};

use ogive_core::producer::{Outgoing, Sequence};

use super::hosted::HostedProducer;
use super::sequences::Place;
use super::submission::{EngineStatus, Submission, SubmissionQueue};
use crate::engine::{Completion, Engine, SlotId};

/// A send that is not yet accepted. If it is dropped, nothing is sent.
pub(super) struct Admission<'a> {
    engine: &'a Engine<HostedProducer>,
    queue: &'a Arc<SubmissionQueue>,
    submission: Submission<'a>,
    /// Where it waits among the callers of its sequence.
    waiting: Option<(Sequence, Place)>,
    /// Whether it is only to fail, so that its order no longer matters.
    is_behind_failure: bool,
}

impl<'a> Admission<'a> {
    pub(super) fn new(engine: &'a Engine<HostedProducer>, queue: &'a Arc<SubmissionQueue>, outgoing: Outgoing) -> Self {
        Self { engine, queue, submission: queue.submission(outgoing), waiting: None, is_behind_failure: false }
    }

    /// Accepts the send if there is room, and then calls `each_message` with the completion of each of its messages.
    pub(super) fn poll(
        &mut self,
        context: &Context<'_>,
        mut each_message: impl FnMut(Completion<Arc<SubmissionQueue>>),
    ) -> Poll<()> {
        let queue = self.queue;
        let each_slot = |slot| each_message(Completion::new(queue.clone(), slot));
        if self.submission.outgoing().is_ordered() {
            return self.poll_ordered(context, each_slot);
        }
        self.submission.poll_accept(context, self.engine.instant(), each_slot).map(|status| {
            if status == EngineStatus::Stopped {
                self.engine.forward_accepted();
            }
        })
    }

    /// Gives back a send that was not accepted.
    pub(super) fn withdraw(mut self) -> Outgoing {
        self.submission.withdraw()
    }

    /// All of this happens under the engine's mutex, so that no failure can come between the look at the sequence and
    /// the send's arrival there.
    fn poll_ordered(&mut self, context: &Context<'_>, each_slot: impl FnMut(SlotId)) -> Poll<()> {
        self.engine.update(|hosted, now, deferred| {
            let outgoing = self.submission.outgoing();
            let sequence = hosted.machine.sequence(outgoing).expect("it is ordered");
            let place = self.waiting.take().map(|(_, place)| place);
            if hosted.machine.is_stopped(&sequence)
                || place.is_some_and(|place| hosted.waiters.has_failed(&sequence, place))
            {
                outgoing.set_behind_failure();
                self.is_behind_failure = true;
            }
            let may_go = self.is_behind_failure
                || (hosted.waiters.is_next(&sequence, place) && hosted.machine.sequence_has_room(now, outgoing));
            let is_accepted = may_go && self.submission.poll_accept(context, now.monotonic, each_slot).is_ready();

            if !is_accepted && !self.is_behind_failure {
                let place = hosted.waiters.wait(&sequence, place, context);
                self.waiting = Some((sequence, place));
            } else if let Some(place) = place {
                hosted.waiters.leave(&sequence, place, deferred);
            }
            if !is_accepted {
                return Poll::Pending;
            }
            // A running engine takes accepted sends at the end of every update.
            hosted.handle_events_if_stopped(now, deferred);
            Poll::Ready(())
        })
    }
}

impl Drop for Admission<'_> {
    fn drop(&mut self) {
        if let Some((sequence, place)) = self.waiting.take() {
            self.engine.update(|hosted, _, deferred| hosted.waiters.leave(&sequence, place, deferred));
        }
    }
}
