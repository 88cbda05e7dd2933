//! A slave's store, fed with a master's records.

use bytes::Bytes;
use ogive_core::storage::{Error, ErrorKind, Reply, Request};
use ogive_store::Store;
use ogive_store::disk::FakeDisk;

use crate::support::{LOG_FILE_SIZE, START_MS, Subject, idle, log_file, message, new_batch, open, options, read_file};

/// A master that was filled with `count` messages, and those as stored.
fn filled_master(count: u64) -> (FakeDisk, Store, Vec<Bytes>) {
    let disk = FakeDisk::new(1);
    let mut master = open(&disk);
    let records = master.fill(0..count).into_iter().map(|offset| master.record(offset).unwrap()).collect();
    (disk, master, records)
}

fn copy(slave: &mut Store, records: &[Bytes]) -> Result<Reply, Error> {
    slave.ask(Request::Copy(records.concat().into()))
}

#[test]
fn a_copy_has_the_same_log_files_and_its_own_queues_and_index() {
    let (master_disk, mut master, records) = filled_master(30);
    let disk = FakeDisk::new(2);
    let mut slave = open(&disk);
    records.chunks(11).for_each(|records| drop(copy(&mut slave, records).unwrap()));
    slave.assert_filled(0..30);
    for offset in (0..master.status().log_end).step_by(LOG_FILE_SIZE as usize) {
        assert!(read_file(&disk, &log_file(offset)) == read_file(&master_disk, &log_file(offset)));
    }
    slave.close().unwrap();
    open(&disk).assert_filled(0..30);
}

#[test]
fn an_empty_log_starts_with_any_file_wherever_a_power_loss_strikes() {
    // A file holds six of these.
    let (.., records) = filled_master(30);
    for step in 0..60 {
        let disk = FakeDisk::new(step);
        let mut slave = open(&disk);
        disk.stop_after(step);
        let is_synced = copy(&mut slave, &records[12..20]).is_ok() && slave.sync().is_ok();
        assert!(is_synced || step < 59);
        drop(slave);
        disk.lose_power();

        let (mut slave, recovered) = Store::open(options(&disk)).unwrap();
        let next = recovered.queues().first().map_or(12, |(_, bounds)| bounds.max as usize);
        assert!(!is_synced || next == 20);
        copy(&mut slave, &records[next..]).unwrap();
        idle(&mut slave, START_MS);
        slave.assert_filled(12..30);
        slave.close().unwrap();
        open(&disk).assert_filled(12..30);
    }
}

#[test]
fn a_damaged_or_misplaced_record_is_refused_with_its_whole_request() {
    let (.., records) = filled_master(20);
    let changed = |at: usize, byte: u8| {
        let mut record = records[2].to_vec();
        record[at] = byte;
        Bytes::from(record)
    };
    let (body, topic, queue_id, queue_offset) =
        (changed(100, 0), changed(589, b'/'), changed(12, 0x80), changed(20, 9));
    let mut slave = open(&FakeDisk::new(2));
    assert!(copy(&mut slave, &records[1..2]).is_err());
    copy(&mut slave, &records[..1]).unwrap();
    for bad in
        [&body, &topic, &queue_id, &queue_offset, &records[2].slice(..99), &records[1], &records[3], &records[12]]
    {
        assert_eq!(copy(&mut slave, &[records[1].clone(), bad.clone()]).unwrap_err().kind(), ErrorKind::Illegal);
        slave.assert_filled(0..1);
    }
    copy(&mut slave, &records[1..]).unwrap();
    slave.assert_filled(0..20);
}

#[test]
fn a_queue_starts_again_with_its_masters_even_during_a_checkpoint() {
    let (_, mut master, old) = filled_master(8);
    master.ask(Request::DeleteTopic("orders".into())).unwrap();
    let new = master.append(message("orders", 0, "new")).into_bytes();

    let disk = FakeDisk::new(2);
    let mut slave = open(&disk);
    copy(&mut slave, &old).unwrap();
    (0..22).for_each(|_| slave.tick(START_MS));
    let sync_before_checkpoint = slave.poll_job().unwrap();
    let mut batch = new_batch();
    batch.push(Request::Copy(new));
    slave.submit(batch);
    slave.handle_finished(sync_before_checkpoint.run());
    slave.run_jobs();
    while slave.poll_completion().is_some() {}

    assert_eq!(slave.bodies("orders", 0), ["new"]);
    drop(slave);
    let mut slave = open(&disk);
    assert_eq!(slave.bodies("orders", 0), ["new"]);
    slave.close().unwrap();
    assert_eq!(open(&disk).bodies("orders", 0), ["new"]);
}
