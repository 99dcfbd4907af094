//! Server reflection, for the public services only. It needs no credential: the schema is open.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use prost_reflect::FileDescriptor;
use prost_types::{FileDescriptorProto, FileDescriptorSet};
use tonic::service::Routes;
use tonic_reflection::server::Builder;
use tower::ServiceExt;

use crate::methods;

/// Built on first use, because it holds two more copies of the descriptors.
static SERVICES: LazyLock<Routes> = LazyLock::new(|| {
    let builder = || {
        Builder::configure()
            .register_file_descriptor_set(public_files())
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let valid = "the descriptors are valid";
    Routes::new(builder().build_v1().expect(valid))
        .add_service(builder().build_v1alpha().expect(valid))
});

pub(crate) fn routes() -> axum::Router {
    let service =
        tower::service_fn(|request: axum::extract::Request| SERVICES.clone().oneshot(request));
    axum::Router::new()
        .route_service("/grpc.reflection.v1.ServerReflection/{method}", service)
        .route_service("/grpc.reflection.v1alpha.ServerReflection/{method}", service)
}

/// The files of the public services with all that they import, less the internal services in those.
fn public_files() -> FileDescriptorSet {
    let mut files = BTreeMap::new();
    for service in methods::services()
        .filter_map(|name| reins_contract::COMMENTED_DESCRIPTORS.get_service_by_name(&name))
    {
        add(&service.parent_file(), &mut files);
    }
    FileDescriptorSet { file: files.into_values().collect() }
}

fn add(file: &FileDescriptor, files: &mut BTreeMap<String, FileDescriptorProto>) {
    if files.contains_key(file.name()) {
        return;
    }
    let mut proto = file.file_descriptor_proto().clone();
    if !file
        .services()
        .all(|service| methods::services().any(|public| public == service.full_name()))
    {
        proto.service.clear();
        proto.source_code_info = None;
    }
    files.insert(file.name().to_owned(), proto);
    file.dependencies().for_each(|import| add(&import, files));
}
