//! Generated frames, records and batches survive encoding. A frame that is then changed survives it or gives an error.

#![no_main]

use libfuzzer_sys::fuzz_target;
use ogive_core::generate::Command;
use ogive_core::message::{BatchEntry, Record};
use ogive_core::wire::{Fields, Frame, Language};
use ogive_fuzz::decode_in_pieces;

fuzz_target!(|input: (Frame, Command, Record<'_>, BatchEntry<'_>, u8, Changes<'_>)| {
    let (frame, command, record, entry, piece_bytes, changes) = input;
    let mut sent = vec![frame.clone(), command.request, command.response];
    sent.extend(Some(changed(frame, changes)).filter(|frame| frame.try_encode().is_ok()));
    let stream: Vec<u8> = sent.iter().flat_map(|frame| frame.try_encode().unwrap()).collect();
    assert_eq!(decode_in_pieces(&stream, usize::from(piece_bytes) + 1), (sent, None));

    let mut bytes = Vec::new();
    record.try_encode(&mut bytes).unwrap();
    entry.try_encode(&mut bytes).unwrap();
    let (read, rest) = Record::parse(&bytes).unwrap();
    assert_eq!(read, record);
    assert!(BatchEntry::parse_all(rest).eq([Ok(entry)]));
});

/// A code, a language, the length of one more key, and a remark.
type Changes<'a> = (Option<i32>, Option<u8>, Option<u16>, Option<&'a [u8]>);

/// The frame with changes that may take it out of the domain.
fn changed(mut frame: Frame, (code, language, key_length, remark): Changes<'_>) -> Frame {
    frame.head.code = code.unwrap_or(frame.head.code);
    frame.head.language = language.map_or(frame.head.language, Language);
    frame.remark = remark.map_or(frame.remark, |remark| remark.to_vec().into());
    if let Some(length) = key_length {
        frame.fields = Fields::new(&(&frame.fields, [(&*"é".repeat(length.into()), "value")]));
    }
    frame
}
