//! Compressed bodies.

use alloc::vec;
use alloc::vec::Vec;

use bytes::Bytes;
use zlib_rs::{DeflateConfig, Inflate, InflateFlush, ReturnCode, Status};

use super::SysFlag;

const LZ4: SysFlag = SysFlag(0x100);
const ZSTD: SysFlag = SysFlag(0x200);
const ZLIB: SysFlag = SysFlag(0x300);

/// How to compress a body. Every client reads zlib; Apache's Go client and Java before 4.9.4 read nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// zlib.
    Zlib {
        /// From 1, the fastest, to 9, the smallest.
        level: u8,
    },
    /// The LZ4 frame format, which has no levels in Java either.
    #[cfg(feature = "lz4")]
    Lz4,
    /// Zstandard.
    #[cfg(feature = "zstd")]
    Zstd {
        /// From 1, the fastest, to 22, the smallest.
        level: u8,
    },
}

impl Default for Compression {
    /// zlib at level 5, as in Java.
    fn default() -> Self {
        Self::Zlib { level: 5 }
    }
}

impl Compression {
    /// The compressed body with the bits that announce it, or `None` if that would not be smaller.
    pub fn compress(self, body: &[u8]) -> Option<(Bytes, SysFlag)> {
        let (mut compressed, codec) = match self {
            Self::Zlib { level } => (deflate(body, level)?, ZLIB),
            #[cfg(feature = "lz4")]
            Self::Lz4 => {
                let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
                std::io::Write::write_all(&mut encoder, body).ok()?;
                (encoder.finish().ok()?, LZ4)
            }
            #[cfg(feature = "zstd")]
            Self::Zstd { level } => (zstd::bulk::compress(body, level.into()).ok()?, ZSTD),
        };
        compressed.shrink_to_fit();
        (compressed.len() < body.len()).then(|| (compressed.into(), codec | SysFlag::COMPRESSED))
    }
}

/// The body as the application wrote it, decompressed if `sys_flag` says so.
///
/// `limit_bytes` bounds the result and the memory used on the way.
pub fn decompress(body: Bytes, sys_flag: SysFlag, limit_bytes: usize) -> Result<Bytes, DecompressError> {
    if !sys_flag.contains(SysFlag::COMPRESSED) {
        return Ok(body);
    }
    // One byte more than the limit shows that there is more.
    let max_bytes = limit_bytes.saturating_add(1);
    let plain = match SysFlag(sys_flag.0 & SysFlag::CODEC.0) {
        SysFlag(0) | ZLIB => inflate(&body, max_bytes),
        #[cfg(feature = "lz4")]
        LZ4 => read_at_most(lz4_flex::frame::FrameDecoder::new(&body[..]), max_bytes),
        #[cfg(not(feature = "lz4"))]
        LZ4 => return Err(DecompressError::FeatureOff("lz4")),
        #[cfg(feature = "zstd")]
        ZSTD => zstd::Decoder::with_buffer(&body[..]).ok().and_then(|decoder| read_at_most(decoder, max_bytes)),
        #[cfg(not(feature = "zstd"))]
        ZSTD => return Err(DecompressError::FeatureOff("zstd")),
        SysFlag(bits) => return Err(DecompressError::UnknownCodec(bits >> 8)),
    };
    let plain = plain.ok_or(DecompressError::Corrupt)?;
    if plain.len() > limit_bytes { Err(DecompressError::TooLarge { limit_bytes }) } else { Ok(plain.into()) }
}

/// Why a compressed body cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DecompressError {
    /// It is not what its flag says.
    #[error("the compressed body is damaged")]
    Corrupt,
    /// It would grow past the limit.
    #[error("the body decompresses to more than the limit of {limit_bytes} bytes")]
    TooLarge {
        /// The limit.
        limit_bytes: usize,
    },
    /// Its format is behind a Cargo feature that is off.
    #[error("the body is compressed with {0}; turn on the Cargo feature `{0}` to read it")]
    FeatureOff(&'static str),
    /// Its flag names no format.
    #[error("the body is compressed with the unknown format {0}")]
    UnknownCodec(i32),
}

/// Gives up as soon as the output is as long as the input.
fn deflate(body: &[u8], level: u8) -> Option<Vec<u8>> {
    // Deflate is slowest on data that cannot be compressed. LZ4 and zstd detect such data by themselves.
    if looks_like_noise(body) {
        return None;
    }
    let mut out = vec![0; body.len()];
    let (written, code) = zlib_rs::compress_slice(&mut out, body, DeflateConfig::new(level.min(9).into()));
    let length = written.len();
    out.truncate(length);
    (code == ReturnCode::Ok).then_some(out)
}

