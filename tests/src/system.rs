//! What a measuring program asks of Linux.

use std::process::Command;
use std::{env, fs};

/// A program in the build directory, by its path from this one's directory.
pub fn sibling(path: &str) -> Command {
    Command::new(env::current_exe().expect("find this program").with_file_name(path))
}

/// The program that `OGIVE_BINARY` names, or else the one that was built with this.
pub fn ogive() -> Command {
    env::var_os("OGIVE_BINARY").map_or_else(|| sibling("ogive"), Command::new)
}

/// A process's own resident memory, which leaves out the page cache behind mapped files.
pub fn memory_mb(process_id: u32) -> f64 {
    let status = fs::read_to_string(format!("/proc/{process_id}/status")).expect("read a process's status");
    let kibibytes = status.split_once("RssAnon:").and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok());
    kibibytes.map(|kibibytes: f64| kibibytes * 1024.0 / 1e6).expect("a running process has RssAnon")
}

/// How many files and sockets a process has open.
pub fn descriptor_count(process_id: u32) -> usize {
    fs::read_dir(format!("/proc/{process_id}/fd")).expect("list a process's descriptors").count()
}
