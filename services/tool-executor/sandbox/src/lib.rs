//! Runs a program that is not trusted, without needing any privilege.
//!
//! Landlock decides which files it reaches, seccomp takes away or supervises what Landlock leaves open, and
//! resource limits bound each process. The program and its descendants are one process group
//! that they cannot leave, so they all end together.

mod folder;
mod grants;
mod process;
mod totals;

#[cfg(target_os = "linux")]
#[path = "linux/mod.rs"]
mod kernel;
#[cfg(not(target_os = "linux"))]
#[path = "unsupported.rs"]
mod kernel;

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::process::Stdio;

use tokio::process::Command;

use crate::folder::Folders;
use crate::grants::Boundary;
use crate::kernel::Kernel;
pub use crate::process::{Exit, Pipes, Process};
use crate::totals::Monitor;
pub use crate::totals::Totals;

/// Where a program is looked for, unless its environment has a `PATH`.
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// What the operator decides for all programs.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Holds the programs' working folders.
    pub work_dir: PathBuf,
    /// Paths that no program may be granted, nor a folder above them.
    pub protected: Vec<PathBuf>,
    /// The folders under which any program may be granted paths.
    pub grantable: Vec<PathBuf>,
    /// Whether any program may be granted the network.
    pub network_grantable: bool,
    /// Where the kernel cannot confine programs, run them all the same.
    pub allow_unconfined: bool,
    pub totals: Totals,
}

/// A program, and what it may reach.
#[derive(Clone, Debug, Default)]
pub struct Program {
    /// The program's name or absolute path, and its arguments.
    pub command: Vec<String>,
    /// Added to `PATH`, `HOME`, `TMPDIR`, `LANG` and two settings for git. Nothing is inherited.
    pub env: HashMap<String, String>,
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub network: bool,
    /// Whether an operator vouches for these grants, which may then go beyond the grantable ones.
    pub applied_by_operator: bool,
    pub limits: Limits,
    /// Whose program it is, for when all together use too much.
    pub tenant: String,
    pub user: String,
}

/// What a program may consume.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Heap of each process.
    pub memory_bytes: u64,
    /// Size of each file written.
    pub file_bytes: u64,
    /// Processes at once.
    pub processes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { memory_bytes: 1 << 30, file_bytes: 256 << 20, processes: 64 }
    }
}

/// Why a program was not started.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("this machine cannot sandbox programs, because {0}")]
    Unavailable(String),
    #[error(
        "the program `{program}` is not in {path}; give its absolute path, or set PATH in `env`"
    )]
    NotFound { program: String, path: String },
    #[error("the sandbox cannot grant {}: {reason}", path.display())]
    Grant { path: PathBuf, reason: String },
    #[error(
        "the sandbox cannot grant the network, which includes private addresses; an operator must \
         apply this resource, or set REINS_SANDBOX_NETWORK=true on the executor"
    )]
    Network,
    #[error(
        "cannot run {}: {source}; check that it is executable, and that its interpreter exists \
         under /usr or `sandbox.read`", program.display()
    )]
    Exec { program: PathBuf, source: io::Error },
    /// The machine is short of something, so a later attempt may work.
    #[error("cannot set up the sandbox: {0}")]
    Setup(#[from] io::Error),
}

/// Starts confined programs.
pub struct Sandbox {
    kernel: Result<Kernel, String>,
    allow_unconfined: bool,
    boundary: Boundary,
    folders: Folders,
    monitor: Monitor,
}

impl Sandbox {
    /// Finds out what the kernel can enforce.
    pub fn new(options: Options) -> Self {
        Self::with_kernel(options, Kernel::detect())
    }

    fn with_kernel(options: Options, kernel: Result<Kernel, String>) -> Self {
        Self {
            kernel,
            allow_unconfined: options.allow_unconfined,
            boundary: Boundary::new(&options),
            monitor: Monitor::new(options.totals),
            folders: Folders::new(options.work_dir),
        }
    }

    /// Why programs cannot be confined here, if they cannot.
    pub fn unavailable(&self) -> Option<&str> {
        self.kernel.as_ref().err().map(String::as_str)
    }

    /// Starts `program` in a fresh folder. Dropping the [`Process`] ends it and its descendants.
    pub fn spawn(&self, program: &Program) -> Result<(Process, Pipes), Error> {
        let kernel = match &self.kernel {
            Ok(kernel) => Some(kernel),
            Err(_) if self.allow_unconfined => None,
            Err(reason) => return Err(Error::Unavailable(reason.clone())),
        };
        let path = program.env.get("PATH").map_or(DEFAULT_PATH, String::as_str);
        let executable = self.boundary.locate(program, path)?;
        let folder = self.folders.create()?;
        let grants = self.boundary.grants(program, &executable, folder.path())?;

        let mut command = Command::new(&executable);
        command.args(&program.command[1..]).current_dir(folder.path()).process_group(0);
        command.env_clear().env("PATH", path).env("LANG", "C.UTF-8");
        // Git gives up on a file of settings that it cannot read, and cannot tidy up in the background.
        command
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("GIT_CONFIG_PARAMETERS", "'maintenance.auto=false'");
        command.env("HOME", folder.path()).env("TMPDIR", folder.path()).envs(&program.env);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        process::limit(&mut command, program.limits);
        let guard = kernel
            .map(|kernel| kernel.confine(&mut command, folder.path(), &grants, program.network));
        let guard = guard.transpose()?;

        let child = command.spawn().map_err(|source| match source.kind() {
            io::ErrorKind::WouldBlock | io::ErrorKind::OutOfMemory => Error::Setup(source),
            _ => Error::Exec { program: executable, source },
        })?;
        Ok(Process::new(child, program, folder, guard, &self.monitor)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn without_kernel_support_programs_are_refused_unless_the_operator_opts_out() {
        let scratch = tempfile::tempdir().unwrap();
        let sandbox = |allow_unconfined| {
            let work_dir = scratch.path().join("work");
            let options = Options { work_dir, allow_unconfined, ..Default::default() };
            Sandbox::with_kernel(options, Err("it has no Landlock".into()))
        };
        let program = Program { command: vec!["true".into()], ..Default::default() };

        let refusal = sandbox(false).spawn(&program).err().unwrap();
        assert!(refusal.to_string().ends_with("because it has no Landlock"), "{refusal}");
        let (mut process, _pipes) = sandbox(true).spawn(&program).unwrap();
        assert_eq!(process.wait().await.unwrap(), Exit::Code(0));
    }
}
