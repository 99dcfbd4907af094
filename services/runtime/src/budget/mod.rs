//! What may be spent on models: by a tree of runs, by a tenant, and by each of its users.

pub mod ledger;
pub mod tenant;
pub mod user;

pub use self::tenant::Spending;
pub use self::user::UserSpending;

/// Days since the Unix epoch.
fn today() -> i64 {
    reins_proto::time::now() / (24 * 3600 * 1000)
}
