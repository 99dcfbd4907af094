//! What a [`Caller`] may see.

use crate::v1::Caller;

/// The roles that Reins itself gives a meaning to.
pub mod role {
    /// Runs the mesh: manages every tenant's keys, and may name files and variables as secrets.
    pub const OPERATOR: &str = "operator";
    /// Manages one tenant, and sees all of its users' runs.
    pub const ADMIN: &str = "admin";
    /// Runs agents, and sees their own runs and memories.
    pub const USER: &str = "user";
    /// Decides on any of the tenant's pending calls that names no role of its own.
    pub const APPROVER: &str = "approver";
    /// Reads the audit log.
    pub const AUDITOR: &str = "auditor";
    /// Acts on behalf of the tenant's end users.
    pub const DELEGATE: &str = "delegate";
}

impl Caller {
    /// Whether the caller holds `role`. No role implies another.
    pub fn has_role(&self, role: &str) -> bool {
        self.roles.iter().any(|held| held == role)
    }

    /// Whether the caller may see what belongs to `user` of the caller's own tenant.
    pub fn may_see(&self, user: &str) -> bool {
        self.user == user || self.has_role(role::ADMIN)
    }
}
