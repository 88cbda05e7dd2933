//! Verifying and repairing offline.

use std::path::Path;

use ogive_core::broker::StoreConfig;
use ogive_store::disk::FakeDisk;
use ogive_store::{ErrorKind, repair, verify};

use crate::support::*;

#[test]
fn a_sound_directory_passes_whatever_file_sizes_are_configured() {
    let (disk, offsets) = filled(30);
    for _ in ["Ogive's", "Apache's"] {
        let report = verify(options_with(&disk, StoreConfig::default())).unwrap();
        assert!(report.is_sound() && report.torn_tail.is_none(), "{report:?}");
        assert_eq!((report.records, report.log_end), (30, 2 * offsets[29] - offsets[28]));
        pretend_apache_ran(&disk);
    }
}

#[test]
fn a_folder_without_a_log_is_not_called_sound() {
    assert_eq!(verify(options(&FakeDisk::new(0))).unwrap_err().kind(), ErrorKind::Options);
}

#[test]
fn a_damaged_log_is_cut_only_at_the_offset_given_and_the_rest_is_kept() {
    for apache_ran in [false, true] {
        let (disk, offsets) = filled(30);
        for offset in [offsets[8], offsets[20]] {
            overwrite(&disk, &log_file(offset), offset % LOG_FILE_SIZE + 100, b"?");
        }
        if apache_ran {
            pretend_apache_ran(&disk);
        }
        let problem = verify(options(&disk)).unwrap().log_damage.unwrap();
        assert_eq!((problem.file, problem.position), (Path::new("/data").join(log_file(4096)), offsets[8] - 4096));

        let damaged_file = read_file(&disk, &log_file(4096));
        for cut_at in [None, Some(offsets[7])] {
            assert_eq!(repair(options(&disk), cut_at).unwrap_err().kind(), ErrorKind::Damaged);
        }
        let kept_in = repair(options(&disk), Some(offsets[8])).unwrap().kept_in.unwrap();
        let kept_in = kept_in.to_str().unwrap();
        assert_eq!(list(&disk, kept_in).len(), 4);
        assert_eq!(read_file(&disk, &format!("{kept_in}/00000000000000004096")), damaged_file);

        pretend_apache_ran(&disk);
        assert!(verify(options(&disk)).unwrap().is_sound());
        open(&disk).fill(8..10);
        open(&disk).assert_filled(0..10);
    }
}

#[test]
fn a_damaged_queue_is_named_and_rebuilt_without_a_cut() {
    for (position, bytes) in [(47, &[1][..]), (40, &[0; 20]), (59, &[1])] {
        let (disk, offsets) = filled(30);
        overwrite(&disk, "consumequeue/orders/0/00000000000000000100", position, bytes);
        let problem = verify(options(&disk)).unwrap().queue_damage.unwrap();
        assert!(problem.file.ends_with("orders/0/00000000000000000100") && problem.position == 40, "{problem}");

        assert_eq!(repair(options(&disk), Some(offsets[7])).unwrap_err().kind(), ErrorKind::Options);
        assert_eq!(repair(options(&disk), None).unwrap().kept_in, None);
        open(&disk).assert_filled(0..30);
    }
}

#[test]
fn a_torn_tail_is_reported_but_is_no_damage() {
    let (disk, _) = filled(30);
    let offset = open(&disk).fill(30..31)[0];
    overwrite(&disk, &log_file(offset), offset % LOG_FILE_SIZE + 100, b"?");
    let report = verify(options(&disk)).unwrap();
    assert!(report.is_sound() && report.torn_tail.is_some(), "{report:?}");
}
