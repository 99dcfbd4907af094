//! The protobuf contracts of Reins, with gRPC clients and servers for all of them.
//!
//! This is the one crate of the workspace whose API is stable. Messages gain fields over time,
//! so build them with `..Default::default()`.

mod attachment;
mod caller;
mod resource;
mod run;
pub mod time;
mod trial;
pub mod webhook;
mod word;

pub use caller::role;
pub use word::word;

/// The tenant of the first key. Its audit log also has the calls that no tenant can be found for.
pub const DEFAULT_TENANT: &str = "default";

/// Whether the operator applied a resource of `tenant`. Reins 0.1.0 does not record that, so where
/// it is not `known`, the first tenant is taken to be the operator's own.
pub fn is_applied_by_operator(known: Option<bool>, tenant: &str) -> bool {
    known.unwrap_or(tenant == DEFAULT_TENANT)
}

/// The package `reins.v1`.
#[allow(clippy::all, unused_qualifications, reason = "generated code")]
pub mod v1 {
    tonic::include_proto!("reins.v1");
}

/// The encoded `FileDescriptorSet` of the package and its imports, with their options.
pub const FILE_DESCRIPTOR_SET: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The same with comments, which take several megabytes once they are decoded.
pub const COMMENTED_DESCRIPTOR_SET: &[u8] =
    include_bytes!(concat!(env!("OUT_DIR"), "/commented.bin"));
