//! The protobuf contract as a version of Reins knows it.

use std::sync::LazyLock;

use prost_reflect::DescriptorPool;

/// The package `reins.v1`, with its comments and options.
pub static DESCRIPTORS: LazyLock<DescriptorPool> = LazyLock::new(|| {
    DescriptorPool::decode(reins_proto::FILE_DESCRIPTOR_SET).expect("the descriptors are valid")
});
