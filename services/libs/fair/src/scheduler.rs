//! Fair shares of the processor.
//!
//! Tokio polls tasks in the order in which they wake, so a flow with a thousand busy tasks puts a
//! thousand polls before each of another's. A scheduled task therefore needs a seat for each poll,
//! and there are only a few. The others wait in a fair queue, and not in Tokio's. No seat is held
//! while a task waits for anything else, so the processor never idles because of this.

use std::pin::pin;
use std::sync::LazyLock;
use std::task::Poll;

use futures::{pending, poll};

use crate::{FairSemaphore, Flow};

const SEATS_PER_THREAD: usize = 2;

static SEATS: LazyLock<FairSemaphore> = LazyLock::new(|| {
    FairSemaphore::new(SEATS_PER_THREAD * tokio::runtime::Handle::current().metrics().num_workers())
});

/// Runs `work` as `flow`, on the flow's share of the processor.
///
/// The result must be polled whenever it wakes, as a spawned task or a request's handler is.
/// Otherwise it could keep a seat that it has been granted.
pub fn scheduled<F: Future>(flow: Flow, work: F) -> impl Future<Output = F::Output> {
    // An async block would have room for the future twice.
    let work = Box::pin(flow.scope(work));
    async move {
        let mut work = pin!(work);
        // Scheduled work that waited for a second seat could wait for its own.
        if Flow::of_task().is_some() {
            return work.await;
        }
        loop {
            let seat = match SEATS.try_acquire(flow) {
                Some(seat) => {
                    // Other tasks that are awake now find the seat taken, and queue.
                    let_others_run().await;
                    seat
                }
                None => SEATS.acquire(flow).await,
            };
            if let Poll::Ready(output) = poll!(&mut work) {
                return output;
            }
            drop(seat);
            pending!();
        }
    }
}

/// Goes to the back of Tokio's queue. `yield_now` would also wait for its next look at the sockets.
async fn let_others_run() {
    std::future::poll_fn(|context| {
        context.waker().wake_by_ref();
        Poll::Ready(())
    })
    .await;
    pending!();
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;

    #[tokio::test]
    async fn a_thousand_busy_tasks_delay_another_tenant_by_a_few_polls() {
        let polls = Arc::new(AtomicUsize::new(0));
        for _ in 0..1000 {
            let polls = polls.clone();
            tokio::spawn(scheduled(Flow::new("busy", "li"), async move {
                loop {
                    polls.fetch_add(1, Relaxed);
                    let_others_run().await;
                }
            }));
        }
        let quiet = scheduled(Flow::new("quiet", "li"), async move {
            let before = polls.load(Relaxed);
            for _ in 0..10 {
                let_others_run().await;
            }
            polls.load(Relaxed) - before
        });
        let overtaken_by = tokio::spawn(quiet).await.unwrap();
        assert!((1..100).contains(&overtaken_by), "{overtaken_by}");
    }
}
