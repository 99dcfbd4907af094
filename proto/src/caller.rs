//! What a [`Caller`] may see and decide.

use crate::v1::{Caller, PendingCall, PendingKind};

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

    /// The values of a pending call's `approver_role` that let the caller decide it for any user.
    pub fn approver_roles(&self) -> impl Iterator<Item = &str> {
        // An approver decides the calls that name no role.
        self.roles.iter().map(String::as_str).chain(self.has_role(role::APPROVER).then_some(""))
    }

    /// Whether the caller may decide a pending call of `user`. A call that names an `approver_role`
    /// is closed to everyone without it, its own user included.
    pub fn may_decide(&self, user: &str, approver_role: &str) -> bool {
        self.approver_roles().any(|role| role == approver_role)
            || approver_role.is_empty() && self.user == user
    }

    /// Whether the caller may complete a wait of any kind.
    pub fn may_complete(&self, pending: &PendingCall) -> bool {
        match pending.kind().is_for_own_user() {
            true => self.user == pending.user,
            false if pending.other_approver && self.user == pending.user => false,
            false => self.may_decide(&pending.user, &pending.approver_role),
        }
    }

    /// Whether the credential is the application's and not an end user's, so that it may say what a
    /// user must not forge.
    pub fn is_application(&self) -> bool {
        !self.delegate.is_empty() || self.has_role(role::DELEGATE) || self.has_role(role::ADMIN)
    }

    /// Whether the caller may see what belongs to `user` of the caller's own tenant.
    pub fn may_see(&self, user: &str) -> bool {
        self.user == user || self.has_role(role::ADMIN)
    }
}

impl PendingKind {
    /// Whether only the run's own user completes such a wait, and no approver does.
    pub fn is_for_own_user(self) -> bool {
        matches!(self, Self::Result | Self::Answer | Self::Consent)
    }
}
