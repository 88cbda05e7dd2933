use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::{LazyLock, Once};
use std::time::{Duration, Instant};
use std::{panic, thread};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

/// A child process that dies when it is dropped, and when this process does, even by SIGKILL.
#[derive(Debug)]
pub struct Process {
    name: String,
    child: Child,
    log: PathBuf,
    _tether: ChildStdin,
}

impl Process {
    /// Starts the program of `command`, with its arguments and variables, and no standard input.
    pub fn spawn(name: &str, command: &Command) -> Self {
        let log = scratch_dir().join("output");
        let output = || File::options().create(true).append(true).open(&log).expect("create the log");
        let mut shell = Command::new("sh");
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => shell.env(name, value),
                None => shell.env_remove(name),
            };
        }
        // The shell becomes the program. Its fork stays to kill the whole group once our end of the pipe closes.
        let mut child = shell
            .args(["-c", r#"exec 3<&0; (read -r _ <&3; kill -9 0) & exec "$@" </dev/null 3<&-"#, "sh"])
            .arg(command.get_program())
            .args(command.get_args())
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(output())
            .stderr(output())
            .spawn()
            .expect("start sh");
        let tether = child.stdin.take().expect("standard input is piped");
        let process = Self { name: name.to_owned(), child, log, _tether: tether };
        process.show_on_panic();
        process
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Standard output and standard error so far.
    pub fn output(&self) -> String {
        read_log(&self.log)
    }

    /// Waits until the output contains `text`. Panics if the process ends first.
    pub fn wait_for_output(&mut self, text: &str) {
        eventually(&format!("{} to print {text:?}", self.name), || {
            let status = self.status();
            let found = self.output().contains(text);
            if let (false, Some(status)) = (found, status) {
                panic!("{} ended with {status}:\n{}", self.name, tail(&self.output()));
            }
            found.then_some(())
        });
    }

    /// Waits for the process to end.
    pub fn wait(&mut self) -> ExitStatus {
        eventually(&format!("{} to end", self.name), || self.status())
    }

    /// Sends SIGTERM and waits for the process to end.
    pub fn stop(&mut self) -> ExitStatus {
        if self.status().is_none() {
            kill_process(Pid::from_child(&self.child), Signal::TERM).expect("signal a child");
        }
        self.wait()
    }

    /// Sends SIGKILL and waits for the process to end.
    pub fn kill(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).expect("kill a child");
    }

    /// Sends SIGSTOP and waits until every thread has stopped.
    pub fn freeze(&self) {
        let id = Pid::from_child(&self.child);
        kill_process(id, Signal::STOP).expect("signal a child");
        let changes = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(id), changes).expect("wait for a child");
    }

    /// Sends SIGCONT.
    pub fn thaw(&self) {
        kill_process(Pid::from_child(&self.child), Signal::CONT).expect("signal a child");
    }

    pub(super) fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("poll a child")
    }

    /// Has a panic of this thread print the end of the output.
    pub(super) fn show_on_panic(&self) {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let report = panic::take_hook();
            panic::set_hook(Box::new(move |panic| {
                for (log, name) in LOGS.try_with(RefCell::take).unwrap_or_default() {
                    eprintln!("--- last output of {name} ---\n{}", tail(&read_log(&log)));
                }
                report(panic);
            }));
        });
        LOGS.with_borrow_mut(|logs| logs.insert(self.log.clone(), self.name.clone()));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A new, empty directory that is deleted once this process has ended, however it ends.
pub fn scratch_dir() -> PathBuf {
    static ROOT: LazyLock<(PathBuf, Child)> = LazyLock::new(|| {
        let root = tempfile::tempdir().expect("create a temporary directory").keep();
        // The pause lets the other children die first.
        let janitor = Command::new("sh")
            .args(["-c", r#"read -r _; sleep 1; rm -rf "$0""#])
            .arg(&root)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        (root, janitor.expect("start sh"))
    });
    tempfile::tempdir_in(&ROOT.0).expect("create a scratch directory").keep()
}

/// Long enough for a first use, which downloads and compiles.
pub(super) const TIME_LIMIT: Duration = Duration::from_secs(300);

/// Tries until `attempt` gives a value. Panics after five minutes.
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(start.elapsed() < TIME_LIMIT, "waited {TIME_LIMIT:?} for {what}");
        thread::sleep(Duration::from_millis(50));
    }
}

thread_local! {
    /// The logs that this thread has to do with, and the names of their processes.
    static LOGS: RefCell<BTreeMap<PathBuf, String>> = const { RefCell::new(BTreeMap::new()) };
}

fn read_log(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

fn tail(text: &str) -> &str {
    text.rmatch_indices('\n').nth(25).map_or(text, |(at, _)| &text[at + 1..])
}
