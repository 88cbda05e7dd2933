//! What each format takes and saves on bodies of JSON log lines.

use std::fmt;
use std::hint::black_box;

use fastrand::Rng;
use ogive_core::message::{Compression, decompress};

use crate::runs::{Plan, Sample};
use crate::system::cpu_time;
use crate::table::{Bar, Row};

/// The first is the least that a producer compresses by default.
const SIZES_KIB: [usize; 3] = [4, 32, 256];
/// A run cuts this much text into bodies. One body again and again would train the processor's branch predictor.
const TEXT_BYTES: usize = 8 << 20;

pub(crate) fn measure(plan: Plan) -> Vec<Row> {
    let formats = [
        Format("zlib 5", Compression::default()),
        Format("zlib 1", Compression::Zlib { level: 1 }),
        Format("zlib 9", Compression::Zlib { level: 9 }),
        Format("LZ4", Compression::Lz4),
        Format("zstd 1", Compression::Zstd { level: 1 }),
        Format("zstd 3", Compression::Zstd { level: 3 }),
    ];
    let text = log_lines(plan.scaled(TEXT_BYTES));
    let runs = SIZES_KIB.map(|kib| (kib, plan.interleave(&formats, |format| run(format.1, &text, kib << 10))));
    let figures = [
        ("compress_ns", "ns of CPU per byte to compress"),
        ("decompress_ns", "ns of CPU per byte to decompress"),
        ("percent", "% of its size that is left"),
    ];
    let mut rows = Vec::new();
    for (figure, unit) in figures {
        for (kib, runs) in &runs {
            rows.push(Row::new(&format!("{kib} KiB of JSON with {}, {unit}", runs[0].name), figure, Bar::None, runs));
        }
    }
    rows
}

struct Format(&'static str, Compression);

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

fn run(compression: Compression, text: &str, body_bytes: usize) -> Sample {
    let bodies = text.as_bytes().chunks_exact(body_bytes);
    let total_bytes = (bodies.len() * body_bytes) as f64;

    let started = cpu_time();
    let compressed = Vec::from_iter(bodies.map(|body| compression.compress(body).expect("log lines shrink")));
    let between = cpu_time();
    for (body, flag) in &compressed {
        black_box(decompress(body.clone(), *flag, body_bytes).expect("a body comes back"));
    }
    let ended = cpu_time();

    let left_bytes: usize = compressed.iter().map(|(body, _)| body.len()).sum();
    Sample::default()
        .with("compress_ns", (between - started).as_nanos() as f64 / total_bytes)
        .with("decompress_ns", (ended - between).as_nanos() as f64 / total_bytes)
        .with("percent", 100.0 * left_bytes as f64 / total_bytes)
}

/// A web service's log: the same keys in each line, values from short lists, and ids and numbers that never repeat.
fn log_lines(bytes: usize) -> String {
    const LEVELS: [&str; 6] = ["INFO", "INFO", "INFO", "DEBUG", "WARN", "ERROR"];
    const SERVICES: [&str; 5] = ["checkout", "payments", "inventory", "search", "accounts"];
    const ROUTES: [&str; 5] = ["GET /orders", "POST /orders", "GET /items", "PUT /carts", "DELETE /sessions"];
    const STATUSES: [u16; 8] = [200, 200, 200, 200, 201, 304, 404, 503];
    const MESSAGES: [&str; 5] = [
        "request completed",
        "cache miss, read from the database",
        "upstream answered slowly, will retry once",
        "payment authorized by the issuer",
        "stock reserved in the nearest warehouse",
    ];

    let (mut random, mut text, mut unix_ms) = (Rng::with_seed(1), String::new(), 1_800_000_000_000_u64);
    while text.len() < bytes {
        unix_ms += random.u64(..40);
        let line = serde_json::json!({
            "time_ms": unix_ms,
            "level": random.choice(LEVELS),
            "service": random.choice(SERVICES),
            "host": format!("web-{:02}.eu-west.internal", random.u8(..24)),
            "trace_id": format!("{:032x}", random.u128(..)),
            "user_id": random.u32(..5_000_000),
            "client": format!("10.{}.{}.{}", random.u8(..4), random.u8(..), random.u8(..)),
            "route": random.choice(ROUTES),
            "status": random.choice(STATUSES),
            "duration_us": random.u32(200..90_000),
            "message": random.choice(MESSAGES),
        });
        text += &format!("{line}\n");
    }
    text
}
