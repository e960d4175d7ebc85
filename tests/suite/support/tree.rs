//! Tracks the processes that a call starts, to check that a stop ends all of them.

use std::{fs, thread, time::Instant};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fd::{AsRawFd, OwnedFd},
    process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal},
};

use super::TEST_TIMEOUT;

/// A shell script that starts three processes: a child, one in a session of its own, and an orphan.
/// Each prints `pid=N;`.
pub const TREE_SCRIPT: &str = r#"s='echo "pid=$$;"; exec sleep 600'
sh -c "$s" & setsid sh -c "$s" & (setsid env -i sh -c "$s" &); wait"#;

/// A shell script that has four processes and the sandbox's init, once it prints its namespace. One
/// is in a session of its own, and one is an orphan.
pub const CONFINED_TREE_SCRIPT: &str = r#"namespace=$(readlink /proc/self/ns/pid)
sleep 600 & setsid sleep 600 & (setsid sleep 600 &)
echo "$namespace"; wait"#;

/// A set of tracked processes. Any that are still alive are killed on drop.
#[derive(Default)]
pub struct ProcessTree {
    output: String,
    processes: Vec<OwnedFd>,
}

impl ProcessTree {
    /// Tracks those of these processes that still exist.
    pub fn of(pids: impl IntoIterator<Item = i32>) -> Self {
        let open = |pid| pidfd_open(Pid::from_raw(pid)?, PidfdFlags::empty()).ok();
        Self { output: String::new(), processes: pids.into_iter().filter_map(open).collect() }
    }

    /// Tracks the processes of a sandbox, given what `readlink /proc/self/ns/pid` prints in it.
    pub fn in_namespace(namespace: &str) -> Self {
        let is_inside = |pid: &i32| {
            let link = fs::read_link(format!("/proc/{pid}/ns/pid"));
            link.is_ok_and(|link| link.as_os_str() == namespace.trim())
        };
        let names = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
        Self::of(names.filter_map(|name| name.to_str()?.parse().ok()).filter(is_inside))
    }

    pub fn kill(&self) {
        for process in &self.processes {
            let _ = pidfd_send_signal(process, Signal::KILL);
        }
    }

    /// Tracks the processes that more output of [`TREE_SCRIPT`] announces, and returns whether all
    /// three have started.
    pub fn track(&mut self, output: &str) -> bool {
        self.output += output;
        let pids =
            self.output.split("pid=").filter_map(|rest| rest.split_once(';')?.0.parse().ok());
        let new_pids: Vec<_> = pids.skip(self.processes.len()).collect();
        for pid in new_pids {
            let process = pidfd_open(Pid::from_raw(pid).unwrap(), PidfdFlags::empty()).unwrap();
            self.processes.push(process);
        }
        self.processes.len() >= 3
    }

    /// How many of the processes are still alive.
    pub fn alive(&self) -> usize {
        self.alive_after(Timespec::default())
    }

    pub fn wait_until_gone(&self) {
        assert_eq!(self.alive_after(TEST_TIMEOUT.try_into().unwrap()), 0);
    }

    /// Waits until exactly this many of the processes are suspended, as by Ctrl-Z.
    #[track_caller]
    pub fn wait_until_stopped(&self, count: usize) {
        let is_stopped = |process: &OwnedFd| {
            let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", process.as_raw_fd()));
            let info = info.unwrap();
            let pid = info.lines().find_map(|line| line.strip_prefix("Pid:\t")).unwrap();
            let status = fs::read_to_string(format!("/proc/{pid}/status"));
            status.is_ok_and(|status| status.contains("State:\tT"))
        };
        let deadline = Instant::now() + TEST_TIMEOUT;
        while self.processes.iter().filter(|process| is_stopped(process)).count() != count {
            assert!(Instant::now() < deadline, "there were never {count} stopped processes");
            thread::yield_now();
        }
    }

    fn alive_after(&self, wait: Timespec) -> usize {
        let has_ended = |process| {
            rustix::io::retry_on_intr(|| {
                poll(&mut [PollFd::new(process, PollFlags::IN)], Some(&wait))
            })
            .unwrap()
                == 1
        };
        self.processes.iter().filter(|process| !has_ended(*process)).count()
    }
}

impl Drop for ProcessTree {
    fn drop(&mut self) {
        self.kill();
    }
}
