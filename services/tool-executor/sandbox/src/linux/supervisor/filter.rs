//! The seccomp filter that hands calls to the supervisor.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, c_long, c_ulong,
    sock_filter, sock_fprog,
};

use super::super::check;
use super::{attributes, shared_memory};

/// These fail with EOPNOTSUPP. Programs cope with a file system that has no extended attributes,
/// but not with EPERM.
#[rustfmt::skip]
const UNSUPPORTED: [c_long; 6] = [
    libc::SYS_setxattr, libc::SYS_lsetxattr, libc::SYS_fsetxattr,
    libc::SYS_removexattr, libc::SYS_lremovexattr, libc::SYS_fremovexattr,
];
/// Keeps signals from interrupting a call that the supervisor is making. It came with Linux 5.19.
const WAIT_KILLABLE: c_ulong = 1 << 5;
/// Where the low half of a call's first argument is, in what a filter reads.
const ARGUMENTS: u32 = 16;

pub struct Filter {
    supervised: Vec<sock_filter>,
    /// For where there can be no supervisor. It refuses what would need one.
    alone: Vec<sock_filter>,
}

impl Filter {
    pub fn new() -> Self {
        let refuse = libc::SECCOMP_RET_ERRNO | libc::EPERM as u32;
        Self {
            supervised: program(libc::SECCOMP_RET_USER_NOTIF, libc::SECCOMP_RET_USER_NOTIF),
            alone: program(refuse, libc::SECCOMP_RET_ALLOW),
        }
    }

    /// Returns the listener. A process can have only one, and some container runtimes have taken it.
    pub fn install(&self) -> io::Result<Option<OwnedFd>> {
        let listen = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        match install(&self.supervised, listen | WAIT_KILLABLE)
            .or_else(|_| install(&self.supervised, listen))
        {
            // SAFETY: with that flag, the call returns a new descriptor.
            Ok(listener) => Ok(Some(unsafe { OwnedFd::from_raw_fd(listener as i32) })),
            Err(_) => install(&self.alone, 0).map(|_| None),
        }
    }
}

fn install(program: &[sock_filter], flags: c_ulong) -> io::Result<c_long> {
    let program = sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut() };
    // SAFETY: the kernel only reads the program, during the call.
    check(unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program)
    })
}

/// The other filter kills a call that is made in another architecture's numbers.
fn program(on_attributes: u32, on_shared_memory: u32) -> Vec<sock_filter> {
    let step = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    let load = |offset| step(BPF_LD | BPF_W | BPF_ABS, offset, 0);
    let unless = |value, skip| step(BPF_JMP | BPF_JEQ, value, skip);
    let unsupported = libc::SECCOMP_RET_ERRNO | libc::EOPNOTSUPP as u32;
    let mut program = vec![load(0)];
    for (calls, action) in [
        (attributes::CALLS, on_attributes),
        (&UNSUPPORTED, unsupported),
        (shared_memory::NAMING, on_shared_memory),
    ] {
        program.extend(
            calls.iter().flat_map(|call| [unless(*call as u32, 1), step(BPF_RET, action, 0)]),
        );
    }
    // Shared memory is opened for reading and writing, as few other files are.
    for (call, flags) in shared_memory::OPENING {
        program.extend([
            unless(*call as u32, 5),
            load(ARGUMENTS + 8 * *flags as u32),
            step(BPF_ALU | BPF_AND, libc::O_ACCMODE as u32, 0),
            unless(libc::O_RDWR as u32, 1),
            step(BPF_RET, on_shared_memory, 0),
            step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
        ]);
    }
    program.push(step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0));
    program
}
