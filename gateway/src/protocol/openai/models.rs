//! The agents, as the list of models.

use std::sync::Arc;

use axum::Json;
use axum::response::{IntoResponse, Response};
use reins_mesh::error;
use reins_proto::v1::{AgentSummary, ListAgentsRequest, ListAgentsResponse};
use serde_json::{Value, json};
use tonic::{Code, Status};

use super::client::Client;
use super::params::Params;

pub(super) async fn list(client: Arc<Client>, _: Params) -> Result<Response, Status> {
    let data = Vec::from_iter(agents(&client).await?.iter().map(to_json));
    Ok(Json(json!({"object": "list", "data": data})).into_response())
}

pub(super) async fn retrieve(client: Arc<Client>, _: Params) -> Result<Response, Status> {
    let agent = agents(&client).await?.into_iter().find(|agent| agent.name == client.id);
    let missing = || {
        error::status(
            Code::NotFound,
            "MODEL_NOT_FOUND",
            "there is no agent of that name; see /v1/models",
        )
    };
    Ok(Json(to_json(&agent.ok_or_else(missing)?)).into_response())
}

async fn agents(client: &Client) -> Result<Vec<AgentSummary>, Status> {
    let mut request = ListAgentsRequest {
        page_size: 1000,
        page_token: String::new(),
        on_behalf_of: client.on_behalf_of(),
    };
    let mut all = Vec::new();
    loop {
        let ListAgentsResponse { agents, next_page_token } = client.call(&request).await?;
        all.extend(agents);
        if next_page_token.is_empty() {
            return Ok(all);
        }
        request.page_token = next_page_token;
    }
}

fn to_json(agent: &AgentSummary) -> Value {
    let created = agent.create_time.map_or(0, |time| time.seconds);
    json!({"id": agent.name, "object": "model", "created": created, "owned_by": "reins", "description": agent.description})
}
