//! Versioned resources and encrypted secrets, for each tenant.
//!
//! A service supplies a [`Compiler`] for its kinds, passes [`MIGRATIONS`] to its database, and
//! serves the [`Catalog`] as `ResourceService` and `SecretService`. It reads resources from a
//! [`Snapshot`]: all of a tenant's, compiled, as of one revision. A run that remembers that one
//! number has pinned every version.
//!
//! A draft is a version that no revision holds. [`Catalog::pin`] gives any choice of versions, drafts
//! included, a revision number of its own.

mod cache;
mod catalog;
mod compiler;
mod drafts;
mod names;
mod pins;
mod placeholder;
mod plan;
mod resources;
mod rpc;
mod secrets;
mod snapshot;
mod tables;
mod values;

pub use catalog::Catalog;
pub use compiler::{Compiler, Report, Violation};
pub use names::nearest;
pub use placeholder::placeholders;
pub use resources::check_unused;
pub use secrets::{Revealed, SANDBOX, SecretConfig, Secrets, destination, is_private};
pub use snapshot::{Entry, Snapshot};
pub use tables::MIGRATIONS;
pub use values::{Values, references, sole_reference};
