//! The protobuf contract, as this version and the first release know it.
//!
//! Protobuf skips what it does not know, so an older replica would act on part of a message as if
//! that were all of it. The gate between versions uses this crate to tell when that would happen.
//! A field numbered [`FIRST_ADVISORY`] or higher is exempt: its author has declared it safe to skip.

mod contract;
pub mod stored;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use prost_reflect::DescriptorPool;

pub use crate::contract::{Contract, FIRST_ADVISORY, Unknown};

/// The package `reins.v1`, with its options.
pub static DESCRIPTORS: LazyLock<DescriptorPool> = LazyLock::new(|| {
    DescriptorPool::decode(reins_proto::FILE_DESCRIPTOR_SET).expect("the descriptors are valid")
});

/// The same with its comments, for whatever shows them to a person.
pub static COMMENTED_DESCRIPTORS: LazyLock<DescriptorPool> = LazyLock::new(|| {
    DescriptorPool::decode(reins_proto::COMMENTED_DESCRIPTOR_SET)
        .expect("the descriptors are valid")
});

/// What this version can read.
pub static CURRENT: LazyLock<Contract> =
    LazyLock::new(|| Contract::new(reins_proto::FILE_DESCRIPTOR_SET));

/// What Reins 0.1.0 can read. It has no gate of its own, so later versions keep the rest from it.
pub static FIRST_RELEASE: LazyLock<Contract> =
    LazyLock::new(|| Contract::new(include_bytes!("../../../../tests/releases/0.1.0/api.binpb")));
