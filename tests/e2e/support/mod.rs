//! A real mesh, its command line, and a fake for what lies outside it.

mod cli;
mod fake;
mod mesh;
mod postgres;
mod process;
mod replicas;
mod reply;
mod signing;
mod terminal;
mod wire;

use std::time::{Duration, Instant};

pub use cli::{Cli, Output, binary};
pub use fake::{Fake, Gate, MODEL_PATH, Received};
pub use mesh::{Mesh, MeshBuilder, SERVICES};
pub use postgres::Postgres;
pub use process::{Process, is_alive, signal};
pub use reins::client::Connection;
pub use replicas::{SecondRuntime, two_runtimes};
pub use reply::Reply;
pub use rustix::process::Signal;
pub use signing::{signature, store_signing_key};
pub use terminal::Terminal;
pub use wire::{Rpc, Wire, connect_reason, frame, http_client, unframe};

/// How long a test waits for anything. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Polls until `check` gives a value, and panics with `what` if it never does.
pub async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = check().await {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        tokio::time::sleep((start.elapsed() / 4).clamp(Duration::from_millis(10), PATIENCE / 200))
            .await;
    }
}

/// Awaits `future`, and panics with `what` if it takes longer than [`PATIENCE`].
pub async fn within<T>(what: &str, future: impl Future<Output = T>) -> T {
    let result = tokio::time::timeout(PATIENCE, future).await;
    result.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}
