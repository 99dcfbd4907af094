//! Messages between the replicas of a service, through `NOTIFY`. They are never stored, and some
//! are lost when a connection is.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::Stream;
use prost::Message;
use tokio::sync::broadcast::error::RecvError;
use tokio_postgres::types::Type;

use super::server::Server;
use crate::{Error, Result};

#[derive(Clone)]
pub struct Broadcast(pub(super) Arc<Server>);

impl Broadcast {
    /// The largest message. PostgreSQL takes under 8,000 bytes of text.
    pub const MAX_BYTES: usize = 5900;

    /// Sends messages, in order, to every replica, this one included.
    pub async fn send(&self, messages: &[impl Message]) -> Result<()> {
        let watcher = self.0.watcher.lock().clone();
        let watcher =
            watcher.ok_or_else(|| Error::Unavailable("it is not connected yet".into()))?;
        let payloads: Vec<_> =
            messages.iter().map(|it| BASE64_STANDARD.encode(it.encode_to_vec())).collect();
        let sql = "SELECT pg_notify($1, payload) FROM unnest($2) AS payload";
        let values = [(&self.0.schema as _, Type::TEXT), (&payloads as _, Type::TEXT_ARRAY)];
        watcher.client.query_typed(sql, &values).await?;
        Ok(())
    }

    pub fn receive<M: Message + Default>(&self) -> impl Stream<Item = M> + use<M> {
        futures::stream::unfold(self.0.notifications.subscribe(), async |mut payloads| {
            loop {
                let decoded = match payloads.recv().await {
                    Ok(payload) => BASE64_STANDARD.decode(payload).ok(),
                    Err(RecvError::Lagged(_)) => None,
                    Err(RecvError::Closed) => return None,
                };
                if let Some(message) = decoded.and_then(|bytes| M::decode(&*bytes).ok()) {
                    return Some((message, payloads));
                }
            }
        })
    }
}