/// Whether hardly a pair of bytes occurs twice in samples from all over `body`, as in encrypted or compressed data.
fn looks_like_noise(body: &[u8]) -> bool {
    const SAMPLES: usize = 8;
    const SAMPLE_BYTES: usize = 256;
    /// Of the 2,040 pairs. Random bytes repeat 31 on average, and Base64 of them over 400.
    const MAX_REPEATS: usize = 64;

    if body.len() < SAMPLES * SAMPLE_BYTES {
        return false;
    }
    let samples = body.chunks_exact(body.len() / SAMPLES).map(|part| &part[..SAMPLE_BYTES]);
    // One bit for each pair of bytes.
    let mut seen = [0_u64; (1 << 16) / 64];
    let mut repeats = 0;
    for pair in samples.flat_map(|sample| sample.windows(2)) {
        let pair = usize::from(u16::from_le_bytes([pair[0], pair[1]]));
        let word = &mut seen[pair / 64];
        let bit = 1 << (pair % 64);
        repeats += usize::from(*word & bit != 0);
        *word |= bit;
    }
    repeats <= MAX_REPEATS
}

fn inflate(body: &[u8], max_bytes: usize) -> Option<Vec<u8>> {
    let mut inflater = Inflate::new(true, 15);
    let mut out = Vec::new();
    loop {
        let read = inflater.total_in() as usize;
        let written = out.len();
        out.resize((2 * written).max(4 * body.len()).max(64).min(max_bytes), 0);
        let status = inflater.decompress(&body[read..], &mut out[written..], InflateFlush::NoFlush).ok()?;
        let has_room = (inflater.total_out() as usize) < out.len();
        out.truncate(inflater.total_out() as usize);
        if status == Status::StreamEnd || out.len() == max_bytes {
            return Some(out);
        }
        // It stopped although there was room for more, so the stream is cut short.
        if has_room {
            return None;
        }
    }
}

#[cfg(any(feature = "lz4", feature = "zstd"))]
fn read_at_most(decoder: impl std::io::Read, max_bytes: usize) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    std::io::Read::read_to_end(&mut decoder.take(max_bytes as u64), &mut out).ok().map(|_| out)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMATS: &[Compression] = &[
        Compression::Zlib { level: 5 },
        #[cfg(feature = "lz4")]
        Compression::Lz4,
        #[cfg(feature = "zstd")]
        Compression::Zstd { level: 5 },
    ];

    #[test]
    fn a_body_comes_back_whole_and_only_within_the_limit() {
        let body = b"0123456789 line of a log\n".repeat(4_000);
        for format in FORMATS {
            let (compressed, flag) = format.compress(&body).unwrap();
            assert_eq!(decompress(compressed.clone(), flag, body.len()).unwrap(), body);
            let limit_bytes = body.len() - 1;
            assert_eq!(
                decompress(compressed.clone(), flag, limit_bytes),
                Err(DecompressError::TooLarge { limit_bytes })
            );
            let cut = compressed.slice(..compressed.len() / 2);
            assert_eq!(decompress(cut, flag, body.len()), Err(DecompressError::Corrupt), "{format:?}");
        }
    }

    fn noise(length: usize) -> Vec<u8> {
        let mut noise = vec![0; length];
        fastrand::Rng::with_seed(length as u64).fill(&mut noise);
        noise
    }

    #[test]
    fn a_body_that_would_not_shrink_is_left_alone() {
        for length in [100, 2047, 2048, 4099, 1 << 20] {
            assert_eq!(looks_like_noise(&noise(length)), length >= 2048, "{length} bytes");
            assert!(FORMATS.iter().all(|format| format.compress(&noise(length)).is_none()));
        }
    }

    #[test]
    fn a_body_with_a_little_order_is_not_taken_for_noise() {
        let bodies = [
            ("7 bits a byte", noise(8192).iter().map(|byte| byte >> 1).collect()),
            ("every byte in turn", (0..=255).cycle().take(8192).collect()),
            ("noise twice", noise(4096).repeat(2)),
            ("noise and then text", [noise(7168), b"line ".repeat(205)].concat()),
        ];
        for (name, body) in bodies {
            assert!(Compression::default().compress(&body).is_some(), "{name}");
        }
    }
}
