//! A session as the credential of a call, and what it may do.

use std::time::Duration;

use futures::StreamExt;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use reins_mesh::error;
use tonic::{Code, Status};

use super::browser::{CSRF_HEADER, check_site};
use super::sign_in;
use crate::gateway::Gateway;
use crate::methods::{Effect, Method};
use crate::pipeline::Messages;
use crate::protocol::loopback::Transport;

/// How long a session's stream lasts. The page then resumes it, and its session is checked again.
const STREAM_LIFETIME: Duration = Duration::from_mins(5);

/// The API key or JWT that a browser has signed in with.
pub(in crate::protocol) struct Session(String);

impl Session {
    /// The session of a call from the console's pages. Any other call has none.
    pub async fn claimed_by(
        gateway: &Gateway,
        transport: Transport,
        headers: &HeaderMap,
        method: Option<&Method>,
    ) -> Result<Option<Self>, Status> {
        if headers.contains_key(AUTHORIZATION) || !headers.contains_key(CSRF_HEADER) {
            return Ok(None);
        }
        check_site(headers)?;
        let credential = sign_in::session(transport, headers)?.read(&gateway.db).await?;
        if !method.is_none_or(is_offered) {
            let message = "a session of the console cannot make this change; send an API key";
            return Err(error::status(Code::PermissionDenied, "KEY_REQUIRED", message));
        }
        Ok(Some(Self(credential.token)))
    }

    pub fn credential(&self) -> &str {
        &self.0
    }

    /// Ends a stream in time for a sign-out to take effect.
    pub fn limit(messages: Messages) -> Messages {
        messages.take_until(tokio::time::sleep(STREAM_LIFETIME)).boxed()
    }
}

/// A session reads, and starts and steers runs. It cannot make a key that would outlast it, nor
/// change configuration.
fn is_offered(method: &Method) -> bool {
    const CHANGES: [&str; 6] = [
        "SubmitFeedback",
        "CreateAttachment",
        "PauseSchedule",
        "ResumeSchedule",
        "RunSchedule",
        "ResendDelivery",
    ];
    method.effect != Effect::Change || CHANGES.contains(&method.descriptor.name())
}
