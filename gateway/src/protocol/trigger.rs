//! `POST /triggers/TENANT/NAME`: a request that is signed as Standard Webhooks starts a run.

use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use http::{HeaderMap, StatusCode};
use http_body::Body as _;
use reins_mesh::error::{self, invalid};
use reins_proto::time;
use reins_proto::v1::{ResourceKind, RunSpec};
use serde_json::json;
use tonic::{Code, Status};

use super::body::within_read_timeout;
use super::connect_error::ConnectError;
use super::header;
use crate::audit::Record;
use crate::definitions::{Definition, MAX_BODY_BYTES, Trigger};
use crate::gateway::Gateway;
use crate::identity::names::check_name;
use crate::limits::Lifetime;
use crate::signing::{ID, SIGNATURE, Signed, TIMESTAMP};
use crate::unattended;

/// How far a request's timestamp may be from the gateway's clock.
const TOLERANCE_SECONDS: u64 = 300;
const MAX_ID_BYTES: usize = 256;

pub(super) fn routes() -> Router<Arc<Gateway>> {
    Router::new().route("/triggers/{tenant}/{name}", post(receive))
}

async fn receive(
    State(gateway): State<Arc<Gateway>>,
    Path((tenant, name)): Path<(String, String)>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, ConnectError> {
    let mut record = Record::new(&gateway.audit, "trigger.receive");
    record.set_resource(format!("Trigger/{name}"));
    let verified = async {
        let trigger = find(&gateway, &tenant, &name).await;
        trigger.iter().for_each(|trigger| record.set_caller(&trigger.run.caller(&tenant)));
        let trigger = check_timestamp(&headers).and(trigger)?;
        Ok((verify(&gateway, &tenant, &trigger, &headers, body).await?, trigger))
    };
    let (spec, trigger) = match verified.await {
        Ok(verified) => verified,
        Err(status) => {
            record.refuse_stranger(&status);
            if error::reason(&status).as_deref() == Some("REQUEST_TOO_LARGE") {
                return Ok((StatusCode::PAYLOAD_TOO_LARGE, Json(ConnectError(status).to_json()))
                    .into_response());
            }
            return Err(status.into());
        }
    };
    record.finish(None);
    let id = header::text(&headers, ID).unwrap_or_default();
    let run_id = unattended::start_run(&gateway, &tenant, &trigger.run, spec, id).await?;
    Ok((StatusCode::ACCEPTED, Json(json!({"run_id": run_id}))).into_response())
}

async fn find(gateway: &Gateway, tenant: &str, name: &str) -> Result<Arc<Trigger>, Status> {
    // Anyone can invent tenants, and none of those may take a place in the catalogue's cache.
    if check_name("tenant", tenant).is_err() || gateway.catalog.is_unused(tenant).await? {
        return Err(wrong_signature());
    }
    let snapshot = gateway.catalog.latest(tenant).await?;
    match snapshot.get(ResourceKind::Trigger, name).map(|it| &it.compiled) {
        Some(Definition::Trigger(trigger)) => Ok(trigger.clone()),
        _ => Err(wrong_signature()),
    }
}

fn check_timestamp(headers: &HeaderMap) -> Result<(), Status> {
    let sent = header::text(headers, TIMESTAMP).ok_or_else(wrong_signature)?;
    if sent.parse().is_ok_and(|sent| (time::now() / 1000).abs_diff(sent) <= TOLERANCE_SECONDS) {
        return Ok(());
    }
    let message = format!("`{TIMESTAMP}` must be within 5 minutes of now, in seconds since 1970");
    Err(error::status(Code::Unauthenticated, "OLD_TIMESTAMP", message))
}

/// Reads a request, and returns its run if it is genuine.
async fn verify(
    gateway: &Gateway,
    tenant: &str,
    trigger: &Trigger,
    headers: &HeaderMap,
    body: Body,
) -> Result<RunSpec, Status> {
    let [Some(id), Some(timestamp), Some(signature)] =
        [ID, TIMESTAMP, SIGNATURE].map(|name| header::text(headers, name))
    else {
        return Err(wrong_signature());
    };
    // Each trigger has an allowance of its own, so that forged requests cannot use up the tenant's.
    let mut stranger = trigger.run.caller(tenant);
    stranger.tenant = format!("{tenant}/{}", stranger.credential);
    let mut admission = gateway.limits.admit(&stranger, Lifetime::Brief)?;
    let length = body.size_hint().exact().unwrap_or(MAX_BODY_BYTES as u64);
    if length > MAX_BODY_BYTES as u64 {
        return Err(too_large());
    }
    admission.reserve(length as u32)?;
    let body =
        within_read_timeout(to_bytes(body, MAX_BODY_BYTES)).await?.map_err(|_| too_large())?;

    let signed = Signed { id, timestamp, body: &body };
    let is_genuine = trigger
        .key
        .verify(&gateway.backends.runtime, tenant, &signed, signature)
        .await
        .map_err(|status| {
            tracing::warn!(tenant, cause = status.message(), "cannot check a trigger's signature");
            Status::unavailable(
                "the signature cannot be checked now; the gateway's log has the cause",
            )
        })?;
    if !is_genuine {
        return Err(wrong_signature());
    }
    // With a dot in the id, one signed text could be split into id, time and body in two ways.
    if id.is_empty() || id.len() > MAX_ID_BYTES || id.contains('.') {
        return Err(invalid(ID, format!("must have 1 to {MAX_ID_BYTES} bytes, and no dot")));
    }
    let text = str::from_utf8(&body).map_err(|_| invalid("body", "must be text in UTF-8"))?;
    Ok(trigger.spec(id, text))
}

/// It does not tell a stranger which triggers exist.
fn wrong_signature() -> Status {
    let message = format!(
        "there is no such trigger, or `{ID}`, `{TIMESTAMP}` and `{SIGNATURE}` do not sign this body"
    );
    error::status(Code::Unauthenticated, "WRONG_SIGNATURE", message)
}

fn too_large() -> Status {
    error::status(
        Code::InvalidArgument,
        "REQUEST_TOO_LARGE",
        format!("the body may have at most {MAX_BODY_BYTES} bytes"),
    )
}
