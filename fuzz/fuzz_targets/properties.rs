//! Properties read the same by name, by iteration and after being written again.

#![no_main]

use std::collections::BTreeMap;

use libfuzzer_sys::fuzz_target;
use ogive_core::message::{Properties, PropertiesBuf};

fuzz_target!(|encoded: &[u8]| {
    let text = Properties::new(encoded).to_text();
    let properties = Properties::new(&*text);
    let mut copy = PropertiesBuf::from(Properties::new(encoded));
    assert!(copy.view().iter().eq(properties.iter()));
    for (name, value) in properties.iter().collect::<BTreeMap<_, _>>() {
        assert_eq!(properties.get(name), Some(value));
        assert_eq!(copy.view().get(name), Some(value));
        copy.remove(name);
    }
    assert_eq!(copy.as_str(), "");
});
