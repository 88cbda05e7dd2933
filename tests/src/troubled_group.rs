//! An operator looks into a group that falls behind and fails messages. It must go the same on Apache's brokers and on
//! ours.

use std::time::Duration;

use futures_lite::future;
use ogive_core::message::Queue;
use ogive_driver::admin::{
    Admin, AdminConfig, AdminErrorKind, GroupUpdate, LagReport, NewGroup, NewTopic, OffsetReset, ResetTo, Stage,
    TopicUpdate, Verdict,
};
use ogive_driver::consumer::{Consumer, ConsumerConfig, PendingMessage, Position};
use ogive_driver::producer::{Producer, ProducerConfig};
use ogive_driver::{Message, Runtime};

use crate::admin::{eventually, failure};
use crate::apache::unique_name;

/// Two hours, so that nothing comes due while the test runs.
const LONGEST_DELAY_LEVEL: u8 = 18;

/// Runs updates, dry runs, reports of lag and resets of one queue, and panics at a wrong result. The cluster must have
/// one broker, `broker-a`.
pub async fn check_troubled_group<R: Runtime>(name_servers: &str, is_apache_4: bool) {
    let admin = Admin::<R>::start(AdminConfig::new(name_servers)).await.unwrap();
    let case = Case { admin, name_servers, name: unique_name("troubled"), is_apache_4 };
    case.update_the_topic().await;
    case.update_the_group().await;
    let store_times = case.send().await;
    case.reset_one_queue(&store_times).await;
    case.find_the_age_without_the_right_to_read(store_times[2]).await;
    let consumer = case.start_consumer("x || y").await;
    case.fail_messages(&consumer).await;
    case.preview_deletions(&consumer).await;
    case.reset_one_queue_while_it_is_read(&consumer).await;
    case.join_with_other_filters(&consumer).await;
    consumer.close().await.unwrap();
}

struct Case<'a, R> {
    admin: Admin<R>,
    name_servers: &'a str,
    /// Of the topic, and of the group.
    name: String,
    is_apache_4: bool,
}

