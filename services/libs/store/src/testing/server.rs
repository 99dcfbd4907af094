//! A PostgreSQL server of a test's own, which it can crash, freeze and fail over.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

/// It has two ports, and the URL names both. The primary's folder is named for its port.
pub struct Server {
    dir: TempDir,
    primary: u16,
    spare: u16,
}

impl Server {
    pub fn start() -> Self {
        let dir = tempfile::tempdir().unwrap();
        if is_root() {
            succeed(Command::new("chown").arg("postgres").arg(dir.path()));
        }
        let sockets = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [primary, spare] = sockets.map(|socket| socket.local_addr().unwrap().port());
        let this = Self { dir, primary, spare };
        succeed(
            this.program("initdb", primary)
                .args(["-U", "reins", "-A", "trust", "-E", "UTF8", "-N"]),
        );
        this.control(primary, &["start"]);
        this
    }

    pub fn url(&self) -> String {
        format!("postgres://reins@127.0.0.1:{},127.0.0.1:{}/postgres", self.primary, self.spare)
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap()
    }

    /// Runs statements with `psql`, and returns what they print.
    pub fn run(&self, sql: &str) -> String {
        succeed(self.client("psql").args(["-Atc", sql])).trim().to_owned()
    }

    /// Lets in only clients with a certificate, and returns the URL's parameters for one. Both sides
    /// have one of version 1, as the recipe in PostgreSQL's manual makes.
    pub fn demand_certificates(&self) -> String {
        let script = "cd \"$1\" && openssl req -new -x509 -noenc -subj /CN=root -keyout root.key -out root.crt &&
            openssl req -new -noenc -subj /CN=reins -keyout server.key -out server.csr &&
            openssl x509 -req -in server.csr -CA root.crt -CAkey root.key -out server.crt &&
            echo 'hostssl all all 127.0.0.1/32 cert' > pg_hba.conf &&
            printf \"ssl = on\\nssl_ca_file = 'root.crt'\\n\" >> postgresql.conf";
        succeed(self.as_postgres("sh").args(["-c", script, "sh", &self.primary.to_string()]));
        self.control(self.primary, &["restart"]);
        let folder = self.dir.path().join(self.primary.to_string());
        format!("sslcert={0}/server.crt&sslkey={0}/server.key", folder.display())
    }

    /// Starts PgBouncer in front of the server, and returns it with its URL.
    pub fn pooler(&self, mode: &str) -> (tokio::process::Child, String) {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let (file, primary) = (self.dir.path().join(format!("{mode}.ini")), self.primary);
        let settings = format!(
            "[databases]\npostgres = host=127.0.0.1 port={primary} user=reins\n[pgbouncer]\nauth_type = any\n\
             listen_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =\npool_mode = {mode}\n",
            address.port()
        );
        fs::write(&file, settings).unwrap();
        let mut command = tokio::process::Command::new("pgbouncer");
        command.args(is_root().then_some("--user=postgres")).arg("--quiet").arg(file);
        let mut pooler = command.kill_on_drop(true).spawn().unwrap();
        while std::net::TcpStream::connect(address).is_err() {
            assert!(pooler.try_wait().unwrap().is_none(), "PgBouncer has exited");
            thread::sleep(Duration::from_millis(20));
        }
        (pooler, format!("postgres://reins@{address}/postgres"))
    }

