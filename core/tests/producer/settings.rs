//! Settings that serde reads and writes.

use ogive_core::producer::ProducerConfig;
use ogive_core::remoting::{CloseOnTimeout, Credentials};
use ogive_core::send::{FaultTolerance, Mode, RetryPolicy};
use ogive_core::trace::TraceTopic;
use ogive_core::wire::Encoding;
use serde_json::{Value, json};

use crate::net::{Net, assert_says, config, message, ms};

fn read(keys: Value) -> Result<ProducerConfig, serde_json::Error> {
    serde_json::from_str(&keys.to_string())
}

#[track_caller]
fn assert_same(read: &ProducerConfig, built: &ProducerConfig) {
    assert_eq!(format!("{read:?}"), format!("{built:?}"));
}

#[test]
fn missing_keys_take_their_defaults() {
    let keys = json!({"group": "G", "name_servers": "ns:9876", "send_timeout": "1m 30s", "retry": {"retries": 5}});
    assert_same(&read(keys).unwrap(), &config().send_timeout(ms(90_000)).retry(RetryPolicy::default().retries(5)));
}

#[test]
fn settings_survive_a_round_trip() {
    let built = config()
        .namespace("shop")
        .rewrite_address("172.17.0.2", "localhost")
        .encoding(Encoding::Binary)
        .client_ip([10, 0, 0, 7].into())
        .close_on_timeout(CloseOnTimeout::Always)
        .connect_timeout(ms(250))
        .topics(["T"])
        .retry(RetryPolicy::default().until_deadline().retries_for(Mode::Oneway, 1).backoff(ms(5), ms(50)))
        .fault_tolerance(FaultTolerance::apache_5())
        .compression(None)
        .auto_batch(1_000, ms(10))
        .ordered_batch_bytes(500)
        .stop_on_failure(true)
        .trace(TraceTopic::Custom("traces".into()));
    let written = serde_json::to_value(&built).unwrap();
    assert_eq!(written["connect_timeout"], "250ms");
    assert_eq!(written["retry"]["retries"], "until_deadline");
    assert_same(&read(written).unwrap(), &built);
}

#[test]
fn a_wrong_key_or_value_is_named() {
    let cases = [
        (json!({"send_timout": "3s"}), "unknown field `send_timout`"),
        (json!({"retry": {"retrys": 1}}), "unknown field `retrys`"),
        (json!({"retry": {"retries": -1}}), "a count or \"until_deadline\""),
        (json!({"send_timeout": 3000}), "a duration such as"),
        (json!({"connect_timeout": "3 weeks"}), "\"3 weeks\", expected a duration"),
        (json!({"compression": "gzip"}), "\"gzip\", expected \"none\""),
    ];
    for (keys, expected) in cases {
        assert_says(&read(keys).unwrap_err(), &[expected]);
    }
}

#[test]
fn a_secret_is_read_but_neither_written_nor_quoted() {
    let keys = json!({"access_key": "shop", "secret_key": "12345678"});
    let settings = read(json!({"group": "G", "name_servers": "ns:9876", "credentials": keys})).unwrap();
    assert!(!serde_json::to_string(&settings).unwrap().contains("12345678"));
    let mut net = Net::new(settings, &[("a", 1)]);
    net.send(message()).unwrap();
    let frame = &net.sends()[0].frame;
    assert!(Credentials::new("shop", "12345678").has_signed(&frame.fields, &frame.body));

    for wrong in [json!("shop:12345678"), json!({"access_key": "shop", "secret_key": 12_345_678})] {
        let error = read(json!({"credentials": wrong})).unwrap_err().to_string();
        assert!(error.contains("`secret_key`") && !error.contains("12345678"), "{error}");
    }
}
