//! The kinds of [`Resource`].

use std::fmt;

use crate::v1::resource::Spec;
use crate::v1::{Resource, ResourceKind};

impl Resource {
    /// The kind that the spec has.
    pub fn kind(&self) -> ResourceKind {
        match self.spec {
            None => ResourceKind::Unspecified,
            Some(Spec::Model(_)) => ResourceKind::Model,
            Some(Spec::Tool(_)) => ResourceKind::Tool,
            Some(Spec::Agent(_)) => ResourceKind::Agent,
            Some(Spec::McpServer(_)) => ResourceKind::McpServer,
            Some(Spec::Policy(_)) => ResourceKind::Policy,
            Some(Spec::Budget(_)) => ResourceKind::Budget,
            Some(Spec::Monitor(_)) => ResourceKind::Monitor,
        }
    }
}

/// The kind as a resource file spells it, such as `McpServer`.
impl fmt::Display for ResourceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
