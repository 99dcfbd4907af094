//! The threads that run a local model, shared fairly among tenants and users.

use std::sync::Arc;
use std::thread::available_parallelism;

use anyhow::Context;
use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder};
use reins_fair::{FairSemaphore, Flow};
use tokio::sync::oneshot;

const MOST: usize = 8;

/// The matrix kernels spread their work over the pool that they run in. For matrices this small
/// that wastes more than it gains, so each worker is a pool of one thread.
pub(super) struct Workers {
    pub count: usize,
    turns: FairSemaphore,
    idle: Arc<Mutex<Vec<Arc<ThreadPool>>>>,
}

impl Workers {
    pub fn new() -> Self {
        let count = available_parallelism().map_or(1, |cores| cores.get().min(MOST));
        Self { count, turns: FairSemaphore::new(count), idle: Arc::default() }
    }

    /// Does `work` in the current flow's turn, which lasts until it is done even if nobody waits.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let turn = self.turns.acquire(Flow::current()).await;
        let idle = self.idle.lock().pop();
        let worker = idle.map_or_else(start, Ok)?;
        let (idle, (sender, receiver)) = (self.idle.clone(), oneshot::channel());
        worker.clone().spawn(move || {
            let outcome = work();
            idle.lock().push(worker);
            drop(turn);
            let _ = sender.send(outcome);
        });
        receiver.await.context("the embedding model crashed")?
    }
}

fn start() -> anyhow::Result<Arc<ThreadPool>> {
    // Without a handler, a panic would end the process.
    let builder = ThreadPoolBuilder::new().num_threads(1).panic_handler(drop);
    Ok(Arc::new(builder.thread_name(|_| "embedder".into()).build()?))
}
