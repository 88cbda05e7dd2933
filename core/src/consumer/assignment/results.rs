//! What `commit` and `close` report, gathered from the commits of all queues.

use alloc::collections::BTreeMap;
use core::mem;

use crate::consumer::context::Context;
use crate::consumer::report::{CommitId, ConsumerError, Event};
use crate::message::Queue;

#[derive(Debug, Default)]
pub(super) struct CommitResults {
    call_count: u64,
    calls: BTreeMap<CommitId, Call>,
    /// Progress that was lost with a lock before it was stored, by the queue's name on the wire. The next commit
    /// reports it.
    losses: BTreeMap<Queue, Loss>,
    is_closing: bool,
    close_error: Option<ConsumerError>,
}

/// A call of `commit` that has not ended.
#[derive(Debug)]
struct Call {
    remaining: usize,
    /// The first error.
    result: Result<(), ConsumerError>,
}

#[derive(Debug)]
pub(super) struct Loss {
    /// The offset after the last message that was handed out.
    pub(super) end: u64,
    pub(super) cause: ConsumerError,
}

impl CommitResults {
    /// Starts a call that ends once [`count`](Self::count) has had `remaining` results for it.
    pub(super) fn start_call(&mut self, remaining: usize, result: Result<(), ConsumerError>) -> CommitId {
        self.call_count += 1;
        let id = CommitId(self.call_count);
        self.calls.insert(id, Call { remaining, result });
        id
    }

    /// Counts one queue's result for each of the calls that wait for it.
    pub(super) fn count(&mut self, context: &mut Context, waiters: &[CommitId], result: &Result<(), ConsumerError>) {
        for &id in waiters {
            let Some(call) = self.calls.remove(&id) else { continue };
            let call = Call { remaining: call.remaining - 1, result: call.result.and(result.clone()) };
            if call.remaining == 0 {
                context.report(Event::Committed(id, call.result));
            } else {
                self.calls.insert(id, call);
            }
        }
    }

    pub(super) fn note_loss(&mut self, queue: Queue, loss: Loss) {
        self.losses.insert(queue, loss);
    }

    pub(super) fn forget_loss(&mut self, queue: &Queue) {
        self.losses.remove(queue);
    }

    /// Forgets every loss, and reports the first whose queue has not been read past it again.
    pub(super) fn take_losses(&mut self, position_of: impl Fn(&Queue) -> Option<u64>) -> Result<(), ConsumerError> {
        let first = mem::take(&mut self.losses).into_iter().find(|(queue, loss)| position_of(queue) < Some(loss.end));
        first.map_or(Ok(()), |(_, loss)| Err(loss.cause))
    }

    pub(super) fn start_close(&mut self, result: Result<(), ConsumerError>) {
        self.is_closing = true;
        self.close_error = result.err();
    }

    pub(super) fn is_closing(&self) -> bool {
        self.is_closing
    }

    /// Notes that a queue is given up without its position stored. That is an error only for `close`.
    pub(super) fn fail_close(&mut self, error: ConsumerError) {
        if self.is_closing {
            self.close_error = Some(error);
        }
    }

    /// Fails the calls that still wait, and returns the result of closing.
    pub(super) fn end_close(&mut self, context: &mut Context) -> Result<(), ConsumerError> {
        for id in mem::take(&mut self.calls).into_keys() {
            context.report(Event::Committed(id, Err(ConsumerError::Closed)));
        }
        self.close_error.take().map_or(Ok(()), Err)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::consumer::ConsumerConfig;

    #[test]
    fn a_call_ends_with_its_last_queue_and_gives_the_first_error() {
        let mut context = Context::new(ConsumerConfig::new("G"), 0);
        let mut results = CommitResults::default();
        let id = results.start_call(2, Ok(()));
        results.count(&mut context, &[id], &Err(ConsumerError::Closed));
        assert_eq!(context.poll_event(), None);
        results.count(&mut context, &[id], &Ok(()));
        assert_eq!(context.poll_event(), Some(Event::Committed(id, Err(ConsumerError::Closed))));
    }

    #[test]
    fn a_loss_is_reported_once_unless_the_queue_was_read_past_it_again() {
        for (position, is_reported) in [(None, true), (Some(4), true), (Some(5), false)] {
            let mut results = CommitResults::default();
            results.note_loss(Queue::new("T", "b", 0), Loss { end: 5, cause: ConsumerError::Closed });
            assert_eq!(results.take_losses(|_| position).is_err(), is_reported);
            assert_eq!(results.take_losses(|_| position), Ok(()));
        }
    }
}
