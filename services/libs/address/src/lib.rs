//! Requests to the URLs that tenants choose: those of tools, MCP servers, models and webhooks.
//!
//! [`AddressRules`] say where such a request may go, and [`Clients`] hands out HTTP clients that
//! go nowhere else.

mod clients;
mod ranges;
mod rules;

pub use clients::{Clients, root_cause};
pub use rules::{AddressRules, Consent, Forbidden, NetworkArgs};
