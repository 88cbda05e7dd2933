//! No body decompresses past the limit, and what we compress comes back whole.

#![no_main]

use bytes::Bytes;
use libfuzzer_sys::fuzz_target;
use ogive_core::message::{Compression, SysFlag, decompress};

const LIMIT_BYTES: usize = 64 * 1024;

fuzz_target!(|input: &[u8]| {
    let [choice, body @ ..] = input else { return };
    let flag = SysFlag::COMPRESSED | SysFlag(i32::from(choice & 7) << 8);
    if let Ok(plain) = decompress(Bytes::copy_from_slice(body), flag, LIMIT_BYTES) {
        assert!(plain.len() <= LIMIT_BYTES);
    }
    let formats =
        [Compression::Zlib { level: choice >> 4 }, Compression::Lz4, Compression::Zstd { level: choice >> 5 }];
    if let Some((compressed, flag)) = formats[usize::from(choice % 3)].compress(body) {
        assert_eq!(decompress(compressed, flag, body.len()).unwrap(), body);
    }
});
