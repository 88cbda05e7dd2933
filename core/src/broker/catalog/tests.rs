use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use core::iter;

use bytes::Bytes;

use super::*;
use crate::wire::commands::{GroupTable, TopicTable};

type Files = BTreeMap<String, Bytes>;

fn start(files: &Files) -> Catalog {
    Catalog::new(Now::new(Duration::ZERO, Duration::ZERO), &BrokerConfig::default(), Documents::load(files).unwrap())
}

fn saves(catalog: &mut Catalog) -> Vec<(Save, Content)> {
    iter::from_fn(|| catalog.poll_save()).collect()
}

/// Ends every save that is due, and returns the names of the files and how many bytes they got.
fn save(catalog: &mut Catalog, files: &mut Files) -> (Vec<&'static str>, usize) {
    let (mut names, mut size) = (Vec::new(), 0);
    for (save, content) in saves(catalog) {
        let bytes = content.to_bytes();
        size += bytes.len();
        names.push(save.file_name());
        files.insert(save.file_name().into(), bytes);
        catalog.handle_saved(save, true);
    }
    (names, size)
}

/// A catalog with too many topics to save them for each change.
fn large() -> (Catalog, Files) {
    let mut files = Files::new();
    let mut catalog = start(&files);
    (0..MAX_SMALL_TABLE).for_each(|serial| _ = catalog.topics.ensure(0, &format!("old{serial}"), 1));
    save(&mut catalog, &mut files);
    (catalog, files)
}

#[test]
fn topics_are_saved_at_once_and_offsets_on_their_timer() {
    let mut files = Files::new();
    let mut catalog = start(&files);
    catalog.topics.ensure(0, "a", 1).unwrap();
    assert_eq!(save(&mut catalog, &mut files).0, ["topics.json", "subscriptionGroup.json"]);
    catalog.topics.ensure(0, "b", 1).unwrap();
    catalog.topics.ensure(0, "c", 1).unwrap();
    catalog.offsets.set(0, "g", "a", 0, 7);
    assert_eq!(save(&mut catalog, &mut files).0, ["topics.json"]);
    for expected in [&["consumerOffset.json"][..], &[]] {
        catalog.handle_timeout(catalog.next_deadline());
        assert_eq!(save(&mut catalog, &mut files).0, expected);
    }
}

#[test]
fn a_failed_save_of_the_groups_is_repeated_for_a_slave_that_must_vouch_for_them() {
    for mut catalog in [start(&Files::new()), large().0] {
        catalog.groups.ensure(0, "g").unwrap();
        for has_succeeded in [false, true] {
            assert!(catalog.save_definitions());
            let saves = saves(&mut catalog);
            assert!(catalog.save_definitions());
            saves.into_iter().for_each(|(save, _)| catalog.handle_saved(save, has_succeeded));
        }
        assert!(!catalog.save_definitions());
    }
}

#[test]
fn a_topic_counts_as_saved_only_after_a_save_that_has_worked() {
    for mut catalog in [start(&Files::new()), large().0] {
        catalog.topics.ensure(0, "a", 1).unwrap();
        for has_succeeded in [false, true] {
            saves(&mut catalog).into_iter().for_each(|(save, _)| catalog.handle_saved(save, has_succeeded));
            assert_eq!(catalog.topics.is_saved("a"), has_succeeded);
            assert!(has_succeeded || catalog.poll_save().is_none(), "a failed save waits for the timer");
            catalog.handle_timeout(catalog.next_deadline());
        }
    }
}

#[test]
fn a_new_topic_or_group_costs_as_many_bytes_among_many_as_among_few() {
    let bytes_after = |count: usize| {
        let (mut catalog, mut files) = large();
        (0..count).for_each(|serial| _ = catalog.topics.ensure(0, &format!("more{serial}"), 1));
        save(&mut catalog, &mut files);
        let create = |serial: usize| {
            let name = format!("new{serial}");
            match serial % 2 {
                0 => drop(catalog.topics.ensure(0, &name, 1).unwrap()),
                _ => drop(catalog.groups.ensure(0, &name).unwrap()),
            }
            save(&mut catalog, &mut files).1
        };
        // Enough to have the tables saved once.
        (0..1025).map(create).sum::<usize>()
    };
    let (among_few, among_many) = (bytes_after(0), bytes_after(10_000));
    assert!(among_few < 1025 * 8000 && among_many < among_few * 4 / 3, "{among_few} and {among_many}");
}

#[test]
fn no_crash_loses_a_topic_that_counted_as_saved() {
    let (mut catalog, mut files) = large();
    let mut unfinished: Vec<(Save, Content)> = Vec::new();
    let name = |serial: usize| format!("t{serial}");
    for serial in 0..2400 {
        catalog.topics.ensure(0, &name(serial), 1).unwrap();
        if serial % 7 == 0 {
            unfinished.extend(saves(&mut catalog));
        }
        if serial % 61 != 0 {
            continue;
        }
        // The store may have written any one of the files that it has in hand, and not the others.
        let newest = BTreeMap::from_iter(unfinished.iter().map(|(save, content)| (save.file_name(), content)));
        for (file, content) in newest {
            let mut after_crash = files.clone();
            after_crash.insert(file.into(), content.to_bytes());
            let topics = start(&after_crash).topics;
            let is_lost = |name: &String| catalog.topics.is_saved(name) && topics.get(name).is_none();
            assert_eq!((0..=serial).map(name).find(is_lost), None, "with only {file} written");
        }
        let has_succeeded = serial % 5 != 4;
        let ending_count = unfinished.len().saturating_sub(serial % 3);
        for (save, content) in unfinished.drain(..ending_count) {
            files.extend(has_succeeded.then(|| (save.file_name().into(), content.to_bytes())));
            catalog.handle_saved(save, has_succeeded);
        }
    }
    assert!(catalog.topics.is_saved("t2200"));
}

