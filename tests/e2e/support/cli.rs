//! Runs the `reins` binary as a user would.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::process::{Command, Stdio};

use serde_json::Value;
use tokio::io::AsyncWriteExt;

use super::{Process, within};

/// The binary under test: `REINS_BIN`, or the one that Cargo built.
pub fn binary() -> PathBuf {
    env::var_os("REINS_BIN").map_or_else(|| env!("CARGO_BIN_EXE_reins").into(), PathBuf::from)
}

/// One invocation. Await it for its [`Output`], or [`spawn`](Self::spawn) it.
#[must_use]
pub struct Cli {
    command: Command,
    stdin: Vec<u8>,
}

impl Cli {
    pub fn new(home: &Path, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let mut command = Command::new(binary());
        // The developer's own settings and keys must not reach the product under test.
        for (name, _) in env::vars_os() {
            let text = name.to_string_lossy();
            if text.starts_with("REINS_") || text.starts_with("OTEL_") || text.ends_with("_API_KEY")
            {
                command.env_remove(&name);
            }
        }
        command.args(args).env("REINS_HOME", home);
        // Tests need no network, so no embedding model is downloaded.
        command.env("REINS_EMBEDDING_MODEL", "off");
        Self { command, stdin: Vec::new() }
    }

    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.command.arg(arg);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Uses this key in place of the admin's.
    pub fn key(self, key: &str) -> Self {
        self.env("REINS_API_KEY", key)
    }

    pub fn stdin(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.stdin = input.into();
        self
    }

    /// Adds `--json`, expects success, and returns the value.
    pub async fn json(self) -> Value {
        let output = self.arg("--json").await;
        assert_eq!(output.code, 0, "{output}");
        output.json()
    }

    /// Starts the command in the background.
    pub fn spawn(self) -> Process {
        Process::start(self.command, Stdio::null())
    }

    /// The command itself, for a test that wires its streams another way.
    pub fn into_command(self) -> Command {
        self.command
    }

    async fn output(self) -> Output {
        let what = format!("reins {:?}", self.command.get_args().collect::<Vec<_>>());
        let mut command = tokio::process::Command::from(self.command);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        // A command may exit without reading its input.
        let feed = async move { drop(stdin.write_all(&self.stdin).await) };
        let (_, output) =
            within(&what, async { tokio::join!(feed, child.wait_with_output()) }).await;
        let output = output.unwrap();
        Output {
            code: output.status.code().unwrap_or(-1),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

impl IntoFuture for Cli {
    type Output = Output;
    type IntoFuture = Pin<Box<dyn Future<Output = Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.output())
    }
}

/// What a command left behind.
#[derive(Debug)]
#[must_use]
pub struct Output {
    /// The exit code, or -1 after a signal.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Expects success, and returns standard output.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{self}");
        self.stdout
    }

    /// Expects this exit code, and `message` on standard error.
    #[track_caller]
    pub fn fails(&self, code: i32, message: &str) {
        assert!(self.code == code && self.stderr.contains(message), "{code}, {message:?}? {self}");
    }

    /// Standard output as one JSON value, whatever the exit code.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self}"))
    }
}

impl std::fmt::Display for Output {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "exit {}\n--- stdout\n{}--- stderr\n{}", self.code, self.stdout, self.stderr)
    }
}
