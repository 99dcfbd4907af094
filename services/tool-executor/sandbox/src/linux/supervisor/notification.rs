//! One system call that waits for the supervisor.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use rustix::io::{Errno, Result};

use super::super::check;

pub struct Notification<'a> {
    listener: BorrowedFd<'a>,
    id: u64,
    thread: u32,
    pub number: libc::c_long,
    pub arguments: [u64; 6],
}

pub enum Reply {
    Succeed,
    Fail(Errno),
    /// The kernel makes the call, under Landlock.
    Continue,
    /// The call returns this file, which is closed on `exec` if the flag says so.
    File(OwnedFd, bool),
}

impl<'a> Notification<'a> {
    pub fn receive(listener: BorrowedFd<'a>) -> io::Result<Self> {
        // SAFETY: the structure is plain numbers, and the kernel demands that they are zero.
        let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: this request writes one such structure.
        check(unsafe {
            libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call)
        })?;
        Ok(Self {
            listener,
            id: call.id,
            thread: call.pid,
            number: call.data.nr.into(),
            arguments: call.data.args,
        })
    }

    /// The calling thread's folder in `/proc`. Ask [`Self::check_waiting`] after using it.
    pub fn process(&self) -> PathBuf {
        format!("/proc/{}", self.thread).into()
    }

    /// Fails if the caller has died, after which its id may be another's.
    pub fn check_waiting(&self) -> Result<()> {
        // SAFETY: this request reads one id.
        let waits = unsafe {
            libc::ioctl(
                self.listener.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_ID_VALID,
                &raw const self.id,
            )
        };
        check(waits).map(drop).map_err(|_| Errno::SRCH)
    }

    /// Up to `length` bytes of the caller's memory.
    pub fn read(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        let memory = File::open(self.process().join("mem")).map_err(|_| Errno::PERM)?;
        let mut bytes = vec![0; length];
        let read = memory.read_at(&mut bytes, address).map_err(|_| Errno::FAULT)?;
        bytes.truncate(read);
        self.check_waiting().map(|()| bytes)
    }

    /// The path that an argument points to.
    pub fn path(&self, argument: usize) -> Result<PathBuf> {
        let mut bytes = self.read(self.arguments[argument], libc::PATH_MAX as usize)?;
        bytes.truncate(bytes.iter().position(|byte| *byte == 0).ok_or(Errno::NAMETOOLONG)?);
        Ok(OsString::from_vec(bytes).into())
    }

    pub fn reply(self, reply: Reply) {
        let mut response = libc::seccomp_notif_resp { id: self.id, val: 0, error: 0, flags: 0 };
        match reply {
            Reply::Succeed => {}
            Reply::Fail(error) => response.error = -error.raw_os_error(),
            Reply::Continue => response.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
            Reply::File(file, closes_on_exec) => {
                let newfd_flags = if closes_on_exec { libc::O_CLOEXEC as u32 } else { 0 };
                let gift = libc::seccomp_notif_addfd {
                    id: self.id,
                    flags: 0,
                    srcfd: file.as_raw_fd() as u32,
                    newfd: 0,
                    newfd_flags,
                };
                // SAFETY: this request reads one such structure.
                match check(unsafe {
                    libc::ioctl(
                        self.listener.as_raw_fd(),
                        libc::SECCOMP_IOCTL_NOTIF_ADDFD,
                        &raw const gift,
                    )
                }) {
                    Ok(descriptor) => response.val = descriptor.into(),
                    Err(error) => response.error = -error.raw_os_error().unwrap_or(libc::EMFILE),
                }
            }
        }
        // SAFETY: this request reads one such structure. It fails only if the caller no longer waits.
        unsafe {
            libc::ioctl(
                self.listener.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_SEND,
                &raw const response,
            )
        };
    }
}