#[test]
fn a_start_applies_the_recent_changes_in_order_and_saves_the_tables() {
    let (mut catalog, mut files) = large();
    catalog.groups.ensure(0, "gone").unwrap();
    for serial in 0..40 {
        catalog.topics.ensure(0, &format!("t{serial}"), 1).unwrap();
        assert!(save(&mut catalog, &mut files).0.iter().all(|name| name.starts_with("ogiveCatalog")));
    }
    catalog.topics.remove(0, "t0");
    catalog.topics.make_readable(0, "t1", 4);
    catalog.groups.remove(0, "gone");
    catalog.groups.ensure(0, "g").unwrap();
    save(&mut catalog, &mut files);

    let mut restarted = start(&files);
    assert_eq!(save(&mut restarted, &mut files).0, ["topics.json", "subscriptionGroup.json"]);
    let topics: TopicTable = json::from_slice(&files["topics.json"]).unwrap();
    assert_eq!(topics.topics, catalog.topics.to_plain_table().topics);
    let groups: GroupTable = json::from_slice(&files["subscriptionGroup.json"]).unwrap();
    assert!(groups.groups.contains_key("g") && !groups.groups.contains_key("gone"));
    assert_eq!(save(&mut restarted, &mut files).0, ["ogiveCatalog1.json", "ogiveCatalog2.json"]);
    assert!(start(&files).poll_save().is_none());
}

#[test]
fn the_timer_brings_the_tables_up_to_date() {
    let (mut catalog, mut files) = large();
    catalog.topics.ensure(0, "a", 1).unwrap();
    assert_eq!(save(&mut catalog, &mut files).0, ["ogiveCatalog1.json"]);
    for expected in [&["topics.json"][..], &["ogiveCatalog1.json"], &[]] {
        catalog.handle_timeout(catalog.next_deadline());
        assert_eq!(save(&mut catalog, &mut files).0, expected);
    }
}

#[test]
fn changes_from_before_apaches_broker_saved_a_table_never_apply_to_it() {
    let (mut catalog, mut files) = large();
    catalog.topics.ensure(0, "a", 1).unwrap();
    save(&mut catalog, &mut files);
    files.insert("topics.json".into(), json::to_vec(&TopicTable::default()).into());
    for _ in 0..2 {
        let mut catalog = start(&files);
        assert!(catalog.topics.get("a").is_none());
        catalog.topics.ensure(0, "b", 1).unwrap();
        save(&mut catalog, &mut files);
    }
}

#[test]
fn changes_from_before_the_first_release_changed_a_table_never_apply_to_it() {
    let (mut catalog, mut files) = large();
    catalog.topics.remove(0, "old0");
    catalog.groups.ensure(0, "g").unwrap();
    save(&mut catalog, &mut files);
    // It keeps the members that it does not know, as these types do.
    let mut topics: TopicTable = json::from_slice(&files["topics.json"]).unwrap();
    let mut groups: GroupTable = json::from_slice(&files["subscriptionGroup.json"]).unwrap();
    topics.version.advance(1);
    groups.version.advance(1);
    files.insert("topics.json".into(), json::to_vec(&topics).into());
    files.insert("subscriptionGroup.json".into(), json::to_vec(&groups).into());
    let catalog = start(&files);
    assert!(catalog.topics.get("old0").is_some() && catalog.groups.get("g").is_none());
}

#[test]
fn an_older_table_that_a_user_puts_back_keeps_a_topic_that_was_deleted_since() {
    let (mut catalog, mut files) = large();
    let older = files["topics.json"].clone();
    catalog.topics.remove(0, "old0");
    for _ in 0..3 {
        save(&mut catalog, &mut files);
        catalog.handle_timeout(catalog.next_deadline());
    }
    files.insert("topics.json".into(), older);
    assert!(start(&files).topics.get("old0").is_some());
}

#[test]
fn a_group_from_a_list_gives_the_table_a_new_version_for_apaches_slaves() {
    let (mut catalog, mut files) = large();
    let before = catalog.groups.table().version;
    catalog.groups.ensure(0, "g").unwrap();
    save(&mut catalog, &mut files);
    assert_ne!(start(&files).groups.table().version, before);
}

#[test]
fn many_offsets_are_rendered_by_the_store_as_they_were_with_their_positions() {
    let mut catalog = start(&Files::new());
    let set_all = |catalog: &mut Catalog, offset: u64| {
        (0..2000).for_each(|serial| catalog.offsets.set(0, &format!("g{}", serial / 4), "T", serial % 4, offset));
        catalog.offsets.set_journal(JournalPosition::at(offset));
        catalog.offsets.set_cancellations(CancellationsPosition { start: offset, end: offset, first_second: 0 });
    };
    set_all(&mut catalog, 1);
    let expected = catalog.render(Document::Offsets);
    catalog.save_now(Document::Offsets);
    let (_, content) = catalog.poll_save().unwrap();
    set_all(&mut catalog, 2);
    assert!(matches!(content, Content::Deferred(_)) && content.to_bytes() == expected);
}

#[test]
fn many_offsets_are_saved_in_the_background_unless_something_waits_for_them() {
    let mut catalog = start(&Files::new());
    for is_awaited in [false, true] {
        (0..MANY_OFFSETS as u32).for_each(|id| catalog.offsets.set(0, "g", "T", id, is_awaited.into()));
        catalog.handle_timeout(catalog.next_deadline());
        if is_awaited {
            catalog.save_now(Document::Offsets);
        }
        assert_eq!(catalog.poll_save().unwrap().0.is_in_background, !is_awaited);
    }
}
