//! Making a link, signing in and signing out. Each is in the audit log.

use axum::body::Body;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use http::HeaderMap;
use http::header::SET_COOKIE;
use reins_mesh::error;
use serde::Deserialize;
use serde_json::{Value, json};
use tonic::{Code, Status};

use super::browser;
use super::tickets::{Credential, Kind, Ticket};
use super::{Console, read_body};
use crate::audit::Record;
use crate::gateway::Gateway;
use crate::identity::provider::{AuthorizationCode, Provider, Tokens};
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
    Code(AuthorizationCode),
}

/// Gives the bearer of a credential a link that signs a browser in with it, once.
pub(super) async fn create_link(
    State(Console { gateway, loopback }): State<Console>,
    headers: HeaderMap,
) -> Result<Json<Value>, ConnectError> {
    let (mut record, secret) = (Record::new(&gateway.audit, "console.link"), random_hex());
    let ticket = Ticket::new(Kind::Link, &secret);
    let issued = issue(&gateway, ticket, bearer(&headers).map(Credential::new), &mut record).await;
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
            Proof::Key(key) => Credential::new(key.trim()),
            Proof::Code(code) => {
                let Tokens { jwt, refresh_token } = provider(&gateway)?.redeem(&code).await?;
                Credential { token: jwt?, refresh_token }
            }
            Proof::Link(secret) => Ticket::new(Kind::Link, &secret).spend(&gateway.db).await?,
        };
        let ticket = Ticket::new(Kind::Session, &browser::join(&cookie, &csrf_token));
        issue(&gateway, ticket, Some(credential), &mut record).await
    };
    let issued = issued.await;
    conclude(&gateway, record, issued).await?;
    let cookie = transport.set_cookie(&headers, &cookie);
    Ok(([(SET_COOKIE, cookie)], Json(json!({"csrfToken": csrf_token}))))
}

/// Tells the sign-in page where the identity provider's page is, if there is one.
pub(super) async fn describe_provider(
    State(Console { gateway, .. }): State<Console>,
) -> Result<Json<Value>, ConnectError> {
    let url = match &gateway.identities.provider {
        Some(provider) => Some(String::from(provider.authorization_url().await?)),
        None => None,
    };
    Ok(Json(json!({"authorizationUrl": url})))
}

/// Gets a session a new JWT once its own has expired. A browser sends one such request at a time,
/// since a provider may take a refresh token only once.
pub(super) async fn renew(
    State(Console { gateway, .. }): State<Console>,
    Extension(transport): Extension<Transport>,
    headers: HeaderMap,
) -> Result<Json<Value>, ConnectError> {
    let ticket = session(transport, &headers)?;
    let Credential { token, refresh_token } = ticket.read(&gateway.db).await?;
    let checked = async {
        gateway.identities.check(&*gateway.identities.recognise(Some(&token)).await?).await
    };
    match (checked.await, refresh_token) {
        (Err(status), Some(refresh_token)) if status.code() == Code::Unauthenticated => {
            let Tokens { jwt, refresh_token } = provider(&gateway)?.refresh(&refresh_token).await?;
            // The old refresh token may be spent, so the new one is kept in any case.
            let token = jwt.clone().unwrap_or(token);
            ticket.replace(&gateway.db, &Credential { token, refresh_token }).await?;
            jwt?;
        }
        (checked, _) => checked?,
    }
    Ok(Json(json!({})))
}

fn provider(gateway: &Gateway) -> Result<&Provider, Status> {
    gateway.identities.provider.as_ref().ok_or_else(|| {
        let message = "no identity provider is set; sign in with an API key";
        error::status(Code::Unauthenticated, "NO_PROVIDER", message)
    })
}

pub(super) async fn end(
    State(Console { gateway, .. }): State<Console>,
    Extension(transport): Extension<Transport>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, ConnectError> {
    let credential = session(transport, &headers)?.spend(&gateway.db).await?;
    let mut record = Record::new(&gateway.audit, "console.sign_out");
    // The session is over even if its JWT has expired, and so names nobody.
    match gateway.identities.recognise(Some(&credential.token)).await {
        Ok(principal) => {
            record.set_caller(principal.caller());
            record.finish(None);
        }
        Err(status) => record.refuse(&status),
    }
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
    credential: Option<Credential>,
    record: &mut Record,
) -> Result<(), Status> {
    let token = credential.as_ref().map(|it| it.token.as_str());
    let (principal, mut admission) =
        pipeline::identify(gateway, token, crate::limits::Lifetime::Brief, record).await?;
    admission.count_for(&principal.caller)?;
    ticket.issue(&gateway.db, &principal.caller.tenant, &credential.unwrap_or_default()).await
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
