//! Timers and popped messages that Apache's 5.x broker has left undelivered.

use ogive_core::storage::Request;
use ogive_store::disk::FakeDisk;
use ogive_store::verify;

use crate::logs::logged;
use crate::support::*;

const TIMERS: &str = "rmq_sys_wheel_timer";
const REVIVE: &str = "rmq_sys_REVIVE_LOG_c";
const READ_TIME: i64 = 5000;

/// A directory of Apache's with these records, each a topic, a body and properties. Its timer wheel has taken in
/// `taken_in` timers.
fn left_by_apache(records: &[(&str, String, String)], taken_in: i64, offsets: &'static str) -> FakeDisk {
    let (disk, _) = filled(1);
    let mut store = open(&disk);
    for (topic, body, properties) in records {
        let properties = properties.replace('=', "\x01").replace(' ', "\x02");
        store.append(with_properties(message(topic, 0, body), &properties));
    }
    store.ask(Request::Save { name: "consumerOffset.json", content: offsets.into() }).unwrap();
    store.close().unwrap();
    overwrite(&disk, "config/timercheck", 0, [READ_TIME, 0, taken_in].map(i64::to_be_bytes).as_flattened());
    pretend_apache_ran(&disk);
    disk
}

#[test]
fn pending_timers_are_counted_once_each_by_the_start_and_by_verify() {
    let timers = [
        "UNIQ_KEY=delivered TIMER_OUT_MS=4000",
        "UNIQ_KEY=long TIMER_OUT_MS=9000",
        "UNIQ_KEY=long TIMER_OUT_MS=9000 TIMER_ROLL_TIMES=1",
        "UNIQ_KEY=cancelled TIMER_OUT_MS=9000",
        "UNIQ_KEY=other TIMER_OUT_MS=9000 TIMER_DEL_UNIQKEY=orders+cancelled",
        "UNIQ_KEY=late TIMER_OUT_MS=4000",
    ];
    let disk = left_by_apache(&timers.map(|properties| (TIMERS, "x".into(), properties.into())), 5, "{}");
    let counts = || verify(options(&disk)).map(|report| (report.leftovers.timers, report.leftovers.popped)).unwrap();
    assert_eq!(counts(), (2, 0));
    let warning = logged(|| open(&disk).close().unwrap());
    assert!(warning.contains("pending timers: 2") && warning.contains("Run Apache's broker"), "{warning}");
    assert_eq!(counts(), (2, 0));
}

#[test]
fn popped_messages_count_until_they_are_acknowledged() {
    let body = |time, members| format!(r#"{{"t":"orders","c":"g_1","q":0,"pt":{time},{members}}}"#);
    let waiting = |tag| format!("REAL_TOPIC={REVIVE} TIMER_OUT_MS=9000 TAGS={tag}");
    let records = [
        // Of offsets 10 to 14, 11 and 14 remain.
        (TIMERS, body(1, r#""so":10,"n":5,"bm":1"#), waiting("ck")),
        (TIMERS, body(1, r#""so":10,"aol":[12,13]"#), waiting("bAck")),
        // One check point that was handled, and one of whose offsets 20 and 27 the first remains.
        (REVIVE, body(2, r#""so":0,"n":9"#), "TAGS=ck".into()),
        (REVIVE, body(3, r#""so":20,"ao":27"#), "TAGS=ack".into()),
        (REVIVE, body(3, r#""so":20,"n":2,"d":[0,7]"#), "TAGS=ck".into()),
        // One of two that have come back was not popped again. A pull consumer's retries are served.
        ("%RETRY%g_1_orders", "x".into(), "A=b".into()),
        ("%RETRY%g_1_orders", "x".into(), "A=b".into()),
        ("%RETRY%g_1", "x".into(), "A=b".into()),
    ];
    let offsets = r#"{"offsetTable":{"rmq_sys_REVIVE_LOG_c@CID_RMQ_SYS_REVIVE_GROUP":{0:0},
        "%RETRY%g_1_orders@g_1":{0:1},"%RETRY%g_1@g_1":{0:0}}}"#;
    let disk = left_by_apache(&records, 2, offsets);
    let leftovers = verify(options(&disk)).unwrap().leftovers;
    assert_eq!((leftovers.timers, leftovers.popped), (0, 4));
    assert!(logged(|| drop(open(&disk))).contains("popped and not acknowledged: 4"));
}
