//! Ways for a test broker to misbehave.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ogive_core::Now;
use ogive_core::broker::{Hook, Refusal, Verdict};
use ogive_core::remoting::IncomingRequest;
use ogive_core::wire::{RequestCode, ResponseCode};

/// What a broker does with a request instead of serving it. Unless narrowed or widened, it applies to every send.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Fault {
    verdict: Verdict,
    requests: Requests,
    times: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Requests {
    Sends,
    WithCode(RequestCode),
    All,
}

impl Fault {
    /// Answers with this response code, such as 2 for busy or 14 for out of service.
    pub fn answer(code: impl Into<ResponseCode>) -> Self {
        Self::new(Verdict::Refuse(Refusal::new(code.into(), "a fault that the test injected")))
    }

    /// Never answers.
    pub fn stall() -> Self {
        Self::new(Verdict::Hold)
    }

    /// Closes the connection.
    pub fn disconnect() -> Self {
        Self::new(Verdict::Disconnect)
    }

    /// Ends after this many requests.
    pub fn times(self, times: u64) -> Self {
        Self { times, ..self }
    }

    /// Applies to the requests with this code instead of to sends, such as 11 for a pull or 37 for the decision on a
    /// transaction.
    pub fn on_request_code(self, code: impl Into<RequestCode>) -> Self {
        Self { requests: Requests::WithCode(code.into()), ..self }
    }

    /// Applies to every request: heartbeats, pulls and the rest.
    pub fn on_all_requests(self) -> Self {
        Self { requests: Requests::All, ..self }
    }

    fn new(verdict: Verdict) -> Self {
        Self { verdict, requests: Requests::Sends, times: u64::MAX }
    }

    fn applies_to(&self, code: RequestCode) -> bool {
        self.times > 0
            && match self.requests {
                Requests::Sends => code.is_send(),
                Requests::WithCode(only) => code == only,
                Requests::All => true,
            }
    }
}

/// Shared by the test and the broker's hook.
#[derive(Clone, Default)]
pub(super) struct Faults(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// The fault in force.
    fault: Option<Fault>,
    /// How many requests have met a fault.
    count: u64,
}

impl Faults {
    pub(super) fn set(&self, fault: Option<Fault>) {
        self.lock().fault = fault;
    }

    pub(super) fn count(&self) -> u64 {
        self.lock().count
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Hook for Faults {
    fn before(&mut self, _: Now, request: &IncomingRequest) -> Verdict {
        let State { fault, count } = &mut *self.lock();
        let Some(fault) = fault.as_mut().filter(|fault| fault.applies_to(request.frame.request_code())) else {
            return Verdict::Proceed;
        };
        fault.times -= 1;
        *count += 1;
        fault.verdict.clone()
    }
}
