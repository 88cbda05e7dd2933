//! A disk in memory that promises no more than a real one.
//!
//! - At a power loss, each unsynced 512-byte sector keeps any one of the contents it has had, each unsynced size any
//!   one of its values, and each unsynced name is there or not, all independently.
//! - A write that fails or finds the disk full has written a part of its bytes.
//! - A sync that fails leaves the data readable and counts it as clean, though it never reaches the disk. Linux does
//!   the same.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use fastrand::Rng;

use super::{Disk, File, Usage, Version};

const SECTOR_SIZE: u64 = 512;

type Sector = Arc<[u8; SECTOR_SIZE as usize]>;

/// A [`Disk`] in memory, on which faults are planted. Clones share one disk, and one seed gives one behaviour.
///
/// Only the folder `/` exists at first.
#[derive(Clone, Debug)]
pub struct FakeDisk(Arc<Mutex<State>>);

#[derive(Debug)]
struct State {
    random: Rng,
    names: BTreeMap<PathBuf, Node>,
    durable_names: BTreeMap<PathBuf, Node>,
    files: Vec<Content>,
    locks: BTreeSet<Node>,
    folders_made: usize,
    capacity_bytes: u64,
    /// Files that were opened before the last power loss belong to a dead process.
    boot: u64,
    changes_until_outage: Option<u64>,
    fail_next_write: bool,
    fail_next_sync: bool,
    bytes_read: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Node {
    Folder(usize),
    File(usize),
}

#[derive(Debug, Default)]
struct Content {
    live: Image,
    durable: Image,
    unsynced_sectors: BTreeMap<u64, Vec<Option<Sector>>>,
    unsynced_sizes: Vec<u64>,
    writes: u64,
}

#[derive(Clone, Debug, Default)]
struct Image {
    size: u64,
    sectors: BTreeMap<u64, Sector>,
}

#[derive(Debug)]
struct FakeFile {
    disk: FakeDisk,
    node: Node,
    boot: u64,
    is_locked: bool,
}

impl FakeDisk {
    /// An empty disk of 1 TiB.
    pub fn new(seed: u64) -> Self {
        let names = BTreeMap::from([("/".into(), Node::Folder(0))]);
        Self(Arc::new(Mutex::new(State {
            random: Rng::with_seed(seed),
            durable_names: names.clone(),
            names,
            files: Vec::new(),
            locks: BTreeSet::new(),
            folders_made: 0,
            capacity_bytes: 1 << 40,
            boot: 0,
            changes_until_outage: None,
            fail_next_write: false,
            fail_next_sync: false,
            bytes_read: 0,
        })))
    }

    /// Changes the disk's size. Writes that need more room than that fail.
    pub fn set_capacity(&self, bytes: u64) {
        self.state().capacity_bytes = bytes;
    }

    /// Makes the next write fail part of the way.
    pub fn fail_next_write(&self) {
        self.state().fail_next_write = true;
    }

    /// Makes the next sync fail, and lose the data that it was to write.
    pub fn fail_next_sync(&self) {
        self.state().fail_next_sync = true;
    }

    /// Lets `changes` more changes through, then fails every one until [`lose_power`](Self::lose_power) or
    /// [`clear_faults`](Self::clear_faults). That stops a program at a point inside one of its steps.
    pub fn stop_after(&self, changes: u64) {
        self.state().changes_until_outage = Some(changes);
    }

    /// Takes back the failures that were planted.
    pub fn clear_faults(&self) {
        let mut state = self.state();
        state.changes_until_outage = None;
        state.fail_next_write = false;
        state.fail_next_sync = false;
    }

    /// Loses a random part of all that is unsynced, and starts again with no file open and no failure planted.
    pub fn lose_power(&self) {
        self.clear_faults();
        let state = &mut *self.state();
        state.boot += 1;
        state.locks.clear();
        // Losing nearly nothing leaves long tails with one hole, which even odds would never do.
        let loss = [0.02, 0.5, 1.0][state.random.usize(..3)];
        state.files.iter_mut().for_each(|content| content.lose_power(&mut state.random, loss));

        let paths: BTreeSet<_> = state.names.keys().chain(state.durable_names.keys()).cloned().collect();
        let mut names = BTreeMap::new();
        for path in paths {
            let source = if state.random.f64() < loss { &state.durable_names } else { &state.names };
            if let Some(&node) = source.get(&path).filter(|_| path.parent().is_none_or(|it| names.contains_key(it))) {
                names.insert(path, node);
            }
        }
        state.durable_names = names.clone();
        state.names = names;
    }

