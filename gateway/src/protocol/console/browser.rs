//! What keeps a browser's session its own: the cookie, the check against requests forged by other
//! sites, and the content security policy.

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use http::header::{CONTENT_TYPE, COOKIE, HOST};
use http::{HeaderMap, HeaderValue};
use reins_mesh::error;
use tonic::{Code, Status};

use super::tickets::Kind;
use crate::protocol::connect_error::ConnectError;
use crate::protocol::header::{essence, text};
use crate::protocol::loopback::Transport;

/// Carries the half of a session's secret that the page keeps.
pub(super) const CSRF_HEADER: &str = "x-csrf-token";

/// Trusted Types with no policy make every way of turning a string into markup throw.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self' blob:; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

impl Transport {
    /// Browsers share cookies between ports, so each local mesh needs a name of its own.
    fn cookie_name(self, headers: &HeaderMap) -> String {
        match self {
            Self::Tls => "__Host-reins".to_owned(),
            Self::Loopback => {
                let port = text(headers, HOST).and_then(|host| host.rsplit_once(':'));
                format!("reins-{}", port.and_then(|(_, port)| port.parse().ok()).unwrap_or(80_u16))
            }
        }
    }

    /// A `Set-Cookie` value. An empty `value` removes the cookie.
    pub fn set_cookie(self, headers: &HeaderMap, value: &str) -> String {
        let name = self.cookie_name(headers);
        let age = if value.is_empty() { 0 } else { Kind::Session.lifetime().as_secs() };
        let secure = if matches!(self, Self::Tls) { "; Secure" } else { "" };
        format!("{name}={value}; Path=/; Max-Age={age}; HttpOnly; SameSite=Strict{secure}")
    }

    /// The secret of the request's session. One half is in a cookie, which no script can read,
    /// and the other in a header, which no other site and no other port can supply.
    pub fn session_secret(self, headers: &HeaderMap) -> Option<String> {
        let name = self.cookie_name(headers);
        let lines = headers.get_all(COOKIE).iter().filter_map(|line| line.to_str().ok());
        let cookie = (lines.flat_map(|line| line.split(';')))
            .find_map(|pair| pair.trim().strip_prefix(&name)?.strip_prefix('='))?;
        Some(join(cookie, text(headers, CSRF_HEADER)?))
    }
}

pub(super) fn join(cookie: &str, csrf_token: &str) -> String {
    format!("{cookie}.{csrf_token}")
}

/// Guards signing in, which has no token yet: a form cannot send JSON, and another site's script
/// can only after a preflight, which is never granted here.
pub(super) async fn refuse_other_sites(
    request: Request,
    next: Next,
) -> Result<Response, ConnectError> {
    let media_type = text(request.headers(), CONTENT_TYPE).map(essence);
    if media_type.is_none_or(|media_type| media_type != "application/json") {
        return Err(cross_site().into());
    }
    check_site(request.headers())?;
    Ok(next.run(request).await)
}

pub(super) fn check_site(headers: &HeaderMap) -> Result<(), Status> {
    match text(headers, "sec-fetch-site") {
        None | Some("same-origin") => Ok(()),
        Some(_) => Err(cross_site()),
    }
}

fn cross_site() -> Status {
    let message = "send application/json, from the console's own pages";
    error::status(Code::PermissionDenied, "CROSS_SITE_REQUEST", message)
}

pub(super) async fn confine(mut response: Response) -> Response {
    for (name, value) in [
        ("content-security-policy", POLICY),
        ("cache-control", "no-store"),
        ("cross-origin-opener-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
        ("referrer-policy", "no-referrer"),
        ("x-content-type-options", "nosniff"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
