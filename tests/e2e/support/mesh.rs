//! A mesh of real processes under `reins up`, in a temporary home.

use std::ffi::OsStr;
use std::fs;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Command;

use reins::client::{Connection, Context};
use reins::home::Home;
use reins::launcher::Record;
use reins_proto::v1::run_service_client::RunServiceClient;
use reins_proto::v1::{ExecuteRunRequest, GetRunRequest, Run, RunSpec, RunState};
use serde_json::Value;
use tempfile::TempDir;

use super::{Cli, Postgres, Process, Signal, eventually, signal, within};

pub const SERVICES: [&str; 6] =
    ["gateway", "runtime", "tool-registry", "tool-executor", "memory", "evaluator"];

/// How to start a [`Mesh`].
#[derive(Default)]
pub struct MeshBuilder {
    args: Vec<String>,
    env: Vec<(String, String)>,
    postgres: bool,
    disk: Option<PathBuf>,
    data: Option<PathBuf>,
}

impl MeshBuilder {
    /// More arguments for `reins up`.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// A variable that every service sees. Each flag of a service has one.
    pub fn env(mut self, name: &str, value: impl Into<String>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Stores in a new PostgreSQL database. The test must be `#[ignore = "needs PostgreSQL"]`.
    pub fn postgres(mut self) -> Self {
        self.postgres = true;
        self
    }

    /// Puts the home under this folder.
    pub fn on_disk(mut self, folder: &Path) -> Self {
        self.disk = Some(folder.into());
        self
    }

    /// Starts on a copy of this home.
    pub fn with_data(mut self, home: &Path) -> Self {
        self.data = Some(home.into());
        self
    }

    pub async fn start(mut self) -> Mesh {
        let dir = tempfile::tempdir_in(self.disk.take().unwrap_or(std::env::temp_dir())).unwrap();
        let home = Home::new(dir.path().join("home"));
        if let Some(data) = &self.data {
            assert!(
                Command::new("cp").arg("-R").arg(data).arg(home.root()).status().unwrap().success()
            );
        }
        let database = if self.postgres { Some(Postgres::create().await) } else { None };
        if let Some(database) = &database {
            self = self.args(["--database".into(), database.url()]);
        }
        let launcher = self.launch(&home).await;
        Mesh { launcher, database, settings: self, home, dir }
    }

    fn cli(&self, home: &Home, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Cli {
        let with = |cli: Cli, (name, value): &(String, String)| cli.env(name, value);
        self.env.iter().fold(Cli::new(home.root(), args), with)
    }

    async fn launch(&self, home: &Home) -> Process {
        let up = self.cli(home, ["up", "--listen", "127.0.0.1:0"]);
        let mut launcher = self.args.iter().fold(up, Cli::arg).spawn();
        launcher.printed("Reins is ready").await;
        launcher
    }
}

/// A running mesh. It is killed on drop, and its log is shown if the test is failing.
pub struct Mesh {
    /// The `reins up` process. Its standard error holds every service's log.
    pub launcher: Process,
    pub database: Option<Postgres>,
    pub home: Home,
    settings: MeshBuilder,
    dir: TempDir,
}

impl Mesh {
    /// A mesh on SQLite with default settings.
    pub async fn start() -> Self {
        Self::builder().start().await
    }

    pub fn builder() -> MeshBuilder {
        MeshBuilder::default()
    }

    /// A `reins` command against this mesh, with the admin key.
    pub fn cli(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Cli {
        Cli::new(self.home.root(), args)
    }

    /// Applies resources, which must be valid.
    pub async fn apply(&self, yaml: &str) {
        self.cli(["apply", "-f", "-"]).stdin(yaml).await.ok();
    }

    /// A scratch folder that lasts as long as the mesh.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Writes a file in the scratch folder, and returns its path.
    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.dir().join(name);
        fs::write(&path, content).unwrap();
        path.display().to_string()
    }

    /// Where the gateway serves its HTTP routes without TLS.
    pub fn http_url(&self) -> String {
        fs::read_to_string(self.home.http_address()).unwrap().trim().to_owned()
    }

    pub fn admin_key(&self) -> String {
        fs::read_to_string(self.home.admin_key()).unwrap().trim().to_owned()
    }

    /// Makes an API key with the admin key.
    pub async fn create_key(&self, tenant: &str, user: &str, roles: &[&str]) -> String {
        let args = ["keys", "create", "--tenant", tenant, "--user", user, "--role"];
        let created: Value = self.cli(args).arg(roles.join(",")).json().await;
        created["secret"].as_str().unwrap().to_owned()
    }

    /// A channel to the gateway with the admin key, for any generated client.
    pub async fn connect(&self) -> Connection {
        self.connect_as(&self.admin_key()).await
    }

    pub async fn connect_as(&self, key: &str) -> Connection {
        let (home, api_key) = (Some(self.home.root().into()), Some(key.into()));
        Context { home, api_key, ..Default::default() }.connect().await.unwrap()
    }

    pub async fn runs(&self) -> RunServiceClient<Connection> {
        RunServiceClient::new(self.connect().await)
    }

    /// Runs an agent as the admin, until it ends or waits for a person.
    pub async fn run(&self, agent: &str, input: &str) -> Run {
        let spec = RunSpec { agent: agent.into(), input: input.into(), ..Default::default() };
        let request = ExecuteRunRequest { spec: Some(spec), ..Default::default() };
        let response = within("the run", self.runs().await.execute_run(request)).await;
        response.unwrap().into_inner().run.unwrap()
    }

    /// Waits until a run is in `state`, through any restarts of the services.
    pub async fn run_reaches(&self, id: &str, state: RunState) -> Run {
        let mut runs = self.runs().await;
        eventually(&format!("run {id} to be {state:?}"), async || {
            let request = GetRunRequest { run_id: id.into(), ..Default::default() };
            let run = runs.get_run(request).await.ok()?.into_inner().run?;
            assert!(run.state() == state || !run.state().is_final(), "not {state:?}: {run:#?}");
            (run.state() == state).then_some(run)
        })
        .await
    }

    /// Everything that the services have logged.
    pub fn logs(&self) -> String {
        self.launcher.stderr()
    }

    pub fn service(&self, name: &str) -> Record {
        Record::read_all(&self.home).into_iter().find(|service| service.name == name).unwrap()
    }

    /// Asks a service at the address that it has published for Prometheus.
    pub async fn scrape(&self, service: &str, path: &str) -> String {
        let file = fs::read(self.home.metrics().join(format!("{service}.json"))).unwrap();
        let groups: Value = serde_json::from_slice(&file).unwrap();
        let url = format!("http://{}{path}", groups[0]["targets"][0].as_str().unwrap());
        reins_mesh::tls::install_provider();
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        client.get(url).send().await.unwrap().text().await.unwrap()
    }

    /// The folder with a service's certificate, key and CA.
    pub fn certs(&self, name: &str) -> PathBuf {
        self.home.certs().join(name)
    }

    /// Signals a service, and waits until the launcher has replaced it and the mesh is ready.
    pub async fn crash(&self, name: &str, with: Signal) {
        let old = self.service(name).pid;
        signal(old, with);
        eventually("a restart", async || (self.service(name).pid != old).then_some(())).await;
        self.ready().await;
    }

    /// Waits until `reins status` finds every service ready.
    pub async fn ready(&self) {
        eventually("readiness", async || (self.cli(["status"]).await.code == 0).then_some(()))
            .await;
    }

    /// Stops the mesh in good order, keeping its home.
    pub async fn stop(&mut self) {
        self.launcher.signal(Signal::TERM);
        self.launcher.exit().await.ok();
    }

    /// Changes a variable of the services, from the next [`restart`](Self::restart) on.
    pub fn set_env(&mut self, name: &str, value: impl Into<String>) {
        self.settings.env.push((name.into(), value.into()));
    }

    /// Starts the mesh again on the same home, on new ports, stopping it first if it runs.
    pub async fn restart(&mut self) {
        if !self.launcher.has_exited() {
            self.stop().await;
        }
        self.launcher = self.settings.launch(&self.home).await;
    }

    /// Starts one more process of a service with `reins serve`, set up as the launcher's own is,
    /// but for `env`. For it to get calls, bind `listener` first, and start the mesh with
    /// `--replica SERVICE=ADDR`.
    pub fn replica(&self, name: &str, listener: &TcpListener, env: &[(&str, &str)]) -> Process {
        let serve = self.settings.cli(&self.home, ["serve", name, "--listen", "inherit"]);
        let mut command = serve.into_command();
        command.envs(self.service(name).env).env_remove("REINS_METRICS_TARGET_FILE");
        if let Some(database) = &self.database {
            command.env("REINS_DATABASE", database.url());
        }
        command.envs(env.iter().copied());
        Process::start(command, OwnedFd::from(listener.try_clone().unwrap()).into())
    }
}
