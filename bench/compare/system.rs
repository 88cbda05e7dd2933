//! What is asked of Linux.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{hint, io};

use ogive_tests::apache::Process;
use rustix::process::{Resource, getrlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};

/// Children inherit it.
pub(crate) fn raise_descriptor_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit).expect("raise the limit on open files");
}

/// Writes out what earlier runs left dirty, so that the next does not pay for it.
pub(crate) fn sync_disk() {
    #[cfg(target_os = "linux")]
    rustix::fs::syncfs(fs::File::open(std::env::temp_dir()).expect("open the temporary directory"))
        .expect("sync the disk");
}

/// Takes the files of a folder out of the page cache. Pages that are dirty stay, so sync first.
pub(crate) fn drop_cached_pages(folder: &Path) {
    for entry in fs::read_dir(folder).expect("list a folder") {
        let file = fs::File::open(entry.expect("list a folder").path()).expect("open a file");
        #[cfg(target_os = "linux")]
        rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).expect("drop a file's pages");
        drop(file);
    }
}

/// Uses and frees memory, for the page cache to take next. A virtual machine may give its free memory back to the host
/// within seconds, and a page then takes many times longer to get than to fill.
pub(crate) fn touch_memory() {
    hint::black_box(vec![1_u8; 6 << 30]);
}

/// This process's own.
pub(crate) fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().expect("CPU time is not negative")
}

/// A stopwatch for a process's CPU time. It is exact to the nanosecond, but misses threads that end meanwhile.
pub(crate) struct CpuWatch {
    id: u32,
    at_start: BTreeMap<PathBuf, u64>,
}

impl CpuWatch {
    pub(crate) fn start(process: &Process) -> Self {
        Self { id: process.id(), at_start: nanoseconds_by_thread(process.id()) }
    }

    pub(crate) fn elapsed(&self) -> Duration {
        let since_start = |(thread, now): (PathBuf, u64)| now - self.at_start.get(&thread).unwrap_or(&0);
        Duration::from_nanos(nanoseconds_by_thread(self.id).into_iter().map(since_start).sum())
    }
}

fn nanoseconds_by_thread(id: u32) -> BTreeMap<PathBuf, u64> {
    let read = |thread: io::Result<fs::DirEntry>| {
        let path = thread.ok()?.path().join("schedstat");
        let nanoseconds = fs::read_to_string(&path).ok()?.split(' ').next()?.parse().ok()?;
        Some((path, nanoseconds))
    };
    let threads: BTreeMap<_, _> =
        fs::read_dir(format!("/proc/{id}/task")).expect("list threads").filter_map(read).collect();
    assert!(!threads.is_empty(), "this kernel has no /proc/PID/task/TID/schedstat");
    threads
}
