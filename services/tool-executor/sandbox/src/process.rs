//! A running program and its descendants.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process_group, setrlimit};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

use crate::folder::Folder;
use crate::kernel::{self, Guard};
use crate::totals::{Monitor, Watched};
use crate::{Limits, Program};

const OPEN_FILES: u64 = 1024;

/// A program's standard streams.
pub struct Pipes {
    pub stdin: ChildStdin,
    pub stdout: ChildStdout,
    pub stderr: ChildStderr,
}

/// How a program ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Exit {
    #[error("exited with status {0}")]
    Code(i32),
    #[error("was killed by signal {0}")]
    Signal(i32),
    #[error("was killed for writing a file larger than `sandbox.max_file_mib`")]
    FileTooLarge,
    #[error("was killed for having more processes than `sandbox.max_processes`")]
    TooManyProcesses,
    #[error(
        "was killed as the largest user of memory when the executor ran short (REINS_SANDBOX_MEMORY)"
    )]
    OutOfMemory,
    #[error(
        "was killed as the largest user of disk when the executor ran short (REINS_SANDBOX_DISK)"
    )]
    OutOfDisk,
}

/// A running program. Dropping it kills the program and all of its descendants.
pub struct Process {
    child: Child,
    /// Taken once the group is killed, after which its id may come to name another.
    group: Option<Pid>,
    limits: Limits,
    watched: Option<Arc<Watched>>,
    _guard: Option<Guard>,
    _folder: Folder,
}

impl Process {
    pub(crate) fn new(
        mut child: Child,
        program: &Program,
        folder: Folder,
        guard: Option<Guard>,
        monitor: &Monitor,
    ) -> io::Result<(Self, Pipes)> {
        let group = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        let streams = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let watched = group.map(|group| {
            let (tenant, folder) = (program.tenant.clone(), folder.path().to_owned());
            Arc::new(Watched {
                tenant,
                user: program.user.clone(),
                group,
                folder,
                killed_for: OnceLock::new(),
            })
        });
        watched.iter().for_each(|watched| monitor.watch(watched));
        let process =
            Self { child, group, limits: program.limits, watched, _guard: guard, _folder: folder };
        match streams {
            (Some(stdin), Some(stdout), Some(stderr)) => {
                Ok((process, Pipes { stdin, stdout, stderr }))
            }
            _ => Err(io::Error::other("the program's streams are not piped")),
        }
    }

    /// Waits for the program to end, then kills whatever it left running. The limit on processes
    /// is enforced while this is awaited.
    pub async fn wait(&mut self) -> io::Result<Exit> {
        let status = match self.group {
            None => Some(self.child.wait().await?),
            Some(group) => tokio::select! {
                status = self.child.wait() => Some(status?),
                () = kernel::outgrows(group, self.limits.processes) => None,
            },
        };
        self.kill();
        if let Some(exit) =
            self.watched.take().and_then(|watched| watched.killed_for.get().copied())
        {
            return Ok(exit);
        }
        Ok(match status.map(|status| (status.code(), status.signal().unwrap_or_default())) {
            None => Exit::TooManyProcesses,
            Some((Some(code), _)) => Exit::Code(code),
            Some((None, signal)) if signal == Signal::XFSZ.as_raw() => Exit::FileTooLarge,
            Some((None, signal)) => Exit::Signal(signal),
        })
    }

    /// Gives the program `grace` to end by itself, and as long again after SIGTERM.
    pub async fn stop(mut self, grace: Duration) {
        if timeout(grace, self.wait()).await.is_err() {
            if let Some(group) = self.group {
                let _ = kill_process_group(group, Signal::TERM);
            }
            let _ = timeout(grace, self.wait()).await;
        }
    }

    fn kill(&mut self) {
        if let Some(group) = self.group.take() {
            // It fails only if nobody is left.
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Has `command` start under `limits`.
#[allow(unsafe_code)]
pub(crate) fn limit(command: &mut Command, limits: Limits) {
    // A limit on address space would break runtimes that reserve much and use little, like Node.
    let wanted = [
        (Resource::Data, limits.memory_bytes),
        (Resource::Fsize, limits.file_bytes),
        (Resource::Nofile, OPEN_FILES),
        (Resource::Core, 0),
    ];
    let apply = move || {
        for (resource, most) in wanted {
            let most = Some(getrlimit(resource).maximum.map_or(most, |hard| hard.min(most)));
            let outcome = setrlimit(resource, Rlimit { current: most, maximum: most });
            // macOS refuses a data limit below what the process has already mapped.
            if cfg!(target_os = "linux") {
                outcome?;
            }
        }
        Ok(())
    };
    // SAFETY: the closure makes system calls only. It neither allocates nor locks.
    unsafe { command.pre_exec(apply) };
}
