//! What all runs on one replica share.

use std::sync::Arc;

use reins_catalog::Snapshot;
use reins_fair::FairSemaphore;
use reins_mesh::Channel;
use reins_proto::v1::Caller;
use tokio_util::sync::CancellationToken;

use crate::admission::Admission;
use crate::attachments::Attachments;
use crate::budget::{Spending, UserSpending};
use crate::crash_loop::CrashLoopLimiter;
use crate::definitions::{Catalog, Definition};
use crate::event_bus::EventBus;
use crate::inbox::Inboxes;
use crate::journal::Journal;
use crate::rate_limits::RateLimits;
use crate::releases::{self, Releases};
use crate::unreadable::UnreadableRuns;

pub struct Runtime {
    pub journal: Journal,
    pub catalog: Catalog,
    pub release_store: releases::Store,
    pub attachments: Attachments,
    /// Bounds the model calls that hold much content of attachments in memory.
    pub heavy_prompts: FairSemaphore,
    pub models: reins_models::Client,
    pub bus: EventBus,
    pub spending: Arc<Spending>,
    pub user_spending: UserSpending,
    pub rate_limits: Arc<RateLimits>,
    pub inboxes: Inboxes,
    pub admission: Arc<Admission>,
    pub crash_loops: CrashLoopLimiter,
    pub unreadable: UnreadableRuns,
    pub shutdown: CancellationToken,
    pub memory: Channel,
    pub registry: Channel,
}

impl Runtime {
    pub fn releases<'a>(
        &'a self,
        caller: &'a Caller,
        agent: &'a str,
        applied: &'a Arc<Snapshot<Definition>>,
    ) -> Releases<'a> {
        let (store, catalog, registry) = (&self.release_store, &self.catalog, &self.registry);
        Releases { store, catalog, registry, caller, agent, applied }
    }
}
