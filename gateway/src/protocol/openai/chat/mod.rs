//! Chat Completions. The client keeps the history, and sends all of it with each request.

mod body;

use std::sync::Arc;

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::HeaderMap;
use serde_json::json;
use tonic::Status;

use super::client::Client;
use super::content::Content;
use super::params::Params;
use super::request::Request;
use super::{sse, turn};

pub(super) async fn create(client: Arc<Client>, params: Params) -> Result<Response, Status> {
    let request = read(client.headers(), params)?;
    let (is_streamed, streams_usage) = (request.is_streamed, request.streams_usage);
    let follower = turn::begin(client, request).await?;
    if is_streamed {
        return Ok(sse::stream(follower, body::Chunks::new(streams_usage)));
    }
    Ok(Json(body::completion(&follower.finish().await?)?).into_response())
}

pub(super) fn read(headers: &HeaderMap, mut params: Params) -> Result<Request, Status> {
    let mut request = Request::take(headers, &mut params)?;
    request.set_format(params.object("response_format")?)?;
    for message in params.objects("messages")? {
        add(&mut request, message)?;
    }
    let options = params.object("stream_options")?;
    request.streams_usage =
        options.map_or(Ok(None), |mut it| it.take("include_usage"))?.unwrap_or(false);
    params.allow_only("n", &[json!(1)])?;
    params.allow_only("logprobs", &[json!(false)])?;
    params.allow_only("logit_bias", &[json!({})])?;
    params.allow_only("stop", &[json!([])])?;
    params.allow_only("modalities", &[json!(["text"])])?;
    params.allow_only("verbosity", &[json!("medium")])?;
    params.finish()?;
    Ok(request)
}

fn add(request: &mut Request, mut message: Params) -> Result<(), Status> {
    let role: String = message.require("role")?;
    if role == "tool" {
        request
            .add_result(message.require("tool_call_id")?, Content::take(&mut message, "content")?);
        return Ok(());
    }
    request.add_message(&role, &mut message)?;
    for mut call in message.objects("tool_calls")? {
        let mut function = call.object("function")?.ok_or_else(|| call.missing("function"))?;
        request.add_call(call.require("id")?, &mut function)?;
    }
    Ok(())
}
