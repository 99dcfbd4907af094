//! Confinement on Linux. All that needs memory is prepared before the fork, since the child of
//! a threaded process may do nothing but make system calls.

#![allow(unsafe_code)]

mod files;
mod process_count;
mod supervisor;
mod syscalls;
mod watchdog;

use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::Arc;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use seccompiler::BpfProgram;
use tokio::process::Command;

pub use self::process_count::{group_of, outgrows};
use self::supervisor::Supervisor;
use self::watchdog::Watchdog;
use crate::grants::Grant;

/// How many more tasks the user may have before forks fail outright. It slows a fork bomb until the
/// limit on processes ends it.
const TASK_HEADROOM: u64 = 4096;

/// What must last for as long as a confined program runs.
pub struct Guard {
    _watchdog: Watchdog,
    _supervisor: Supervisor,
}

/// A kernel that has Landlock and seccomp.
pub struct Kernel {
    offline: Arc<BpfProgram>,
    online: Arc<BpfProgram>,
}

impl Kernel {
    pub fn detect() -> Result<Self, String> {
        const ASK_VERSION: libc::c_uint = 1;
        // SAFETY: with this flag the call reads no memory and returns a number.
        let abi = unsafe {
            libc::syscall(libc::SYS_landlock_create_ruleset, 0_usize, 0_usize, ASK_VERSION)
        };
        let abi = check(abi).map_err(|error| {
            format!("Landlock, which needs Linux 5.13 or later, is missing or off: {error}")
        })?;
        Self::with_landlock(abi)
    }

    fn with_landlock(abi: libc::c_long) -> Result<Self, String> {
        let filter = |network| match syscalls::filter(abi, network) {
            Ok(program) => Ok(Arc::new(program)),
            Err(error) => Err(format!("no seccomp filter can be built for it: {error}")),
        };
        Ok(Self { offline: filter(false)?, online: filter(true)? })
    }

    /// Has `command` confine itself just before it runs. If any step fails, it does not run.
    pub fn confine(
        &self,
        command: &mut Command,
        folder: &Path,
        grants: &[Grant],
        network: bool,
    ) -> io::Result<Guard> {
        let ruleset = files::ruleset(grants)?;
        let filter = if network { self.online.clone() } else { self.offline.clone() };
        let watchdog = Watchdog::new()?;
        let ends = watchdog.ends();
        let (supervisor, enrolment) = Supervisor::start(folder, grants)?;
        let hard = getrlimit(Resource::Nproc).maximum.unwrap_or(u64::MAX);
        let tasks = process_count::load().map(|load| hard.min(load.tasks + TASK_HEADROOM));
        let enter = move || {
            watchdog::attach(ends)?;
            if tasks.is_some() {
                setrlimit(Resource::Nproc, Rlimit { current: tasks, maximum: tasks })?;
            }
            drop_privileges()?;
            // SAFETY: neither call takes a pointer.
            unsafe {
                let on_exec = libc::CLOSE_RANGE_CLOEXEC;
                check(libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, on_exec))?;
                check(libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0))?;
            }
            enrolment.enrol()?;
            seccompiler::apply_filter(&filter).map_err(|_| io::Error::last_os_error())
        };
        // SAFETY: the closure makes system calls only. It neither allocates nor locks.
        unsafe { command.pre_exec(enter) };
        Ok(Guard { _watchdog: watchdog, _supervisor: supervisor })
    }
}

/// Gives up every capability for good, so that a program started by root cannot lift its limits.
fn drop_privileges() -> io::Result<()> {
    const VERSION_3: u32 = 0x2008_0522;
    let (mut header, no_capabilities) = ([VERSION_3, 0], [0_u32; 6]);
    // SAFETY: the arrays have the layouts of a version 3 header and of its two data records.
    unsafe {
        check(libc::syscall(libc::SYS_capset, header.as_mut_ptr(), no_capabilities.as_ptr()))?;
        check(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_usize, 0_usize, 0_usize, 0_usize))?;
    }
    Ok(())
}

/// The outcome of a system call that returns -1 on failure.
fn check<T: From<i8> + PartialEq>(returned: T) -> io::Result<T> {
    if returned == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(returned) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Exit, Options, Program, Sandbox};

    /// Landlock scopes signals from its sixth version. This holds its own `sleep` to the filter
    /// of the first, which a newer Landlock would let it signal.
    #[tokio::test]
    async fn on_an_older_kernel_seccomp_refuses_signals_to_single_processes() {
        let scratch = tempfile::tempdir().unwrap();
        let options = Options { work_dir: scratch.path().join("work"), ..Default::default() };
        let script = "sleep 60 & kill -0 $! && exit 1; kill -0 0 && echo kept > file";
        let command = ["sh", "-c", script].map(String::from).into();
        let sandbox = Sandbox::with_kernel(options, Kernel::with_landlock(1));
        let (mut process, _pipes) =
            sandbox.spawn(&Program { command, ..Default::default() }).unwrap();
        assert_eq!(process.wait().await.unwrap(), Exit::Code(0));
    }
}
