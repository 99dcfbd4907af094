//! The gRPC services. Each takes its tenant and user from the `Caller`, and from nothing else.

mod context;
mod conversations;
mod erasure;
mod knowledge;
mod long_term;
mod runs;
#[cfg(test)]
mod tests;

use reins_mesh::MAX_MESSAGE;
use reins_proto::v1::Caller;
use reins_proto::v1::conversation_service_server::ConversationServiceServer;
use reins_proto::v1::erasure_service_server::ErasureServiceServer;
use reins_proto::v1::knowledge_service_server::KnowledgeServiceServer;
use reins_proto::v1::long_term_memory_service_server::LongTermMemoryServiceServer;
use reins_proto::v1::memory_service_server::MemoryServiceServer;
use tonic::service::Routes;
use tonic::{Request, Response, Status};

use crate::Service;

type Reply<T> = Result<Response<T>, Status>;

pub fn routes(service: Service) -> Routes {
    let long_term = LongTermMemoryServiceServer::new(service.clone());
    Routes::new(MemoryServiceServer::new(service.clone()).max_decoding_message_size(MAX_MESSAGE))
        .add_service(long_term.max_decoding_message_size(MAX_MESSAGE))
        .add_service(
            KnowledgeServiceServer::new(service.clone()).max_decoding_message_size(MAX_MESSAGE),
        )
        .add_service(ConversationServiceServer::new(service.clone()))
        .add_service(ErasureServiceServer::new(service))
}

fn open<T>(request: Request<T>) -> Result<(Caller, T), Status> {
    Ok((reins_mesh::caller(&request)?, request.into_inner()))
}
