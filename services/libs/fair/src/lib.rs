//! Fair shares of whatever tenants and their users have in common.
//!
//! All work belongs to a [`Flow`]: one user of one tenant. Two rules apply to it everywhere.
//!
//! - **Work that waits takes turns.** A [`FairQueue`] serves the tenants in rotation, and within
//!   a tenant its users. A long queue of one flow therefore delays another by one item.
//! - **Whoever holds much leaves room.** A flow may borrow most of an idle [`Capacity`], but never
//!   the last part, so a newcomer need not wait for slow work to end.
//!
//! A [`FairSemaphore`] applies both rules to slots of any kind, and [`scheduled`] to the processor.

mod capacity;
mod contention;
mod flow;
mod queue;
mod scheduler;
mod semaphore;

pub use capacity::{Capacity, Held};
pub use contention::Contention;
pub use flow::Flow;
pub use queue::FairQueue;
pub use scheduler::scheduled;
pub use semaphore::{FairSemaphore, Permit};
