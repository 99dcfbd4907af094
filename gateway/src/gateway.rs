//! What the calls of one replica share.

use std::sync::Arc;
use std::time::Duration;

use reins_mesh::Node;
use reins_store::Db;
use tokio::sync::Notify;

use crate::audit;
use crate::backend::Backends;
use crate::definitions::Catalog;
use crate::erasure::Erasures;
use crate::identity::Identities;
use crate::limits::Limits;
use crate::policy::Policies;
use crate::webhooks::Webhooks;

pub(crate) struct Gateway {
    pub node: Node,
    pub db: Db,
    pub identities: Identities,
    pub limits: Limits,
    pub catalog: Catalog,
    pub policies: Arc<Policies>,
    pub audit: audit::Log,
    pub backends: Backends,
    pub erasures: Erasures,
    pub webhooks: Arc<Webhooks>,
    /// Tells the timer that this replica has changed when a schedule is due.
    pub schedule_changed: Notify,
    pub call_timeout: Duration,
}
