//! What happens to a broker's files while it is down.

use std::path::Path;

use ogive_store::disk::{Disk, FakeDisk};

use crate::host::Turn;
use crate::random::Random;

/// The documents that a broker can do without, at the cost of messages that its consumers get again.
const PROGRESS_DOCUMENTS: [&str; 2] = ["consumerOffset.json", "delayOffset.json"];

/// Flips bits of one byte of a record, in a place where that can be noticed.
pub(super) fn flip_byte(disk: &FakeDisk, turn: &mut Turn<'_>) {
    let world = &mut *turn.world;
    if let Some((file, position, bits)) = world.checker.damage_record(turn.node, &mut world.random) {
        disk.flip(&file, position, bits).expect("the record's file exists");
    }
}

/// Removes or shortens a file of the queues or the index, or removes a folder of them.
pub(super) fn lose_derived_file(disk: &FakeDisk, root: &Path, turn: &mut Turn<'_>) {
    let (random, report) = (&mut turn.world.random, &turn.world.report);
    let files = disk.files(&root.join(random.pick(["consumequeue", "consumequeue", "index"])));
    let Some(file) = random.choice(&files) else { return };
    if random.bool() {
        let size = disk.open(file).and_then(|file| file.size()).expect("the file exists");
        let size = random.u64(..size.max(1));
        report.trace(format_args!("has {file:?} cut to {size} bytes"));
        report.count("damage: short files");
        disk.shorten(file, size).expect("the file exists");
    } else {
        let path = file_or_folder(random, file, root);
        report.trace(format_args!("has lost {path:?}"));
        report.count("damage: missing files");
        disk.lose(path);
    }
}

/// Empties a document that has a copy, or one of [`PROGRESS_DOCUMENTS`] together with its copy.
pub(super) fn empty_document(disk: &FakeDisk, root: &Path, turn: &mut Turn<'_>) {
    let (random, report) = (&mut turn.world.random, &turn.world.report);
    let files = disk.files(&root.join("config"));
    let copies: Vec<_> = files.iter().filter(|file| file.extension().is_some_and(|it| it == "bak")).collect();
    let Some(copy) = random.choice(copies) else { return };
    let document = copy.with_extension("");
    let loses_copy = PROGRESS_DOCUMENTS.iter().any(|name| document.ends_with(name)) && random.percent(70);
    for file in files.iter().filter(|&file| *file == document || loses_copy && file == copy) {
        report.trace(format_args!("has {file:?} emptied"));
        disk.shorten(file, 0).expect("the file exists");
    }
    report.count(if loses_copy { "damage: lost documents" } else { "damage: emptied documents" });
}

fn file_or_folder<'a>(random: &mut Random, file: &'a Path, root: &Path) -> &'a Path {
    let folders: Vec<_> = file.ancestors().take_while(|&path| path != root).collect();
    if random.bool() { file } else { folders[random.usize(..folders.len())] }
}
