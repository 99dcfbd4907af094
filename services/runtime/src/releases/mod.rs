//! Releases: which versions a run of an agent gets.
//!
//! A release is a pinned [`graph`] of versions. An agent's [`rollout`] says which users get which
//! release, and [`change`] alters that. [`choice`] picks the versions for one run.
//!
//! Every change takes a revision of the catalogue, which each new run reads anyway. So it reaches
//! all replicas with their next run, and costs a run neither a query nor a call.

mod change;
mod choice;
mod graph;
mod rollout;
mod store;

use std::sync::Arc;

use reins_catalog::Snapshot;
use reins_mesh::Channel;
use reins_proto::v1::{Caller, ResourceKind};

pub use self::choice::{Choice, Wish};
pub use self::store::{MIGRATIONS, Store, end_rollout};
use crate::definitions::{Catalog, Definition};

type Definitions = Arc<Snapshot<Definition>>;

/// One agent's releases, for one caller, as of one revision.
#[derive(Clone, Copy)]
pub struct Releases<'a> {
    pub store: &'a Store,
    pub catalog: &'a Catalog,
    pub registry: &'a Channel,
    pub caller: &'a Caller,
    pub agent: &'a str,
    /// What is applied.
    pub applied: &'a Definitions,
}

impl Releases<'_> {
    fn tenant(&self) -> &str {
        &self.caller.tenant
    }
}

/// An agent's version among some definitions, or zero if it is not among them.
fn version_in(all: &Definitions, agent: &str) -> i64 {
    all.get(ResourceKind::Agent, agent).map_or(0, |entry| entry.resource.version)
}
