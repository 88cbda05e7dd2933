//! A small file system that needs no privileges and leaves nothing behind.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::process::Command;

use ogive_tests::apache::{Process, scratch_dir};

/// A tmpfs in the private mount namespace of a process that does nothing else, and that it goes with.
pub(crate) struct Tmpfs {
    root: PathBuf,
    _holder: Process,
}

impl Tmpfs {
    pub(crate) fn mount(mebibytes: u64) -> Self {
        let folder = scratch_dir();
        let script =
            format!(r#"mount -t tmpfs -o size={mebibytes}m tmpfs "$0" && echo is there && exec sleep infinity"#);
        let mut unshare = Command::new("unshare");
        unshare.args(["--user", "--map-root-user", "--mount", "sh", "-c", &script]).arg(&folder);
        let mut holder = Process::spawn("unshare, which needs user namespaces,", &unshare);
        holder.wait_for_output("is there");
        Self { root: format!("/proc/{}/root{}", holder.id(), folder.display()).into(), _holder: holder }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// Writes a file that leaves only so much room.
    pub(crate) fn fill(&self, name: &str, free_mebibytes: u64) {
        let mut file = File::create(self.path(name)).expect("make a file");
        let room = rustix::fs::fstatvfs(&file).map(|disk| disk.f_bavail * disk.f_frsize).expect("measure the disk");
        let size = room.checked_sub(free_mebibytes << 20).expect("the disk is fuller than that");
        // The server may take some of the room meanwhile.
        if let Err(error) = io::copy(&mut io::repeat(1).take(size), &mut file) {
            assert_eq!(error.kind(), io::ErrorKind::StorageFull);
        }
    }
}
