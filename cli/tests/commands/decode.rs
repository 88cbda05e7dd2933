use std::fs;

use serde_json::Value;

use crate::run;

const FRAMES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../core/tests/frames");

#[test]
fn a_recording_prints_as_its_description() {
    for name in ["cpp", "java-binary", "broker"] {
        let described = fs::read_to_string(format!("{FRAMES}/{name}.jsonl")).unwrap();
        let mut expected: Vec<Value> = described.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        for line in &mut expected {
            line.as_object_mut().unwrap().remove("answers");
        }
        let path = format!("{FRAMES}/{name}.bin");
        assert_eq!(run(&["decode", &path, "--json"], b"").json_lines(), expected);

        let plain = run(&["decode"], &fs::read(path).unwrap());
        assert_eq!((plain.status, plain.stdout.lines().count()), (0, expected.len()));
        assert!(!plain.stdout.contains('\u{1}'));
    }
}

#[test]
fn a_cut_or_foreign_stream_fails_where_it_goes_wrong() {
    let cut = run(&["decode"], &fs::read(format!("{FRAMES}/cpp.bin")).unwrap()[..500]);
    cut.assert_fails(1, "the input ends within frame 3, which starts at byte 423");
    assert_eq!(cut.stdout.lines().count(), 2);
    run(&["decode"], b"GET / HTTP/1.1\r\n").assert_fails(1, "frame 1, at byte 0: a frame of 1195725860 bytes is over");
    run(&["decode", "no-such-file"], b"").assert_fails(1, "cannot open no-such-file");
}
