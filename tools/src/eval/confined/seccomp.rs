//! The filter for the system calls by which code could get around its namespaces.

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W,
    SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO, SECCOMP_RET_KILL_PROCESS, c_int, c_long,
};

// The offsets in the kernel's `seccomp_data`. Those of the arguments are of their lower halves.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const FIRST_ARGUMENT: u32 = 16;
const SECOND_ARGUMENT: u32 = 24;

/// The first number of the x32 calls, which are the same calls under other numbers.
const X32_CALLS: u32 = 0x4000_0000;
/// The bits of a socket's type that are not flags.
const SOCKET_TYPE_MASK: u32 = 0xf;

/// One instruction of classic BPF, as the kernel reads it.
type Instruction = [u8; 8];

/// Returns the compiled filter, or `None` on an architecture for which it is not written.
pub(super) fn filter() -> Option<Vec<u8>> {
    let architecture = match std::env::consts::ARCH {
        _ if cfg!(target_endian = "big") => return None,
        "x86_64" => 0xc000_003e,
        "aarch64" => 0xc000_00b7,
        "riscv64" => 0xc000_00f3,
        _ => return None,
    };

    let mut native = vec![load(NUMBER)];
    native.extend(when(BPF_JGE, X32_CALLS, &[fail(libc::ENOSYS)]));

    // The filter cannot see what io_uring or clone3 is asked to do, and programs fall back to older
    // calls without them. The other three would reach the keys of the host's login session.
    let missing = [
        libc::SYS_io_uring_setup,
        libc::SYS_clone3,
        libc::SYS_add_key,
        libc::SYS_keyctl,
        libc::SYS_request_key,
    ];
    for call in missing {
        native.extend(on_call(call, &[fail(libc::ENOSYS)]));
    }

    // In a user namespace of its own, code could shed the mounts that keep a folder in its place.
    let mut no_user_namespace = vec![load(FIRST_ARGUMENT)];
    no_user_namespace.extend(when(BPF_JSET, libc::CLONE_NEWUSER as u32, &[fail(libc::EPERM)]));
    no_user_namespace.push(finish(SECCOMP_RET_ALLOW));
    native.extend(on_call(libc::SYS_clone, &no_user_namespace));
    native.extend(on_call(libc::SYS_unshare, &no_user_namespace));

    // A network namespace holds these families in, but neither a socket file nor a hypervisor's socket.
    let mut socket = vec![load(FIRST_ARGUMENT)];
    socket.extend(allow_only(&[libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK]));
    native.extend(on_call(libc::SYS_socket, &socket));

    // One of a pair of datagram sockets could still send to a socket file.
    let mut pair = vec![load(SECOND_ARGUMENT)];
    pair.push(instruction(BPF_ALU | BPF_AND | BPF_K, 0, SOCKET_TYPE_MASK));
    pair.extend(allow_only(&[libc::SOCK_STREAM, libc::SOCK_SEQPACKET]));
    native.extend(on_call(libc::SYS_socketpair, &pair));
    native.push(finish(SECCOMP_RET_ALLOW));

    let mut program = vec![load(ARCHITECTURE)];
    program.extend(when(BPF_JEQ, architecture, &native));
    program.push(finish(SECCOMP_RET_KILL_PROCESS));
    Some(program.concat())
}

/// Allows the call if the loaded value is one of these, and refuses it otherwise.
fn allow_only(values: &[c_int]) -> Vec<Instruction> {
    let allow = |value: &c_int| when(BPF_JEQ, *value as u32, &[finish(SECCOMP_RET_ALLOW)]);
    values.iter().flat_map(allow).chain([fail(libc::EPERM)]).collect()
}

fn on_call(number: c_long, body: &[Instruction]) -> Vec<Instruction> {
    when(BPF_JEQ, number as u32, body)
}

/// Runs `body`, which must end the filter, if the loaded value passes a test against `operand`.
fn when(test: u32, operand: u32, body: &[Instruction]) -> Vec<Instruction> {
    let length = u8::try_from(body.len()).expect("the filter is short enough to jump over");
    [&[instruction(BPF_JMP | test | BPF_K, length, operand)], body].concat()
}

fn load(offset: u32) -> Instruction {
    instruction(BPF_LD | BPF_W | BPF_ABS, 0, offset)
}

fn fail(errno: c_int) -> Instruction {
    finish(SECCOMP_RET_ERRNO | errno as u32)
}

fn finish(action: u32) -> Instruction {
    instruction(BPF_RET | BPF_K, 0, action)
}

fn instruction(code: u32, skip_if_false: u8, operand: u32) -> Instruction {
    (u64::from(code) | (u64::from(skip_if_false) << 24) | (u64::from(operand) << 32)).to_le_bytes()
}
