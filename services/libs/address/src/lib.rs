//! Outgoing HTTP. Every request is made with an [`HttpClient`].
//!
//! Tenants choose the URLs of tools, MCP servers, models and webhooks. [`AddressRules`] say where
//! such a request may go, and [`Clients`] hands out HTTP clients that go nowhere else.

mod client;
mod guarded;
mod idempotency;
mod ranges;
mod retry_after;
mod rules;

pub use client::HttpClient;
pub use guarded::{Clients, root_cause};
pub use idempotency::idempotency_uuid;
pub use retry_after::retry_after;
pub use rules::{AddressRules, Consent, Forbidden, NetworkArgs, WebhookArgs, http_url};
