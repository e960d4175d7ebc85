//! Confined code cannot reach the host's processes, sockets or privileges.

use std::{
    net::TcpListener,
    os::{
        fd::AsRawFd,
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram, UnixListener},
    },
};

use super::*;
use crate::support::program::ChildGuard;

fn python(code: &str) -> String {
    format!("python3 -c \"from socket import *; {code}\"")
}

#[tokio::test]
#[cfg_attr(not(service = "bubblewrap"), ignore = "needs bubblewrap; scripts/test installs it")]
async fn no_socket_of_the_host_can_be_reached() {
    let home = TestHome::new();
    home.write("../engine/readme", "");
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let name = home.path().display().to_string();
    let _abstract =
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    let _in_root = UnixListener::bind(home.root().join("stream.sock")).unwrap();
    let _datagrams = UnixDatagram::bind(home.root().join("datagram.sock")).unwrap();
    let _stand_in = UnixListener::bind(home.path().join("engine/docker.sock")).unwrap();
    let tool = tool_of(ConfinedEval::new(home.root()).read(home.path().join("engine")));

    let port = tcp.local_addr().unwrap().port();
    for (code, error) in [
        (format!("create_connection(('127.0.0.1', {port}))"), "ConnectionRefusedError"),
        (format!("socket(AF_UNIX).connect('\\0{name}')"), "PermissionError"),
        ("socket(AF_UNIX).connect('stream.sock')".into(), "PermissionError"),
        ("socket(AF_UNIX).connect('../engine/docker.sock')".into(), "PermissionError"),
        ("socketpair(type=SOCK_DGRAM)[0].sendto(b'x', 'datagram.sock')".into(), "PermissionError"),
        ("socketpair()[0].connect('stream.sock')".into(), "already connected"),
    ] {
        assert_has(&run(&tool, &python(&code)).await, error);
    }

    let own = "s = create_server(('127.0.0.1', 0)); create_connection(s.getsockname()); \
        print(*[name for _, name in if_nameindex() if name == 'lo'])";
    assert_eq!(run(&tool, &python(own)).await, "lo\n");
}

#[tokio::test]
#[cfg_attr(not(service = "bubblewrap"), ignore = "needs bubblewrap; scripts/test installs it")]
async fn no_process_or_open_file_of_the_host_can_be_reached() {
    let home = TestHome::new();
    let mut other = ChildGuard(Command::new("sleep").arg("600").spawn().unwrap());
    let pid = other.0.id();
    // Unlike the descriptors that Rust opens, a duplicate stays open in child processes.
    let inherited = rustix::io::dup(fs::File::open(home.path()).unwrap()).unwrap();

    let tool = tool_in(&home);
    let signal = format!("kill -TERM {pid}");
    let open = format!("ls /proc/$$/fd/{}/root", inherited.as_raw_fd());
    assert_all_fail(&tool, &[&signal, &open]).await;
    assert!(other.0.try_wait().unwrap().is_none());

    home.write("AGENTS.md", "");
    assert_eq!(run(&tool, "ls /proc/$$/fd; true").await, "0\n1\n2\n");
}

#[tokio::test]
#[cfg_attr(not(service = "bubblewrap"), ignore = "needs bubblewrap; scripts/test installs it")]
async fn code_has_no_privileges_even_if_the_host_is_root() {
    let home = TestHome::new();
    let tool = tool_in(&home);
    let code = "grep -E '^(CapEff|CapBnd|NoNewPrivs)' /proc/self/status | cut -f2";
    assert_eq!(run(&tool, code).await, "0000000000000000\n0000000000000000\n1\n");

    let unreadable = "find /etc /usr/share /proc/* -maxdepth 3 -path '/proc/*/*' -prune \
        -o ! -type l ! -perm -o=r -readable -print 2>/dev/null; true";
    assert_eq!(run(&tool, unreadable).await, NO_OUTPUT);
    let refused = [
        "exec 3</etc/shadow",
        "test -w /proc/sys/kernel/hostname",
        "unshare --user true",
        "exec 3</dev/tty",
    ];
    assert_all_fail(&tool, &refused).await;

    if rustix::process::geteuid().is_root() {
        assert_has(&run(&tool, "grep ' /dev/null ' /proc/self/mountinfo").await, "/dev/null ro,");
    }
    for kind in ["ipc", "mnt", "net", "pid", "user", "uts"] {
        let link = format!("/proc/self/ns/{kind}");
        let inside = run(&tool, &format!("readlink {link}")).await;
        assert_ne!(Path::new(inside.trim()), fs::read_link(link).unwrap());
    }
}
