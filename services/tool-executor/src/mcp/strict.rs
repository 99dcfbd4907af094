//! Ends a session on an error that answers no request.
//!
//! Servers built like the official examples report a forgotten session that way, and not with 404.
//! `rmcp` drops such an error, so every request would wait for its time-out.

use rmcp::RoleClient;
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::Transport;

pub struct Strict<T>(pub T);

impl<T: Transport<RoleClient>> Transport<RoleClient> for Strict<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        self.0.send(message)
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        match self.0.receive().await? {
            JsonRpcMessage::Error(error) if error.id.is_none() => None,
            message => Some(message),
        }
    }

    async fn close(&mut self) -> Result<(), T::Error> {
        self.0.close().await
    }
}
