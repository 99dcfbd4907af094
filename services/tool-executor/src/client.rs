//! The HTTP clients of tools and MCP servers, and what became of a request that got no answer.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use reins_address::{AddressRules, Consent, Forbidden, root_cause};
use reins_proto::v1::Challenge;
use reins_proto::v1::execute_tool_response::Outcome;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, WWW_AUTHENTICATE};
use reqwest::{Client, Response};
use url::Url;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Clients {
    pooled: reins_address::Clients,
    fresh: reins_address::Clients,
}

/// Whether a request may go over a connection that an earlier one opened.
#[derive(Clone, Copy)]
pub enum Connection {
    Pooled,
    /// A server may close an idle connection just as it is used. For a write, that would look
    /// like a lost answer, and a person would have to settle it.
    Fresh,
}

impl Clients {
    pub fn new(rules: AddressRules) -> Self {
        let rules = Arc::new(rules);
        Self {
            pooled: reins_address::Clients::new(rules.clone(), |it| {
                it.connect_timeout(CONNECT_TIMEOUT)
            }),
            fresh: reins_address::Clients::new(rules, |it| {
                it.connect_timeout(CONNECT_TIMEOUT).pool_max_idle_per_host(0)
            }),
        }
    }

    /// The client for `url`, if a tool may go there.
    pub async fn reaching(
        &self,
        url: &str,
        consent: Consent,
        connection: Connection,
    ) -> Result<(&Client, Url), Outcome> {
        let url = Url::parse(url).map_err(|error| Outcome::Error(format!("bad URL: {error}")))?;
        let clients = match connection {
            Connection::Pooled => &self.pooled,
            Connection::Fresh => &self.fresh,
        };
        let client = clients.reaching(&url, consent).await.map_err(|why| refusal(&why))?;
        Ok((client, url))
    }
}

/// A definition's headers. Any of them may hold a secret.
pub fn headers(defined: &HashMap<String, String>) -> Result<HeaderMap, Outcome> {
    let header = |(name, value): (&String, &String)| {
        let invalid = || Outcome::Error(format!("the header `{name}` is not valid in HTTP"));
        let mut value = HeaderValue::from_bytes(value.as_bytes()).map_err(|_| invalid())?;
        value.set_sensitive(true);
        Ok((HeaderName::try_from(name).map_err(|_| invalid())?, value))
    };
    defined.iter().map(header).collect()
}

pub fn media_type(response: &Response) -> &str {
    response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()).unwrap_or_default()
}

/// How long a server that is overloaded asks to be left alone.
pub fn pause_asked(response: &Response) -> Option<Duration> {
    match response.status().as_u16() {
        429 | 503 => reins_address::retry_after(response.headers()),
        _ => None,
    }
}

/// The server's refusal of a credential, without its text.
pub fn challenge(response: &Response) -> Option<Challenge> {
    let values =
        response.headers().get_all(WWW_AUTHENTICATE).into_iter().filter_map(|it| it.to_str().ok());
    let status = response.status().as_u16().into();
    [401, 403].contains(&status).then(|| Challenge {
        status,
        header: Vec::from_iter(values).join(", "),
        text: String::new(),
    })
}

/// What became of a request that got no answer. The message leaves out the URL, since a model and
/// its user read it.
pub fn unanswered(error: &reqwest::Error) -> Outcome {
    let cause = root_cause(error);
    if let Some(forbidden) = Forbidden::behind(error) {
        refusal(forbidden)
    } else if error.is_connect() {
        Outcome::NotStarted(format!("cannot connect to the tool's server: {cause}"))
    } else {
        Outcome::Unknown(format!("the connection broke after sending: {cause}"))
    }
}

fn refusal(forbidden: &Forbidden) -> Outcome {
    Outcome::Error(match forbidden {
        Forbidden::Host(_) => format!("{forbidden} with the executor's --tool-hosts"),
        Forbidden::Network(_) => format!("{forbidden} with the executor's --tool-denied-networks"),
        _ => forbidden.to_string(),
    })
}