    /// Flips the `bits` of one byte, as a failing disk does. Like the two faults below, it outlasts a power loss, and
    /// no planted failure stands in its way.
    pub fn flip(&self, path: &Path, position: u64, bits: u8) -> io::Result<()> {
        let number = position / SECTOR_SIZE;
        let within = (position % SECTOR_SIZE) as usize;
        let flip = |sector: &mut Sector| Arc::make_mut(sector)[within] ^= bits;
        self.damage(path, |content| {
            for image in [&mut content.live, &mut content.durable] {
                flip(image.sectors.entry(number).or_insert_with(|| Arc::new([0; SECTOR_SIZE as usize])));
            }
            content.unsynced_sectors.get_mut(&number).into_iter().flatten().flatten().for_each(flip);
        })
    }

    /// Cuts a file to `size`, as a copy that was stopped leaves it.
    pub fn shorten(&self, path: &Path, size: u64) -> io::Result<()> {
        self.damage(path, |content| {
            content.set_size(size);
            content.sync(false);
        })
    }

    /// Removes a file, or a folder with all that is in it, as a person does by mistake.
    pub fn lose(&self, path: &Path) {
        let mut state = self.state();
        state.names.retain(|name, _| !name.starts_with(path));
        state.durable_names.retain(|name, _| !name.starts_with(path));
    }

    /// Every file in `folder` or below it, in order.
    pub fn files(&self, folder: &Path) -> Vec<PathBuf> {
        let state = self.state();
        let files = state.names.iter().filter(|(path, node)| matches!(node, Node::File(_)) && path.starts_with(folder));
        files.map(|(path, _)| path.clone()).collect()
    }

    /// How many bytes have been read from files so far.
    pub fn bytes_read(&self) -> u64 {
        self.state().bytes_read
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    fn damage(&self, path: &Path, change: impl FnOnce(&mut Content)) -> io::Result<()> {
        let number = self.file(path, false)?.number()?;
        change(&mut self.state().files[number]);
        Ok(())
    }

    fn file(&self, path: &Path, create: bool) -> io::Result<FakeFile> {
        let mut state = self.state();
        if create && !state.names.contains_key(path) {
            let node = Node::File(state.files.len());
            state.add(path, node)?;
            state.files.push(Content::default());
        }
        match state.node(path)? {
            node @ Node::File(_) => Ok(FakeFile { disk: self.clone(), node, boot: state.boot, is_locked: false }),
            Node::Folder(_) => Err(ErrorKind::IsADirectory.into()),
        }
    }
}

impl Disk for FakeDisk {
    fn open(&self, path: &Path) -> io::Result<Box<dyn File>> {
        Ok(Box::new(self.file(path, false)?))
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn File>> {
        Ok(Box::new(self.file(path, true)?))
    }

    fn lock_file(&self, path: &Path) -> io::Result<Box<dyn File>> {
        self.file(path, true)?.locked()
    }

    fn lock_folder(&self, path: &Path) -> io::Result<Box<dyn File>> {
        let node = self.state().node(path)?;
        let boot = self.state().boot;
        FakeFile { disk: self.clone(), node, boot, is_locked: false }.locked()
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        let mut state = self.state();
        if state.names.contains_key(path) {
            Err(ErrorKind::AlreadyExists.into())
        } else {
            state.folders_made += 1;
            let node = Node::Folder(state.folders_made);
            state.add(path, node)
        }
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        self.state().node(path).map(|_| path.into())
    }

    fn version(&self, path: &Path) -> io::Result<Version> {
        let number = self.file(path, false)?.number()?;
        let content = &self.state().files[number];
        Ok([number as u64, content.live.size, content.writes, 0])
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let state = self.state();
        state.node(path)?;
        let children = state.names.keys().filter(|name| name.parent() == Some(path));
        Ok(children.filter_map(|name| Some(name.file_name()?.to_string_lossy().into_owned())).collect())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.state();
        let node = state.node(from)?;
        state.add(to, node)?;
        state.names.remove(from);
        // Both names change in one step, so the old one can never come back as a second name of the file.
        state.durable_names.remove(from);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut state = self.state();
        state.node(path)?;
        state.change()?;
        state.names.retain(|name, _| !name.starts_with(path));
        Ok(())
    }

    fn sync(&self, paths: &[PathBuf]) -> io::Result<()> {
        let state = &mut *self.state();
        for path in paths {
            state.change()?;
            let fails = std::mem::take(&mut state.fail_next_sync);
            match state.node(path)? {
                Node::File(number) => state.files[number].sync(fails),
                Node::Folder(_) if fails => {}
                Node::Folder(_) => state.sync_folder(path),
            }
            if fails {
                return Err(io::Error::other("the sync failed"));
            }
        }
        Ok(())
    }

    fn usage(&self, _path: &Path) -> io::Result<Usage> {
        let state = self.state();
        let used_bytes = state.used_bytes();
        Ok(Usage { used_bytes, capacity_bytes: state.capacity_bytes.max(used_bytes) })
    }
}

impl State {
    fn node(&self, path: &Path) -> io::Result<Node> {
        self.names.get(path).copied().ok_or(ErrorKind::NotFound.into())
    }

