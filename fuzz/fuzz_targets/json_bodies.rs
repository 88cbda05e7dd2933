//! The fastjson adapter leaves standard JSON as it is, and a body that it reads survives both dialects.

#![no_main]

use std::fmt::Debug;

use libfuzzer_sys::fuzz_target;
use ogive_core::message::Queue;
use ogive_core::wire::commands::{Heartbeat, TopicRoute};
use ogive_core::wire::json::{self, BareKeyMap};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

fuzz_target!(|body: &[u8]| {
    if let Ok(standard) = serde_json::from_slice::<Value>(body) {
        assert_eq!(json::from_slice(body).as_ref(), Ok(&standard));
        assert_eq!(json::to_vec(&standard), serde_json::to_vec(&standard).unwrap());
    }
    check::<TopicRoute>(body);
    check::<Heartbeat>(body);
    check::<BareKeyMap<Queue, BareKeyMap<i64, String>>>(body);
});

fn check<T: Serialize + DeserializeOwned + PartialEq + Debug>(body: &[u8]) {
    if let Ok(value) = json::from_slice::<T>(body) {
        assert_eq!(json::from_slice(&json::to_vec(&value)).as_ref(), Ok(&value));
        assert_eq!(serde_json::from_slice::<T>(&json::to_standard_vec(&value)).unwrap(), value);
    }
}
