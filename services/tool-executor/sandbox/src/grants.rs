//! Which paths a program is given, and which it can never be given.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::{Error, Options, Program};

/// What programs need to start, resolve names and check certificates. All of `/etc` would
/// include other programs' credentials.
const SYSTEM: &[&str] = &[
    "/bin",
    "/dev/random",
    "/dev/urandom",
    "/dev/zero",
    "/etc/alternatives",
    "/etc/ca-certificates",
    "/etc/gai.conf",
    "/etc/group",
    "/etc/host.conf",
    "/etc/hosts",
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/etc/mime.types",
    "/etc/nsswitch.conf",
    "/etc/os-release",
    "/etc/passwd",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/etc/protocols",
    "/etc/python3.11",
    "/etc/python3.12",
    "/etc/python3.13",
    "/etc/python3.14",
    "/etc/resolv.conf",
    "/etc/services",
    "/etc/ssl/cert.pem",
    "/etc/ssl/certs",
    "/etc/ssl/openssl.cnf",
    "/etc/timezone",
    "/lib",
    "/lib64",
    "/proc/cpuinfo",
    "/proc/meminfo",
    "/proc/stat",
    "/sbin",
    "/sys/devices/system/cpu",
    "/usr",
];

/// For these, the script is as much the program as the executable is.
const INTERPRETERS: &[&str] = &["bash", "node", "perl", "php", "python", "ruby", "sh"];

/// These lead to other processes, or to the disk beneath the files.
const KERNEL: &[&str] = &["/dev", "/proc", "/sys"];

const NOT_GRANTABLE: &str = "an operator must apply this resource, or list a folder above the path \
                             in the executor's REINS_SANDBOX_GRANTABLE";

/// A path without symbolic links, and everything beneath it.
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub struct Grant {
    pub path: PathBuf,
    pub writable: bool,
}

/// The operator's limits on grants.
pub struct Boundary {
    protected: Vec<PathBuf>,
    grantable: Vec<PathBuf>,
    network_grantable: bool,
    executor: Option<PathBuf>,
}

impl Boundary {
    pub fn new(options: &Options) -> Self {
        let mut protected = options.protected.clone();
        protected.push(options.work_dir.clone());
        let executor = std::env::current_exe().ok();
        let (grantable, network_grantable) = (options.grantable.clone(), options.network_grantable);
        Self { protected, grantable, network_grantable, executor }
    }

    /// The program's executable, looked for in the folders of `path`.
    pub fn locate(&self, program: &Program, path: &str) -> Result<PathBuf, Error> {
        let name = program.command.first().map_or("", String::as_str);
        if Path::new(name).is_absolute() {
            self.check_consent(program, Path::new(name))?;
        }
        locate(name, path)
    }

    /// Refuses a path that takes an operator's consent. A missing path gets the same answer as one
    /// that exists, so that a tenant learns nothing about the executor's other files.
    fn check_consent(&self, program: &Program, asked: &Path) -> Result<(), Error> {
        let path = asked.canonicalize().unwrap_or_else(|_| asked.to_owned());
        let is_under = |roots: Vec<PathBuf>| roots.iter().any(|root| path.starts_with(root));
        if program.applied_by_operator || is_under(real(SYSTEM)) || is_under(real(&self.grantable))
        {
            return Ok(());
        }
        Err(Error::Grant { path: asked.to_owned(), reason: NOT_GRANTABLE.into() })
    }

    /// Everything that `program` may reach. Links are followed anew for each call, since
    /// rotating a key or a resolver's settings replaces them.
    pub fn grants(
        &self,
        program: &Program,
        executable: &Path,
        folder: &Path,
    ) -> Result<Vec<Grant>, Error> {
        if program.network && !program.applied_by_operator && !self.network_grantable {
            return Err(Error::Network);
        }
        let protected = real(&self.protected);
        let system = real(SYSTEM);
        if let Some(path) = protected.iter().find(|path| overlap(path, &system).is_some()) {
            return Err(Error::Unavailable(format!(
                "{} lies among the system's files, which every program may read; move it",
                path.display()
            )));
        }
        let kernel = real(KERNEL);
        let check = |asked: &Path, writable: bool| {
            self.check_consent(program, asked)?;
            let refuse = |reason: String| Error::Grant { path: asked.to_owned(), reason };
            let path = asked.canonicalize().map_err(|error| refuse(error.to_string()))?;
            if let Some(private) = overlap(&path, &protected).or(overlap(&path, &kernel)) {
                let private = private.display();
                Err(refuse(format!("it overlaps {private}, which is private; name another path")))
            } else if writable
                && overlap(&path, &system).or(overlap(&path, self.executor.as_slice())).is_some()
            {
                Err(refuse("the system's programs and the executor's are read-only".into()))
            } else {
                Ok(Grant { path, writable })
            }
        };
        let readable = program.read.iter().map(PathBuf::as_path).chain([executable]);
        let readable = readable.chain(script(&program.command));
        let asked = readable.map(|path| check(path, false));
        let asked = asked.chain(program.write.iter().map(|path| check(path, true)));
        let mut grants = asked.collect::<Result<Vec<_>, _>>()?;
        grants.extend(system.into_iter().map(|path| Grant { path, writable: false }));
        let own = [folder, Path::new("/dev/null")];
        grants.extend(own.map(|path| Grant { path: path.to_owned(), writable: true }));
        Ok(grants)
    }
}

/// The file that an interpreter is given as its first argument.
fn script(command: &[String]) -> Option<&Path> {
    let [program, script, ..] = command else { return None };
    let name =
        program.rsplit('/').next()?.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    let script = Path::new(script);
    (INTERPRETERS.contains(&name) && script.is_absolute() && script.is_file()).then_some(script)
}

/// Finds a program as a shell would, though never relative to the executor's own folder.
fn locate(program: &str, path: &str) -> Result<PathBuf, Error> {
    if Path::new(program).is_absolute() {
        let exists = Path::new(program).metadata();
        let missing = |source| Error::Exec { program: program.into(), source };
        return exists.map(|_| program.into()).map_err(missing);
    }
    let runnable = |file: &PathBuf| {
        file.metadata().is_ok_and(|data| data.is_file() && data.permissions().mode() & 0o111 != 0)
    };
    let folders = std::env::split_paths(path).filter(|folder| folder.is_absolute());
    let found = folders.map(|folder| folder.join(program)).find(runnable);
    found.ok_or_else(|| Error::NotFound { program: program.into(), path: path.into() })
}

/// Those of `paths` that exist, without their links.
fn real(paths: &[impl AsRef<Path>]) -> Vec<PathBuf> {
    paths.iter().filter_map(|path| path.as_ref().canonicalize().ok()).collect()
}

/// The first of `others` that is above or beneath `path`.
fn overlap<'a>(path: &Path, others: &'a [PathBuf]) -> Option<&'a PathBuf> {
    others.iter().find(|other| other.starts_with(path) || path.starts_with(other))
}
