//! What the calls of one replica share.

use std::time::Duration;

use reins_mesh::Node;
use reins_store::Db;

use crate::audit;
use crate::backend::Backends;
use crate::erasure::Erasures;
use crate::identity::Identities;
use crate::limits::Limits;
use crate::policy::Policies;

pub(crate) struct Gateway {
    pub node: Node,
    pub db: Db,
    pub identities: Identities,
    pub limits: Limits,
    pub policies: Policies,
    pub audit: audit::Log,
    pub backends: Backends,
    pub erasures: Erasures,
    pub call_timeout: Duration,
}