impl<R: Runtime> Case<'_, R> {
    async fn update_the_topic(&self) {
        let Self { admin, name, .. } = self;
        let update = || TopicUpdate::new(name);
        assert_eq!(failure(admin.update_topic(update().queue_count(2)).await), Some(AdminErrorKind::NotFound));
        admin.create_topic(NewTopic::new(name).queue_count(1)).await.unwrap();
        for (update, expected) in [
            (update().writable(false), (1, true, false)),
            (update().readable(false), (1, false, false)),
            (update().queue_count(2), (2, false, false)),
            (update().writable(true), (2, false, true)),
            (update().readable(true), (2, true, true)),
        ] {
            let planned = admin.update_topic(update.clone().dry_run(true)).await.unwrap();
            assert_eq!(admin.update_topic(update).await.unwrap(), planned, "the dry run has changed nothing");
            let now = admin.describe_topic(name).await.unwrap().brokers.remove(0);
            assert_eq!((now.write_queue_count, now.readable, now.writable), expected);
        }
    }

    async fn update_the_group(&self) {
        let Self { admin, name, .. } = self;
        let update = || GroupUpdate::new(name);
        assert_eq!(failure(admin.update_group(update().max_retries(3)).await), Some(AdminErrorKind::NotFound));
        assert_eq!(failure(admin.lag_report(name, None).await), Some(AdminErrorKind::NotFound));
        admin.create_group(NewGroup::new(name)).await.unwrap();
        for (update, expected) in [
            (update().may_consume(false), (false, 16)),
            (update().max_retries(3), (false, 3)),
            (update().may_consume(true), (true, 3)),
        ] {
            let planned = admin.update_group(update.clone().dry_run(true)).await.unwrap();
            assert_eq!(admin.update_group(update).await.unwrap(), planned, "the dry run has changed nothing");
            let now = admin.describe_group(name).await.unwrap();
            assert_eq!((now.may_consume, now.max_retries), expected);
        }
    }

    /// Sends a delayed message, six messages to queue 0 and one to queue 1. Gives the store times of those seven.
    async fn send(&self) -> Vec<i64> {
        let Self { admin, name, .. } = self;
        let config = ProducerConfig::new("operator").name_servers(self.name_servers);
        let producer = Producer::<R>::start(config.send_timeout(Duration::from_secs(30))).await.unwrap();
        let message = || Message::new(&**name, "body").with_tag("x");
        producer.send(message().with_delay_level(LONGEST_DELAY_LEVEL)).await.unwrap();
        let mut store_times = Vec::new();
        for id in [0, 0, 0, 0, 0, 0, 1] {
            let receipt = producer.to_queue(Queue::new(&**name, "broker-a", id)).send(message()).await.unwrap();
            let found = admin.find_by_id(&receipt.offset_id().unwrap().to_string(), None).await.unwrap();
            store_times.push(found[0].store_ms);
            R::sleep(Duration::from_millis(2)).await;
        }
        producer.close().await;
        // Apache adds a message to its queue a moment after it has answered the send.
        self.report_when("seven messages", |report| report.total_lag() == Ok(7)).await;
        store_times
    }

    /// Leaves the group at offset 2 of queue 0, and at the start of queue 1.
    async fn reset_one_queue(&self, store_times: &[i64]) {
        let Self { admin, name, .. } = self;
        let waiting = async || {
            let queues = admin.lag_report(name, Some(name)).await.unwrap().queues.into_iter();
            Vec::from_iter(queues.map(|it| (it.progress.lag, it.oldest_stored_ms.unwrap(), it.owners.unwrap().len())))
        };
        let to = |offset| OffsetReset::new(name, name, ResetTo::Offset(offset));
        for (reset, kind) in [
            (to(2), AdminErrorKind::InvalidInput),
            (to(7).queue_id(0), AdminErrorKind::InvalidInput),
            (to(0).queue_id(2), AdminErrorKind::NotFound),
            (to(0).queue_id(0).broker("absent"), AdminErrorKind::NotFound),
        ] {
            assert_eq!(failure(admin.apply_reset(reset).await), Some(kind));
        }
        let to_the_end = admin.apply_reset(OffsetReset::new(name, name, ResetTo::Last).dry_run(true)).await.unwrap();
        assert_eq!(Vec::from_iter(to_the_end.iter().map(|it| (it.before, it.after))), [(0, 6), (0, 1)]);
        assert_eq!(waiting().await, [(6, Some(store_times[0]), 0), (1, Some(store_times[6]), 0)]);

        for (before, after, oldest) in [(0, 1, Some(store_times[1])), (1, 6, None), (6, 2, Some(store_times[2]))] {
            let planned = admin.apply_reset(to(after).queue_id(0).dry_run(true)).await.unwrap();
            assert_eq!(
                Vec::from_iter(planned.iter().map(|it| (it.queue.id, it.before, it.after))),
                [(0, before, after)]
            );
            assert_eq!(admin.apply_reset(to(after).queue_id(0)).await.unwrap(), planned);
            assert_eq!(waiting().await, [(6 - after, oldest, 0), (1, Some(store_times[6]), 0)]);
        }
    }

    async fn find_the_age_without_the_right_to_read(&self, store_ms: i64) {
        let Self { admin, name, .. } = self;
        admin.update_topic(TopicUpdate::new(name).readable(false)).await.unwrap();
        let oldest = admin.lag_report(name, Some(name)).await.unwrap().queues.remove(0).oldest_stored_ms;
        let expected = if self.is_apache_4 { Err(AdminErrorKind::Refused) } else { Ok(Some(store_ms)) };
        assert_eq!(oldest.map_err(|error| error.kind()), expected);
        admin.update_topic(TopicUpdate::new(name).readable(true)).await.unwrap();
    }

    async fn fail_messages(&self, consumer: &Consumer<R>) {
        for _ in 0..3 {
            receive(consumer).await.retry();
        }
        receive(consumer).await.dead_letter();
        receive(consumer).await.acknowledge();
        let report = self
            .report_when("three retries and a dead letter", |report| {
                (report.total_lag(), &report.retries.waiting, &report.dead_letters) == (Ok(0), &Ok(3), &Ok(1))
            })
            .await;
        assert_eq!((report.retries.due, report.queues.len()), (Ok(0), 2));
        for queue in report.queues {
            assert_eq!((queue.owners, queue.oldest_stored_ms), (Ok(vec![consumer.client_id()]), Ok(None)));
        }
    }

    async fn preview_deletions(&self, consumer: &Consumer<R>) {
        let Self { admin, name, .. } = self;
        let topic = admin.preview_topic_deletion(name, None).await.unwrap();
        assert_eq!((topic.message_count(), topic.delayed_messages, topic.unconsumed[name]), (7, Ok(1), 0));

        let group = admin.preview_group_deletion(name, None).await.unwrap();
        let offsets = group.offsets.iter().filter(|it| *it.queue.topic == **name).map(|it| it.committed);
        assert_eq!(Vec::from_iter(offsets), [6, 1]);
        assert_eq!((group.retries.waiting, group.members), (Ok(3), vec![consumer.client_id()]));
    }

    async fn reset_one_queue_while_it_is_read(&self, consumer: &Consumer<R>) {
        let Self { admin, name, .. } = self;
        let result = admin.apply_reset(OffsetReset::new(name, name, ResetTo::Offset(5)).queue_id(0)).await;
        if self.is_apache_4 {
            return assert_eq!(failure(result), Some(AdminErrorKind::Unsupported));
        }
        result.unwrap();
        let message = receive(consumer).await;
        assert_eq!((message.queue().id, message.queue_offset()), (0, 5));
        message.acknowledge();
    }

    async fn join_with_other_filters(&self, first: &Consumer<R>) {
        let Self { admin, name, .. } = self;
        let describe = async |count| {
            let joined = async || admin.describe_group(name).await.ok().filter(|it| it.members.len() == count);
            eventually::<R, _>("the members", joined).await
        };
        let alike = self.start_consumer("y||x").await;
        assert_eq!(describe(2).await.conflicts, []);

        let other = self.start_consumer("z").await;
        let [conflict] = &describe(3).await.conflicts[..] else { panic!("expected one conflict") };
        let mut agreeing = vec![first.client_id(), alike.client_id()];
        agreeing.sort();
        assert_eq!(conflict.filters, [("x || y".into(), agreeing), ("z".into(), vec![other.client_id()])].into());

        let checks = admin.diagnose(Some(name)).await.unwrap();
        let check = checks.iter().find(|check| check.stage == Stage::Consumers).unwrap();
        let names_all = [first, &alike, &other].iter().all(|member| check.finding.contains(&member.client_id()));
        assert!(check.verdict == Verdict::Warning && names_all, "{check:?}");
        alike.close().await.unwrap();
        other.close().await.unwrap();
    }

    async fn start_consumer(&self, tags: &str) -> Consumer<R> {
        let config = ConsumerConfig::new(&self.name).name_servers(self.name_servers).subscribe_tags(&self.name, tags);
        Consumer::start(config.start_at(Position::First).first_retry_level(LONGEST_DELAY_LEVEL)).await.unwrap()
    }

    async fn report_when(&self, what: &str, holds: impl Fn(&LagReport) -> bool) -> LagReport {
        let Self { admin, name, .. } = self;
        eventually::<R, _>(what, async || Some(admin.lag_report(name, Some(name)).await.unwrap()).filter(&holds)).await
    }
}

async fn receive<R: Runtime>(consumer: &Consumer<R>) -> PendingMessage {
    let give_up = async {
        R::sleep(Duration::from_secs(60)).await;
        None
    };
    future::or(consumer.receive(), give_up).await.expect("a message in time").unwrap()
}
