//! A binary header that is accepted survives re-encoding.

#![no_main]

use libfuzzer_sys::fuzz_target;
use ogive_core::wire::Encoding;

fuzz_target!(|header: &[u8]| {
    ogive_fuzz::check_header(Encoding::Binary, header);
});
