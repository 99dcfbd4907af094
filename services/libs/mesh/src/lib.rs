//! What makes a process a member of the mesh: an identity, mutual TLS that reloads, channels that
//! balance, and a server that admits only the callers of the [access table](access).
//!
//! A service gets a [`Node`], opens its database and channels through it, and ends by calling
//! [`Node::serve`].

pub mod access;
mod caller;
mod channel;
mod coalesce;
mod codec;
mod endpoint;
pub mod error;
pub mod export;
mod monitoring;
mod node;
pub mod page;
pub mod pki;
mod readiness;
pub mod retry;
mod rpc_telemetry;
mod server;
mod service;
pub mod tls;
mod versions;

pub use caller::{CALLER_METADATA, caller, flow, peer, request};
pub use channel::{Channel, grpc_timeout, never_sent};
pub use codec::Encoded;
pub use monitoring::MetricsArgs;
pub use node::{Listen, Node, NodeArgs, Serving};
pub use rpc_telemetry::{Served, is_grpc};
pub use server::RemoteAddr;
pub use service::Service;
pub use versions::{VERSION_HEADER, too_old};

/// The largest message between services. Pass it to `max_decoding_message_size` where a message
/// can outgrow tonic's 4 MiB.
pub const MAX_MESSAGE: usize = 64 << 20;
