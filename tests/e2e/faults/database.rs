//! A PostgreSQL server of the test's own, since it is going to be crashed.

use std::fs;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

pub struct Database {
    dir: TempDir,
    port: u16,
}

impl Database {
    pub fn start() -> Self {
        let dir = tempfile::tempdir().unwrap();
        if is_root() {
            succeed(Command::new("chown").arg("postgres").arg(dir.path()));
        }
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let this = Self { dir, port };
        succeed(this.program("initdb").args(["-U", "reins", "-A", "trust", "-E", "UTF8", "-N"]));
        this.control(&["start"]);
        this
    }

    pub fn url(&self) -> String {
        format!("postgres://reins@127.0.0.1:{}/postgres", self.port)
    }

    /// Stops the server without a checkpoint, so that it must recover from its log.
    pub fn crash_and_restart(&self) {
        self.control(&["restart", "-m", "immediate"]);
    }

    /// Copies the server as it is now, like a standby that is about to fall behind.
    pub fn copy_to_standby(&self) {
        succeed(self.client("pg_basebackup").args(["-D", "standby", "-c", "fast", "--no-sync"]));
    }

    /// Puts the standby in the server's place.
    pub fn fail_over(&self) {
        self.control(&["stop", "-m", "immediate"]);
        let data = self.dir.path().join("data");
        fs::remove_dir_all(&data).unwrap();
        fs::rename(self.dir.path().join("standby"), data).unwrap();
        self.control(&["start"]);
    }

    pub fn dump(&self) {
        succeed(self.client("pg_dump").args(["-Fc", "-n", "reins_*", "-f", "reins.dump"]));
    }

    pub fn restore(&self) {
        succeed(self.client("pg_restore").args(["--clean", "-1", "reins.dump"]));
    }

    fn client(&self, name: &str) -> Command {
        let mut command = self.as_postgres(name);
        command.args(["-d", &self.url()]);
        command
    }

    fn control(&self, action: &[&str]) {
        let options = format!("-h 127.0.0.1 -p {} -k ''", self.port);
        succeed(self.program("pg_ctl").args(action).args(["-w", "-l", "log", "-o", &options]));
    }

    fn program(&self, name: &str) -> Command {
        let mut command = self.as_postgres(name);
        command.args(["-D", "data"]);
        command
    }

    fn as_postgres(&self, name: &str) -> Command {
        // Debian keeps these off the path.
        let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let debian = versions.map(|version| version.path().join("bin").join(name));
        let program = debian.filter(|path| path.exists()).max().unwrap_or(PathBuf::from(name));

        // PostgreSQL refuses to run as root.
        let mut command = Command::new(if is_root() { "runuser" } else { "env" });
        if is_root() {
            command.args(["-u", "postgres", "--"]);
        }
        command.arg(program).current_dir(self.dir.path());
        command
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let _ = self.program("pg_ctl").args(["stop", "-m", "immediate"]).output();
    }
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

fn succeed(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {output:?}");
}
