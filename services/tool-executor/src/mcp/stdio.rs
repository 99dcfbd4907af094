//! A local server, which reads and writes one message on each line.

use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt, future, stream};
use reins_sandbox::{Pipes, Process};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use super::duplex::Duplex;
use super::message::{Failure, MAX_MESSAGE_BYTES};
use crate::output;

/// How long a server gets to exit once its input is closed, and again after SIGTERM.
const GRACE: Duration = Duration::from_secs(2);
/// How many lines of a dead server's standard error are quoted. They become a warning on every run
/// that could have used the server.
const QUOTED_LINES: usize = 12;

/// Once the result is dropped, one of `tasks` stops the process.
pub fn connect(
    mut process: Process,
    Pipes { stdin, stdout, stderr }: Pipes,
    tasks: &TaskTracker,
) -> Duplex {
    let (lines, unsent) = mpsc::unbounded_channel();
    let (report, last_words) = oneshot::channel();
    tasks.spawn(async move {
        let diagnostics = tokio::spawn(output::diagnostics(stderr));
        let exit = tokio::select! {
            exit = process.wait() => exit,
            () = write(stdin, unsent) => return process.stop(GRACE).await,
        };
        let diagnostics = diagnostics.await.unwrap_or_default();
        let lines: Vec<_> = diagnostics.lines().collect();
        let diagnostics = lines[lines.len().saturating_sub(QUOTED_LINES)..].join("\n");
        let exit = exit.map_or("ended".into(), |exit| exit.to_string());
        let _ = report.send(format!("the MCP server {exit}: {diagnostics}"));
    });

    let ending = async move {
        let words = timeout(GRACE, last_words).await.ok().and_then(Result::ok);
        Err(Failure::lost(words.unwrap_or("the MCP server closed its output".into())))
    };
    let incoming = stream::unfold(BufReader::new(stdout), async |mut stdout| {
        Some((read_line(&mut stdout).await?, stdout))
    });
    // A server that has gone is reported by the end of its output, which also says why.
    let deliver = move |line| {
        let _ = lines.send(line);
        future::ok(()).boxed()
    };
    Duplex::new(Arc::new(deliver), incoming.chain(ending.into_stream()))
}

/// Writes whole lines, even for a caller that has stopped waiting. It ends when the session does.
async fn write(mut stdin: ChildStdin, mut unsent: mpsc::UnboundedReceiver<String>) {
    while let Some(line) = unsent.recv().await {
        let line = line + "\n";
        let mut written = std::pin::pin!(stdin.write_all(line.as_bytes()));
        while timeout(GRACE, &mut written).await.is_err() {
            if unsent.is_closed() {
                return;
            }
        }
    }
}

async fn read_line(stdout: &mut BufReader<ChildStdout>) -> Option<Result<Vec<u8>, Failure>> {
    let mut line = Vec::new();
    match stdout.take(MAX_MESSAGE_BYTES as u64).read_until(b'\n', &mut line).await {
        Ok(0) | Err(_) => None,
        Ok(MAX_MESSAGE_BYTES) => Some(Err(Failure::too_large())),
        Ok(_) => Some(Ok(line)),
    }
}