    /// The processor time of the primary's processes so far, in ticks of 10 ms.
    pub fn cpu_ticks(&self) -> u64 {
        let ticks = |pid: Pid| {
            let stat =
                fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_pid())).unwrap_or_default();
            let times = stat.rsplit(')').next().unwrap().split_whitespace().skip(11).take(4);
            times.map(|time| time.parse::<u64>().unwrap()).sum::<u64>()
        };
        self.processes().into_iter().map(ticks).sum()
    }

    /// Stops the server without a checkpoint, so that it must recover from its log.
    pub fn crash_and_restart(&self) {
        self.control(self.primary, &["restart", "-m", "immediate"]);
    }

    /// Stops or continues each of the primary's processes. Their connections stay open.
    pub fn set_frozen(&self, is_frozen: bool) {
        for pid in self.processes() {
            let _ = kill_process(pid, if is_frozen { Signal::STOP } else { Signal::CONT });
        }
    }

    /// Copies the server as it is now, like a standby that is about to fall behind.
    pub fn copy_to_standby(&self) {
        self.copy(&[]);
    }

    /// Puts the copy in the server's place.
    pub fn fail_over(&mut self) {
        self.retire_primary();
        self.control(self.primary, &["start"]);
    }

    /// Starts a standby, and returns once every commit waits for it.
    pub fn start_synchronous_standby(&self) {
        self.copy(&["--write-recovery-conf"]);
        self.control(self.spare, &["start"]);
        self.run("ALTER SYSTEM SET synchronous_standby_names = '*'");
        self.run("SELECT pg_reload_conf()");
        while self.run("SELECT sync_state FROM pg_stat_replication") != "sync" {
            thread::sleep(Duration::from_millis(50));
        }
        // Commits from before that setting must have arrived too.
        self.run("BEGIN; CREATE TABLE caught_up (); DROP TABLE caught_up; COMMIT");
    }

    /// Crashes the primary, and promotes the standby.
    pub fn promote_standby(&mut self) {
        self.retire_primary();
        self.control(self.primary, &["promote"]);
    }

    pub fn dump(&self) {
        succeed(self.client("pg_dump").args(["-Fc", "-n", "reins_*", "-f", "reins.dump"]));
    }

    pub fn restore(&self) {
        succeed(self.client("pg_restore").args(["--clean", "-1", "reins.dump"]));
    }

    fn copy(&self, options: &[&str]) {
        let folder = self.spare.to_string();
        succeed(
            self.client("pg_basebackup")
                .args(["-D", &folder, "-c", "fast", "--no-sync"])
                .args(options),
        );
    }

    fn retire_primary(&mut self) {
        self.control(self.primary, &["stop", "-m", "immediate"]);
        fs::remove_dir_all(self.dir.path().join(self.primary.to_string())).unwrap();
        std::mem::swap(&mut self.primary, &mut self.spare);
    }

    fn processes(&self) -> Vec<Pid> {
        let lock = self.dir.path().join(format!("{}/postmaster.pid", self.primary));
        let lock = fs::read_to_string(lock).unwrap_or_default();
        let first = lock.lines().next().unwrap_or_default();
        let is_member = |id: &String| {
            let stat = fs::read_to_string(format!("/proc/{id}/stat")).unwrap_or_default();
            id == first || stat.rsplit(") ").next().unwrap().split(' ').nth(1) == Some(first)
        };
        let ids =
            fs::read_dir("/proc").unwrap().flatten().map(|it| it.file_name().display().to_string());
        ids.filter(is_member).filter_map(|id| Pid::from_raw(id.parse().ok()?)).collect()
    }

    fn client(&self, name: &str) -> Command {
        let mut command = self.as_postgres(name);
        command.args(["-d", &format!("postgres://reins@127.0.0.1:{}/postgres", self.primary)]);
        command
    }

    fn control(&self, port: u16, action: &[&str]) {
        let options = format!("-h 127.0.0.1 -p {port} -k '' -c max_connections=300");
        succeed(
            self.program("pg_ctl", port).args(action).args(["-w", "-l", "log", "-o", &options]),
        );
    }

    fn program(&self, name: &str, port: u16) -> Command {
        let mut command = self.as_postgres(name);
        command.args(["-D", &port.to_string()]);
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

impl Drop for Server {
    fn drop(&mut self) {
        self.set_frozen(false);
        for port in [self.primary, self.spare] {
            let _ = self.program("pg_ctl", port).args(["stop", "-m", "immediate"]).output();
        }
    }
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}
