//! Making a link, signing in and signing out. Each is in the audit log.

use axum::body::Body;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use http::HeaderMap;
use http::header::SET_COOKIE;
use serde::Deserialize;
use serde_json::{Value, json};
use tonic::Status;

use super::browser;
use super::tickets::{Kind, Ticket};
use super::{Console, read_body};
use crate::audit::Record;
use crate::gateway::Gateway;
use crate::message::malformed;
use crate::pipeline;
use crate::protocol::connect_error::ConnectError;
use crate::protocol::header::bearer;
use crate::protocol::loopback::Transport;
use crate::random::random_hex;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Proof {
    /// An API key or a JWT.
    Key(String),
    /// The secret of a one-time link.
    Link(String),
}

/// Gives the bearer of a credential a link that signs a browser in with it, once.
pub(super) async fn create_link(
    State(Console { gateway, loopback }): State<Console>,
    headers: HeaderMap,
) -> Result<Json<Value>, ConnectError> {
    let (mut record, secret) = (Record::new(&gateway.audit, "console.link"), random_hex());
    let issued = async {
        let ticket = Ticket::new(Kind::Link, &secret);
        issue(&gateway, ticket, bearer(&headers), &mut record).await
    };
    let issued = issued.await;
    conclude(&gateway, record, issued).await?;
    // A fragment is sent to no server, so neither a log nor a link preview can spend it.
    Ok(Json(json!({"path": format!("/console/#/sign-in/{secret}"), "loopback": loopback})))
}

pub(super) async fn begin(
    State(Console { gateway, .. }): State<Console>,
    Extension(transport): Extension<Transport>,
    headers: HeaderMap,
    body: Body,
) -> Result<impl IntoResponse, ConnectError> {
    let proof = serde_json::from_slice(&read_body(body).await?).map_err(malformed)?;
    let mut record = Record::new(&gateway.audit, "console.sign_in");
    let (cookie, csrf_token) = (random_hex(), random_hex());
    let issued = async {
        let credential = match proof {
            Proof::Key(key) => key,
            Proof::Link(secret) => Ticket::new(Kind::Link, &secret).spend(&gateway.db).await?,
        };
        let ticket = Ticket::new(Kind::Session, &browser::join(&cookie, &csrf_token));
        issue(&gateway, ticket, Some(credential.trim()), &mut record).await
    };
    let issued = issued.await;
    conclude(&gateway, record, issued).await?;
    let cookie = transport.set_cookie(&headers, &cookie);
    Ok(([(SET_COOKIE, cookie)], Json(json!({"csrfToken": csrf_token}))))
}

pub(super) async fn end(
    State(Console { gateway, .. }): State<Console>,
    Extension(transport): Extension<Transport>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, ConnectError> {
    let credential = session(transport, &headers)?.spend(&gateway.db).await?;
    let principal = gateway.identities.recognise(Some(&credential)).await?;
    let mut record = Record::new(&gateway.audit, "console.sign_out");
    record.set_caller(principal.caller());
    record.finish(None);
    Ok(([(SET_COOKIE, transport.set_cookie(&headers, ""))], Json(json!({}))))
}

/// The session that a request claims to have.
pub(super) fn session(transport: Transport, headers: &HeaderMap) -> Result<Ticket, Status> {
    let secret = transport.session_secret(headers).ok_or_else(|| Kind::Session.unknown())?;
    Ok(Ticket::new(Kind::Session, &secret))
}

async fn issue(
    gateway: &Gateway,
    ticket: Ticket,
    credential: Option<&str>,
    record: &mut Record,
) -> Result<(), Status> {
    let (principal, mut admission) =
        pipeline::identify(gateway, credential, crate::limits::Lifetime::Brief, record).await?;
    admission.count_for(&principal.caller)?;
    ticket.issue(&gateway.db, &principal.caller.tenant, credential.unwrap_or_default()).await
}

/// No secret is handed out before the audit log has its entry.
async fn conclude(
    gateway: &Gateway,
    mut record: Record,
    issued: Result<(), Status>,
) -> Result<(), Status> {
    if let Err(status) = issued {
        record.refuse(&status);
        return Err(status);
    }
    record.finish(None);
    gateway.audit.flush().await
}