    fn add(&mut self, path: &Path, node: Node) -> io::Result<()> {
        self.node(path.parent().unwrap_or(path))?;
        self.change()?;
        self.names.insert(path.into(), node);
        Ok(())
    }

    fn change(&mut self) -> io::Result<()> {
        if let Some(left) = &mut self.changes_until_outage {
            *left = left.checked_sub(1).ok_or_else(|| io::Error::other("the disk has stopped"))?;
        }
        Ok(())
    }

    fn sync_folder(&mut self, folder: &Path) {
        let is_child = |name: &&PathBuf| name.parent() == Some(folder);
        let gone = self.durable_names.keys().filter(is_child).filter(|name| !self.names.contains_key(*name));
        for gone in gone.cloned().collect::<Vec<_>>() {
            self.durable_names.retain(|name, _| !name.starts_with(&gone));
        }
        let children = self.names.iter().filter(|(name, _)| is_child(name));
        self.durable_names.extend(children.map(|(name, &node)| (name.clone(), node)));
    }

    fn used_bytes(&self) -> u64 {
        let sectors = self.names.values().map(|node| match node {
            Node::File(number) => self.files[*number].live.sectors.len() as u64,
            Node::Folder(_) => 0,
        });
        sectors.sum::<u64>() * SECTOR_SIZE
    }
}

impl Content {
    fn set_sector(&mut self, number: u64, sector: Option<Sector>) {
        self.unsynced_sectors.entry(number).or_default().push(sector.clone());
        self.live.set_sector(number, sector);
    }

    fn set_size(&mut self, size: u64) {
        let affected: Vec<_> = self.live.sectors.range(size / SECTOR_SIZE..).map(|(&n, it)| (n, it.clone())).collect();
        for (number, mut sector) in affected.into_iter().filter(|_| size < self.live.size).collect::<Vec<_>>() {
            let kept = size.saturating_sub(number * SECTOR_SIZE) as usize;
            Arc::make_mut(&mut sector)[kept..].fill(0);
            self.set_sector(number, (kept > 0).then_some(sector));
        }
        self.live.size = size;
        self.unsynced_sizes.push(size);
    }

    fn sync(&mut self, fails: bool) {
        let sectors = std::mem::take(&mut self.unsynced_sectors);
        if !fails {
            sectors.into_keys().for_each(|it| self.durable.set_sector(it, self.live.sectors.get(&it).cloned()));
            self.durable.size = self.live.size;
            self.unsynced_sizes.clear();
        }
    }

