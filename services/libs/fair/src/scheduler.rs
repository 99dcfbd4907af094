//! Fair shares of the processor.
//!
//! Tokio polls tasks in the order in which they wake, and connections carry frames in the order in
//! which they are written. So a flow with a thousand requests under way puts them all before each
//! of another's, at every hop. The cure is to finish work before starting more. A few pieces of
//! work start each time that Tokio has caught up, and the rest wait in a fair queue. Nothing is held
//! while work waits for something else, so one flow alone can use all of the processor. Letting Tokio
//! catch up costs a system call, so a user who is alone does that only after a burst of starts.
//!
//! The kernel knows nothing of flows. A busy service would keep its core for a whole time slice, and
//! another user's call would wait that long at each hop to a service that shares the core. So while
//! users compete, the thread leaves its core for a moment before each piece of a flow that has a
//! queue. That costs such a flow some of its speed.

use std::sync::LazyLock;
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;

use crate::{Contention, FairSemaphore, Flow};

const STARTS_PER_THREAD: usize = 2;
/// The longest burst, and so the most work that a second user's first call finds before it.
const MAX_BURST: usize = 32;
/// The thread sleeps, since the kernel may hand a core that is merely yielded straight back.
const PAUSE: Duration = Duration::from_micros(20);

static STARTS: LazyLock<FairSemaphore> = LazyLock::new(|| {
    FairSemaphore::new(
        STARTS_PER_THREAD * tokio::runtime::Handle::current().metrics().num_workers(),
    )
});

static LOAD: LazyLock<Mutex<Load>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct Load {
    contention: Contention,
    /// The starts without a turn since Tokio last caught up.
    burst: usize,
}

impl Load {
    fn may_start_at_once(&mut self, flow: Flow, turns_in_use: usize) -> bool {
        self.contention.note(flow);
        let may = self.burst < MAX_BURST && turns_in_use == 0 && !self.contention.is_recent();
        self.burst += usize::from(may);
        may
    }
}

/// Runs `work` as `flow`, once it is the flow's turn to start something.
///
/// The result must be polled whenever it wakes, as a spawned task or a request's handler is.
/// Otherwise it could keep a turn that it has been granted.
pub fn scheduled<F: Future>(flow: Flow, work: F) -> impl Future<Output = F::Output> {
    let turn = async move {
        if LOAD.lock().may_start_at_once(flow, STARTS.in_use()) {
            return;
        }
        let _turn = STARTS.acquire(flow).await;
        if should_make_way(flow) {
            std::thread::sleep(PAUSE);
        }
        // This returns after the tasks that are ready have run, and the sockets have been looked at.
        tokio::task::yield_now().await;
        LOAD.lock().burst = 0;
    };
    turn.then(move |()| flow.scope(work))
}

fn should_make_way(flow: Flow) -> bool {
    let contention = &mut LOAD.lock().contention;
    contention.note(flow);
    contention.is_recent() && STARTS.has_waiters_of(flow)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;

    #[test]
    fn only_a_user_who_is_alone_starts_a_burst_and_it_never_passes_the_queue() {
        let (li, wu) = (Flow::new("a", "li"), Flow::new("a", "wu"));
        let mut load = Load::default();
        assert!(!load.may_start_at_once(li, 1));
        assert_eq!((0..1000).filter(|_| load.may_start_at_once(li, 0)).count(), MAX_BURST);

        let mut load = Load::default();
        assert!(load.may_start_at_once(li, 0));
        assert!(!load.may_start_at_once(wu, 0) && !load.may_start_at_once(li, 0));
    }

    #[tokio::test]
    async fn a_thousand_waiting_requests_delay_another_tenants_by_a_few() {
        let started = Arc::new(AtomicUsize::new(0));
        let spawn = |tenant| {
            let started = started.clone();
            tokio::spawn(scheduled(Flow::new(tenant, "li"), async move {
                started.fetch_add(1, Relaxed)
            }))
        };
        let _flood = Vec::from_iter((0..1000).map(|_| spawn("busy")));
        let overtaken_by = spawn("quiet").await.unwrap();
        assert!((1..100).contains(&overtaken_by), "{overtaken_by}");
    }
}
