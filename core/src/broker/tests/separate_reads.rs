//! Reads that leave outside the numbered batches.

use super::*;

impl Rig {
    /// A broker with two messages, whose reads the test runs by hand.
    fn with_separate_reads() -> Self {
        let mut rig = Self::new();
        rig.send(SEND, "first");
        rig.send(SEND, "second");
        rig.broker.enable_separate_reads();
        rig
    }

    fn take_reads(&mut self) -> Vec<Batch> {
        self.run();
        iter::from_fn(|| self.broker.poll_separate_read()).collect()
    }

    fn finish_read(&mut self, mut read: Batch) {
        read.execute(&mut self.store);
        self.broker.handle_storage(self.now, Completion::Read(read));
    }
}

#[test]
fn a_send_and_a_later_pull_overtake_a_pull_that_is_being_read() {
    let mut rig = Rig::with_separate_reads();
    rig.post(RequestCode::PULL_MESSAGE, &PULL, "");
    rig.post(RequestCode::PULL_MESSAGE, &PullRequest { queue_offset: 1, ..PULL }, "");
    let [earlier, later] = rig.take_reads().try_into().unwrap();
    assert_eq!(rig.send(SEND, "third").head.code, 0);
    rig.finish_read(later);
    assert_eq!(bodies(&only(rig.responses()).body), ["second"]);
    rig.finish_read(earlier);
    assert_eq!(bodies(&only(rig.responses()).body), ["first", "second"]);
    assert_eq!(rig.broker.stats().pending_reads, 0);
}

#[test]
fn a_pop_is_answered_only_once_its_claim_is_written() {
    let mut rig = Rig::with_separate_reads();
    let pop = PopRequest { group: GROUP, topic: TOPIC, max_count: 1, invisible_ms: 60_000, ..Default::default() };
    // The first POP of a broker waits for the journal to begin.
    rig.ask(RequestCode::POP_MESSAGE, &PopRequest { queue_id: 3, ..pop }, "");
    rig.post(RequestCode::POP_MESSAGE, &pop, "");
    let claim = rig.broker.poll_storage().unwrap();
    assert!(claim.record_bytes() > 0);
    let read = only(rig.take_reads());
    rig.finish_read(read);
    assert!(rig.responses().is_empty());

    rig.store.submit(claim).for_each(|completion| rig.broker.handle_storage(rig.now, completion));
    assert_eq!(bodies(&only(rig.responses()).body), ["first"]);
}

#[test]
fn a_pull_that_is_read_after_its_topic_was_made_again_gets_no_unsynced_message() {
    let mut rig = Rig::with(BrokerConfig::default().with_store(StoreConfig::default().with_flush(FlushMode::Sync)));
    rig.send(SEND, "old");
    rig.broker.enable_separate_reads();
    rig.post(RequestCode::PULL_MESSAGE, &PULL, "");
    let read = only(rig.take_reads());
    assert_eq!(rig.ask(RequestCode::DELETE_TOPIC_IN_BROKER, &TopicRequest { topic: TOPIC }, "").head.code, 0);
    assert_eq!(rig.send(SendRequest { queue_id: 1, ..SEND }, "makes the topic").head.code, 0);
    rig.disk = Disk::Unsynced;
    rig.post(RequestCode::SEND_MESSAGE, &SEND, "unsynced");
    rig.run();
    assert_eq!(rig.broker.parts.log.queues().bounds(TOPIC, 0).max, 1);

    rig.finish_read(read);
    assert_eq!(only(rig.responses()).body, "");
}

#[test]
fn closing_waits_for_a_read_and_answers_it() {
    let mut rig = Rig::with_separate_reads();
    rig.post(RequestCode::PULL_MESSAGE, &PULL, "");
    let read = only(rig.take_reads());
    rig.broker.close(rig.now);
    rig.run();
    assert!(!rig.events().contains(&Event::Closed));
    rig.finish_read(read);
    assert_eq!(bodies(&only(rig.responses()).body), ["first", "second"]);
    assert_eq!(rig.events().last(), Some(&Event::Closed));
}
