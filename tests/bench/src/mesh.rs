//! A mesh in a temporary home, as a child of this process.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::{env, fs};

use anyhow::{Context as _, Result};
use reins::client::{Connection, Context};
use reins::home::Home;
use reins_proto::v1::run_service_client::RunServiceClient;
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

pub const HOME: &str = "home";

/// Its services end with the launcher, which ends when this is dropped.
pub struct Mesh {
    pub program: PathBuf,
    pub launcher: Child,
    pub gateway: Connection,
    pub home: Home,
    /// Holds the home, and any file that a benchmark needs.
    pub folder: TempDir,
}

impl Mesh {
    /// Starts a mesh with no resources. `settings` are added to its environment.
    pub async fn start(reins: &Path, settings: &[(&str, &str)]) -> Result<Self> {
        Self::start_in(&env::temp_dir(), reins, settings, None).await
    }

    /// Starts a mesh that keeps its data under `parent`.
    pub async fn start_in(
        parent: &Path,
        reins: &Path,
        settings: &[(&str, &str)],
        resources: Option<Value>,
    ) -> Result<Self> {
        Self::start_with(parent, reins, settings, &[], resources).await
    }

    /// As [`Self::start_in`], with more flags for the launcher.
    pub async fn start_with(
        parent: &Path,
        reins: &Path,
        settings: &[(&str, &str)],
        flags: &[String],
        resources: Option<Value>,
    ) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("bench-").tempdir_in(parent)?;
        let mut up = command(reins, &folder);
        up.args(["up", "--json", "--listen", "127.0.0.1:0"])
            .args(flags)
            .envs(settings.iter().copied());
        if let Some(resources) = resources {
            let file = folder.path().join("resources.json");
            fs::write(&file, resources.to_string())?;
            up.arg("-f").arg(file);
        }
        let launcher = up.stdout(Stdio::piped()).spawn();
        let mut launcher = launcher.context(format!("cannot run {}", reins.display()))?;
        let mut output = BufReader::new(launcher.stdout.as_mut().context("no output")?).lines();
        output.next_line().await?.context("the mesh did not start")?;

        let client = Context { home: Some(folder.path().join(HOME)), ..Context::default() };
        Ok(Self {
            program: reins.into(),
            launcher,
            gateway: client.connect().await?,
            home: client.home()?,
            folder,
        })
    }

    pub fn runs(&self) -> RunServiceClient<Connection> {
        RunServiceClient::new(self.gateway.clone())
    }
}

/// The binary, set to use the mesh in `folder`.
pub fn command(reins: &Path, folder: &TempDir) -> Command {
    let mut command = Command::new(reins);
    command.env("REINS_HOME", folder.path().join(HOME)).stdin(Stdio::null()).kill_on_drop(true);
    command
}
