//! Kills a process group when the executor dies, even by SIGKILL.
//!
//! The executor alone holds both ends of a pipe. Each end is set to send SIGKILL to the group
//! when the other closes, which the kernel does when the executor ends. `PR_SET_PDEATHSIG` would
//! reach only the first process of the group.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsRawFd, RawFd};

use super::check;

const F_SETSIG: libc::c_int = 10;

pub struct Watchdog(PipeReader, PipeWriter);

impl Watchdog {
    pub(super) fn new() -> io::Result<Self> {
        io::pipe().map(|(reader, writer)| Self(reader, writer))
    }

    pub(super) fn ends(&self) -> [RawFd; 2] {
        [self.0.as_raw_fd(), self.1.as_raw_fd()]
    }
}

/// Ties the group that the calling process leads to the pipe. Its own copies close on `exec`.
pub(super) fn attach(ends: [RawFd; 2]) -> io::Result<()> {
    for end in ends {
        // SAFETY: none of these calls takes a pointer.
        unsafe {
            check(libc::fcntl(end, libc::F_SETOWN, -libc::getpid()))?;
            check(libc::fcntl(end, F_SETSIG, libc::SIGKILL))?;
            check(libc::fcntl(end, libc::F_SETFL, libc::O_ASYNC))?;
        }
    }
    Ok(())
}
