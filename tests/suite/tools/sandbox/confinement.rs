//! What the code cannot reach or use up.

use std::{
    fs,
    io::ErrorKind,
    net::TcpListener,
    os::unix::fs::{MetadataExt, chown},
};

use haltable::CallStatus;
use rustix::process::geteuid;
use serde_json::json;

use super::{BUSYBOX, PYTHON, Sandbox};
use crate::support::assert_has;

#[tokio::test]
#[cfg_attr(not(service = "docker"), ignore = "needs Docker; scripts/test sets it up")]
async fn there_is_no_network() {
    let sandbox = Sandbox::new(BUSYBOX);
    assert_eq!(sandbox.stdout("ip -o link show up | cut -d: -f2; ip route").await, " lo");

    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let port = server.local_addr().unwrap().port();
    assert_has(&sandbox.shell(&format!("nc 127.0.0.1 {port}")).await.output, "refused");
    assert_eq!(server.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    sandbox.close().await;
}

#[tokio::test]
#[cfg_attr(not(service = "docker"), ignore = "needs Docker; scripts/test sets it up")]
async fn the_code_has_no_privileges_and_only_the_variables_that_it_is_given() {
    let sandbox = Sandbox::with(BUSYBOX, |driver| driver.inherit_env("PATH").inherit_env("UNSET"));
    assert_ne!(sandbox.stdout("id -u").await, "0");
    let status = sandbox.stdout("cat /proc/self/status").await;
    for line in ["CapEff:\t0000000000000000", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1"] {
        assert_has(&status, line);
    }
    assert_has(&sandbox.shell("touch /new").await.output, "Read-only file system");
    assert_eq!(sandbox.stdout("echo $PATH").await, std::env::var("PATH").unwrap());
    let names = sandbox.stdout("env | cut -d= -f1 | sort | xargs").await;
    let expected = "EDITOR GIT_EDITOR GIT_PAGER GIT_SEQUENCE_EDITOR GIT_TERMINAL_PROMPT \
        HALTABLE_GIT_EDITOR HGEDITOR HOME HOSTNAME PAGER PATH PWD SHLVL VIMINIT";
    assert_eq!(names, expected);
    sandbox.close().await;
}

#[tokio::test]
#[cfg_attr(not(service = "docker"), ignore = "needs Docker; scripts/test sets it up")]
async fn the_folder_is_writable_and_its_files_stay_their_owners() {
    // Only root can give a folder away.
    let other = geteuid().is_root().then_some(4321);
    for owner in [geteuid().as_raw()].into_iter().chain(other) {
        let sandbox = Sandbox::new(BUSYBOX);
        let root = sandbox.home.root();
        sandbox.home.write("src/old", "host\n");
        for path in ["", "src", "src/old"] {
            chown(root.join(path), Some(owner), None).unwrap();
        }
        let owner_and_mode = |path| fs::metadata(root.join(path)).map(|it| (it.uid(), it.mode()));
        let before = ["", "src/old"].map(|path| owner_and_mode(path).unwrap());

        assert_ne!(sandbox.stdout("echo code >>src/old && echo new >src/new && id -u").await, "0");
        assert_eq!(sandbox.home.read("src/old").unwrap(), "host\ncode\n");
        assert_eq!(owner_and_mode("src/new").unwrap().0, owner);
        assert_eq!(["", "src/old"].map(|path| owner_and_mode(path).unwrap()), before);
        let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap();
        let home_name = sandbox.home.path().file_name().unwrap().to_str().unwrap();
        assert!(!mounts.contains(home_name), "{mounts}");
        sandbox.close().await;
    }
}

#[tokio::test]
#[cfg_attr(not(service = "docker"), ignore = "needs Docker; scripts/test sets it up")]
async fn the_memory_limit_kills_the_call_that_passes_it_and_no_other() {
    let sandbox = Sandbox::with(PYTHON, |driver| driver.max_memory_bytes(64 << 20));
    let sibling = sandbox.start("shell", "mkfifo /tmp/go; echo ready; cat /tmp/go").await;
    let take = async |mebibytes: u32| {
        let code = format!("held = b'x' * ({mebibytes} << 20)");
        sandbox.call(json!({"action": "python", "code": code})).await.data["exit_code"].clone()
    };
    assert_eq!([take(256).await, take(8).await], [137, 0]);
    let filled = sandbox.shell("dd if=/dev/zero of=/tmp/big bs=1M count=100").await;
    assert_has(&filled.output, "No space left");

    sandbox.stdout("rm /tmp/big; echo alive >/tmp/go").await;
    assert_eq!(&*sibling.finish().await.output, "ready\nalive\n");
    sandbox.close().await;
}

#[tokio::test]
#[cfg_attr(not(service = "docker"), ignore = "needs Docker; scripts/test sets it up")]
async fn a_call_at_the_process_limit_can_be_cancelled() {
    let sandbox = Sandbox::with(PYTHON, |driver| driver.max_processes(32));
    let container = sandbox.container().await;
    let code = "
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
try:
    for _ in range(100):
        if os.fork() == 0:
            os.setsid()
            break
except BlockingIOError:
    print('ready')
time.sleep(600)";
    let call = sandbox.start("python", code).await;
    assert!((20..32).contains(&container.count("python3").await));

    let refused = sandbox.shell("true").await;
    assert_eq!(refused.status, CallStatus::Error);
    assert_has(&refused.output, "limit of processes");

    assert_eq!(call.cancel().await.status, CallStatus::Cancelled);
    assert_eq!(container.count("python3").await, 0);
    assert_eq!(sandbox.container().await.id, container.id);
    sandbox.close().await;
}

#[tokio::test]
#[cfg_attr(not(service = "docker"), ignore = "needs Docker; scripts/test sets it up")]
async fn orphans_that_have_exited_do_not_use_up_the_process_limit() {
    for image in [BUSYBOX, PYTHON] {
        let sandbox = Sandbox::with(image, |driver| driver.max_processes(64));
        sandbox.stdout("for _ in $(seq 100); do (true &) | cat || exit; done").await;
        sandbox.close().await;
    }
}

#[tokio::test]
#[cfg_attr(not(service = "docker"), ignore = "needs Docker; scripts/test sets it up")]
async fn the_kernel_is_given_the_cpu_limit() {
    let sandbox = Sandbox::with(BUSYBOX, |driver| driver.max_cpus(0.5));
    let code = "cd /sys/fs/cgroup; cat cpu.max || cat cpu/cpu.cfs_quota_us cpu/cpu.cfs_period_us";
    assert_eq!(sandbox.stdout(code).await.replace('\n', " "), "50000 100000");
    sandbox.close().await;
}
