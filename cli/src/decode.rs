//! `ogive decode`: raw frames in, one line per frame out.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use ogive_core::wire::{Decoder, Encoding, Frame, Head};
use serde::Serialize;

use crate::input;
use crate::output::{self, Json};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Whole frames back to back, as they travel on a connection; - is standard input
    #[arg(default_value = "-")]
    file: PathBuf,
    /// Print one JSON object per frame
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let mut reader = BufReader::new(input::open(&args.file)?);
    let mut decoder = Decoder::default();
    let mut read_bytes = 0;
    // Where the next frame starts in the input, and its number, for error messages.
    let mut frame_start = 0;
    let mut number = 1;
    loop {
        let buffer = reader.fill_buf().with_context(|| format!("cannot read {}", args.file.display()))?;
        let mut bytes = Bytes::copy_from_slice(buffer);
        if bytes.is_empty() {
            ensure!(
                decoder.buffered_bytes() == 0,
                "the input ends within frame {number}, which starts at byte {frame_start}"
            );
            return Ok(());
        }
        reader.consume(bytes.len());
        read_bytes += bytes.len();
        while let Some(frame) =
            decoder.decode(&mut bytes).with_context(|| format!("frame {number}, at byte {frame_start}"))?
        {
            let line = Line::new(&frame);
            if args.json {
                output::json_line(&line)?;
            } else {
                line.print(&frame)?;
            }
            frame_start = read_bytes - bytes.len();
            number += 1;
        }
    }
}

#[derive(Serialize)]
struct Line<'a> {
    serialization: &'static str,
    code: i32,
    version: i32,
    opaque: i32,
    flag: i32,
    remark: Cow<'a, str>,
    fields: BTreeMap<Cow<'a, str>, Cow<'a, str>>,
    body_length: usize,
}

impl<'a> Line<'a> {
    fn new(frame: &'a Frame) -> Self {
        let Head { encoding, code, version, opaque, flag, .. } = frame.head;
        let serialization = match encoding {
            Encoding::Json => "json",
            Encoding::Binary => "binary",
        };
        let text = String::from_utf8_lossy;
        let fields = frame.fields.entries().map(|(key, value)| (text(key), text(value))).collect();
        Self {
            serialization,
            code,
            version,
            opaque,
            flag,
            remark: frame.remark(),
            fields,
            body_length: frame.body.len(),
        }
    }

    fn print(&self, frame: &Frame) -> Result<()> {
        let Self { serialization, code, version, opaque, flag, remark, fields, body_length } = self;
        let (kind, name) = if frame.head.is_response() {
            ("response", frame.response_code().name())
        } else {
            ("request", frame.request_code().name())
        };
        output::line(format_args!(
            "{kind} {} serialization={serialization} code={code} version={version} opaque={opaque} flag={flag} \
             remark={} fields={} body_length={body_length}",
            name.unwrap_or("UNKNOWN"),
            Json(remark),
            Json(fields),
        ))
    }
}
