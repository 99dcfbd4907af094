//! The HTTP clients of tools and MCP servers, and what became of a request that got no answer.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use reins_address::{AddressRules, Consent, Forbidden, root_cause};
use reins_proto::v1::execute_tool_response::Outcome;
use reqwest::Client;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use url::Url;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Each set is built on first use, since loading the trust store is slow.
pub struct Clients {
    rules: Arc<AddressRules>,
    pooled: OnceLock<reqwest::Result<reins_address::Clients>>,
    fresh: OnceLock<reqwest::Result<reins_address::Clients>>,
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
        Self { rules: Arc::new(rules), pooled: OnceLock::new(), fresh: OnceLock::new() }
    }

    /// The client for `url`, if a tool may go there.
    pub async fn reaching(
        &self,
        url: &str,
        consent: Consent,
        connection: Connection,
    ) -> Result<(&Client, Url), Outcome> {
        let url = Url::parse(url).map_err(|error| Outcome::Error(format!("bad URL: {error}")))?;
        let (slot, idle_connections) = match connection {
            Connection::Pooled => (&self.pooled, usize::MAX),
            Connection::Fresh => (&self.fresh, 0),
        };
        let clients = slot.get_or_init(|| {
            reins_address::Clients::new(self.rules.clone(), |builder| {
                builder.connect_timeout(CONNECT_TIMEOUT).pool_max_idle_per_host(idle_connections)
            })
        });
        let clients = clients.as_ref().map_err(|error| Outcome::Error(root_cause(error)))?;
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
        Forbidden::Metadata(_) | Forbidden::Private(_) => forbidden.to_string(),
    })
}
