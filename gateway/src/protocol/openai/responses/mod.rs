//! The Responses API: creating, reading and cancelling.

mod body;
mod events;

use std::sync::Arc;

use axum::Json;
use axum::extract::Query;
use axum::response::{IntoResponse, Response};
use http::HeaderMap;
use reins_mesh::error::{self, invalid};
use reins_proto::v1::{CancelRunRequest, CancelRunResponse, EarlierMessage, Role};
use serde::Deserialize;
use serde_json::json;
use tonic::{Code, Status};

use self::events::Numbered;
use super::client::Client;
use super::content::Content;
use super::follower::Follower;
use super::ids::{PendingId, ResponseId};
use super::output::{Outcome, Output};
use super::params::Params;
use super::request::{Input, Request};
use super::sse;
use super::turn::{self, PREVIOUS_LABEL};

pub(super) async fn create(client: Arc<Client>, params: Params) -> Result<Response, Status> {
    let request = read(client.headers(), params)?;
    let (is_streamed, is_background, previous) =
        (request.is_streamed, request.is_background, request.previous.clone());
    let mut follower = turn::begin(client, request).await?;
    follower.output.spec.labels.extend(previous.map(|id| (PREVIOUS_LABEL.into(), id.to_string())));
    if is_streamed {
        Ok(sse::stream(follower, Numbered::after(None)))
    } else if is_background {
        snapshot(follower).await
    } else {
        Ok(Json(body::response(&follower.finish().await?)).into_response())
    }
}

pub(super) async fn retrieve(client: Arc<Client>, _: Params) -> Result<Response, Status> {
    #[derive(Deserialize)]
    struct Options {
        #[serde(default)]
        stream: bool,
        starting_after: Option<u64>,
    }

    let Query(Options { stream, starting_after }) = Query::try_from_uri(client.uri())
        .map_err(|error| Status::invalid_argument(error.body_text()))?;
    let follower = load(client).await?;
    if !stream {
        snapshot(follower).await
    } else if follower.output.id.is_background {
        Ok(sse::stream(follower, Numbered::after(starting_after)))
    } else {
        Err(invalid("stream", "needs a response that was created with `background: true`"))
    }
}

/// Cancels the response's run, which a response that has ended with a pause still has.
pub(super) async fn cancel(client: Arc<Client>, _: Params) -> Result<Response, Status> {
    let id = ResponseId::parse(&client.id).ok_or_else(no_such_response)?;
    let request = CancelRunRequest { run_id: id.run_id, on_behalf_of: client.on_behalf_of() };
    client.call::<CancelRunResponse>(&request).await.map_err(explain_absence)?;
    let mut output = load(client).await?.output;
    // The run may still be seeing a write to its end.
    output.outcome.get_or_insert(Outcome::Cancelled);
    Ok(Json(body::response(&output)).into_response())
}

async fn load(client: Arc<Client>) -> Result<Follower, Status> {
    let output =
        Output::new(ResponseId::parse(&client.id).ok_or_else(no_such_response)?, client.origin());
    Follower::new(client, output).catch_up().await.map_err(explain_absence)
}

async fn snapshot(mut follower: Follower) -> Result<Response, Status> {
    follower.claim().await?;
    Ok(Json(body::response(&follower.output)).into_response())
}

fn explain_absence(status: Status) -> Status {
    if status.code() == Code::NotFound { no_such_response() } else { status }
}

fn no_such_response() -> Status {
    let message = "this user has no such response; a backend names its end user in `x-reins-user`";
    error::status(Code::NotFound, "RESPONSE_NOT_FOUND", message)
}

pub(super) fn read(headers: &HeaderMap, mut params: Params) -> Result<Request, Status> {
    let mut request = Request::take(headers, &mut params)?;
    request.spec.instructions = params.take("instructions")?.unwrap_or_default();
    request.is_background = params.take("background")?.unwrap_or(false);
    if let Some(id) = params.take::<String>("previous_response_id")? {
        request.previous =
            Some(ResponseId::parse(&id).ok_or_else(|| turn::no_previous(no_such_response()))?);
    }
    request.spec.conversation_id = match params.text("conversation") {
        Some(id) => id,
        None => {
            params.object("conversation")?.map_or(Ok(String::new()), |mut it| it.require("id"))?
        }
    };
    if request.previous.is_some() && !request.spec.conversation_id.is_empty() {
        return Err(invalid("conversation", "cannot be set beside `previous_response_id`"));
    }
    if let Some(mut text) = params.object("text")? {
        request.set_format(text.object("format")?)?;
        text.allow_only("verbosity", &[json!("medium")])?;
        text.finish()?;
    }
    if let Some(mut reasoning) = params.object("reasoning")? {
        // The agent's `stream_reasoning` decides what is shown.
        reasoning.value("summary");
        reasoning.finish()?;
    }
    if let Some(text) = params.text("input") {
        request.input.push(Input::Message(EarlierMessage {
            role: Role::User.into(),
            text,
            ..Default::default()
        }));
    }
    for item in params.objects("input")? {
        add(&mut request, item)?;
    }
    params.allow_only("include", &[json!([]), json!(["reasoning.encrypted_content"])])?;
    params.allow_only("truncation", &[json!("auto"), json!("disabled")])?;
    params.value("stream_options");
    params.finish()?;
    Ok(request)
}

fn add(request: &mut Request, mut item: Params) -> Result<(), Status> {
    let role = item.take::<String>("role")?;
    let kind = item.take::<String>("type")?;
    match kind.as_deref().unwrap_or(if role.is_some() { "message" } else { "item_reference" }) {
        "message" => request.add_message(&role.ok_or_else(|| item.missing("role"))?, &mut item)?,
        "function_call" => request.add_call(item.require("call_id")?, &mut item)?,
        "function_call_output" => {
            request.add_result(item.require("call_id")?, Content::take(&mut item, "output")?)
        }
        "mcp_call" => {
            let id: String = item.require("id")?;
            let error = item.value("error").map(|error| {
                let text = error.as_str().or(error["content"].as_str());
                text.map_or_else(|| error.to_string(), str::to_owned)
            });
            let text = item.take("output")?.or(error).unwrap_or_default();
            request.add_call(id.clone(), &mut item)?;
            request.add_result(id, Content { text, attachments: Vec::new() });
        }
        "mcp_approval_response" => request.input.push(Input::Approval {
            id: item.require("approval_request_id")?,
            approve: item.require("approve")?,
            reason: item.take("reason")?.unwrap_or_default(),
        }),
        "item_reference" => {
            let id: String = item.require("id")?;
            if PendingId::parse(PendingId::APPROVAL, &id).is_none() {
                request.input.push(Input::Reference(id));
            }
        }
        // The run has its own record of these.
        "reasoning" | "mcp_approval_request" => {}
        _ => return Err(item.unsupported("type", "Reins knows no such item")),
    }
    Ok(())
}
