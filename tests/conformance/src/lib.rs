//! `reins conformance`: tests an implementation of an internal service against its contract.
//!
//! The checks know only the protos. They call the service as its peers would, with their
//! certificates, and write requests and expectations in the proto3 JSON mapping. Each works in a
//! tenant of its own, so they run side by side and disturb no other tenant.

mod answer;
mod check;
mod rig;
mod session;
mod suites;
mod wire;
mod witness;

use std::rc::Rc;

use futures::{Stream, StreamExt};
use reins_mesh::Service;

pub use self::check::{Check, Verdict};
use self::rig::Rig;
pub use self::rig::Target;
use self::session::Session;

const AT_ONCE: usize = 6;

/// The checks of a service's contract. The gateway has none.
pub fn checks(service: Service) -> Vec<Check> {
    suites::of(service).into_iter().flat_map(check::Group::checks).collect()
}

/// The services in which the checks of `service` set things up, and whose addresses they need.
pub fn peers_needed(service: Service) -> &'static [Service] {
    match service {
        Service::Runtime => &[Service::ToolRegistry],
        Service::Evaluator => &[Service::Runtime, Service::ToolRegistry],
        _ => &[],
    }
}

/// Runs `checks`, and yields their verdicts in order. It fails if the target cannot be reached.
pub async fn run(
    target: Target,
    checks: Vec<Check>,
) -> anyhow::Result<impl Stream<Item = (Check, Verdict)>> {
    let rig = Rc::new(Rig::prepare(target).await?);
    let judge = move |check: Check| {
        let session = Session::new(rig.clone());
        async move { (check, check.judge(session).await) }
    };
    Ok(futures::stream::iter(checks).map(judge).buffered(AT_ONCE))
}
