//! The kinds of [`Resource`].

use std::fmt;

use crate::v1::resource::Spec;
use crate::v1::{Release, Resource, ResourceKind};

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
            Some(Spec::Schedule(_)) => ResourceKind::Schedule,
            Some(Spec::Trigger(_)) => ResourceKind::Trigger,
            Some(Spec::Webhook(_)) => ResourceKind::Webhook,
        }
    }
}

impl ResourceKind {
    /// Whether it has drafts and is part of releases. The other kinds are always live.
    pub fn can_be_pinned(self) -> bool {
        matches!(self, Self::Agent | Self::Model | Self::Tool | Self::McpServer)
    }
}

impl Release {
    /// The version of a resource that it pins, if it pins any.
    pub fn version_of(&self, kind: ResourceKind, name: &str) -> Option<i64> {
        self.versions.iter().find(|it| it.kind() == kind && it.name == name).map(|it| it.version)
    }
}

/// The kind as a resource file spells it, such as `McpServer`.
impl fmt::Display for ResourceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
