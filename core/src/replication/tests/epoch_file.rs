use super::node::epochs;
use super::*;
use crate::replication::epochs::{BadEpochFile, MAX_EPOCHS};

#[test]
fn apaches_file_is_read_and_written_byte_for_byte() {
    let file = "2\n2086631441\n1-0\n2-21795\n";
    let expected = epochs(&[(1, 0), (2, 21795)]);
    assert_eq!(expected.render(), file);
    for file in [file, "\u{FEFF}2\r\n2086631441\r\n 1-0 \r\n2-21795\r\n\r\n", "3\n0\n0-0\n1-0\n2-21795"] {
        assert_eq!(Epochs::parse(file.as_bytes()).as_ref(), Ok(&expected), "{file:?}");
    }
    assert_eq!(Epochs::parse(&Epochs::default().render()), Ok(Epochs::default()));
}

#[test]
fn a_bad_file_is_refused_with_its_fault() {
    for (file, fault) in [
        ("", BadEpochFile::Heading),
        ("1\n1-0\n", BadEpochFile::Heading),
        ("2\n0\n1-0\n2--5\n", BadEpochFile::Entry(2)),
        ("2\n0\n1-0\n", BadEpochFile::Count { announced: 2, listed: 1 }),
        ("2\n2086631441\n1-0\n2-21796\n", BadEpochFile::Checksum),
        ("2\n0\n2-0\n2-5\n", BadEpochFile::Order),
        ("2\n0\n1-5\n2-0\n", BadEpochFile::Order),
        ("1\n0\n1-18446744073709551615\n", BadEpochFile::Order),
    ] {
        assert_eq!(Epochs::parse(file.as_bytes()), Err(fault), "{file:?}");
    }
}

#[test]
fn an_epoch_begins_once_at_the_end_of_the_log() {
    let mut list = epochs(&[(1, 0), (2, 100), (3, 200)]);
    list.begin(4, 100);
    list.begin(4, 150);
    assert_eq!(list, epochs(&[(1, 0), (2, 100), (4, 100)]));

    (5..2000).for_each(|number| list.begin(number, 150));
    assert_eq!((list.iter().len(), list.last().unwrap().number), (MAX_EPOCHS, 1999));
}