    fn lose_power(&mut self, random: &mut Rng, loss: f64) {
        for (number, versions) in std::mem::take(&mut self.unsynced_sectors) {
            if let Some(sector) = survivor(random, loss, versions) {
                self.durable.set_sector(number, sector);
            }
        }
        let size = survivor(random, loss, std::mem::take(&mut self.unsynced_sizes)).unwrap_or(self.durable.size);
        self.live = Image { size: u64::MAX, sectors: self.durable.sectors.clone() };
        self.set_size(size);
        self.sync(false);
    }
}

/// The version that reached the disk, if any did.
fn survivor<T>(random: &mut Rng, loss: f64, mut versions: Vec<T>) -> Option<T> {
    if !versions.is_empty() && random.f64() < loss {
        versions.truncate(random.usize(..versions.len()));
    }
    versions.pop()
}

impl Image {
    fn set_sector(&mut self, number: u64, sector: Option<Sector>) {
        match sector {
            Some(sector) => self.sectors.insert(number, sector),
            None => self.sectors.remove(&number),
        };
    }
}

impl FakeFile {
    fn locked(mut self) -> io::Result<Box<dyn File>> {
        self.is_locked = self.disk.state().locks.insert(self.node);
        if self.is_locked { Ok(Box::new(self)) } else { Err(ErrorKind::WouldBlock.into()) }
    }

    fn number(&self) -> io::Result<usize> {
        if let Node::File(number) = self.node { Ok(number) } else { Err(ErrorKind::IsADirectory.into()) }
    }

    fn state(&self) -> io::Result<MutexGuard<'_, State>> {
        Some(self.disk.state()).filter(|state| state.boot == self.boot).ok_or_else(|| io::Error::other("stale file"))
    }
}

impl File for FakeFile {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let mut state = self.state()?;
        state.bytes_read += buffer.len() as u64;
        buffer.fill(0);
        let end = offset + buffer.len() as u64;
        for (number, sector) in state.files[self.number()?].live.sectors.range(offset / SECTOR_SIZE..=end / SECTOR_SIZE)
        {
            let start = number * SECTOR_SIZE;
            let from = offset.max(start);
            let to = end.min(start + SECTOR_SIZE);
            buffer[(from - offset) as usize..(to - offset) as usize]
                .copy_from_slice(&sector[(from - start) as usize..(to - start) as usize]);
        }
        Ok(())
    }

    fn write(&self, mut offset: u64, mut bytes: &[u8]) -> io::Result<()> {
        let state = &mut *self.state()?;
        state.change()?;
        let fails = std::mem::take(&mut state.fail_next_write);
        if fails {
            bytes = &bytes[..state.random.usize(..=bytes.len())];
        }
        let mut free_sectors = state.capacity_bytes.saturating_sub(state.used_bytes()) / SECTOR_SIZE;
        let content = &mut state.files[self.number()?];
        content.writes += 1;
        while !bytes.is_empty() {
            let number = offset / SECTOR_SIZE;
            let within = (offset % SECTOR_SIZE) as usize;
            let (part, rest) = bytes.split_at(bytes.len().min(SECTOR_SIZE as usize - within));
            let existing = content.live.sectors.get(&number).map(|sector| **sector);
            free_sectors = free_sectors.checked_sub(existing.is_none().into()).ok_or(ErrorKind::StorageFull)?;
            let mut sector = existing.unwrap_or([0; SECTOR_SIZE as usize]);
            sector[within..][..part.len()].copy_from_slice(part);
            content.set_sector(number, Some(Arc::new(sector)));
            offset += part.len() as u64;
            bytes = rest;
            if offset > content.live.size {
                content.set_size(offset);
            }
        }
        if fails { Err(io::Error::other("the write failed")) } else { Ok(()) }
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.state()?.files[self.number()?].live.size)
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        let mut state = self.state()?;
        state.change()?;
        state.files[self.number()?].set_size(size);
        Ok(())
    }

    fn is_at(&self, path: &Path) -> bool {
        self.state().is_ok_and(|state| state.names.get(path) == Some(&self.node))
    }
}

impl Drop for FakeFile {
    fn drop(&mut self) {
        if let (true, Ok(mut state)) = (self.is_locked, self.state()) {
            state.locks.remove(&self.node);
        }
    }
}
