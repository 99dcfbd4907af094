//! HTTP clients that reach only allowed addresses, and never send a request twice.

use std::collections::HashMap;
use std::error::Error;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use reins_address::{AddressRules, CheckedResolver, Forbidden};
use reins_proto::v1::execute_tool_response::Outcome;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, redirect, retry};
use url::Url;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Each client is built on first use, since loading the trust store is slow.
pub struct Clients {
    rules: Arc<AddressRules>,
    pooled: OnceLock<reqwest::Result<Client>>,
    fresh: OnceLock<reqwest::Result<Client>>,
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

    /// The client for `url`, if tools may go there.
    pub fn reaching(&self, url: &str, connection: Connection) -> Result<(&Client, Url), Outcome> {
        let url = Url::parse(url).map_err(|error| Outcome::Error(format!("bad URL: {error}")))?;
        self.rules.check_url(&url).map_err(|forbidden| refusal(&forbidden))?;
        let client = match connection {
            Connection::Pooled => self.pooled.get_or_init(|| self.build(usize::MAX)),
            Connection::Fresh => self.fresh.get_or_init(|| self.build(0)),
        };
        Ok((client.as_ref().map_err(|error| Outcome::Error(root_cause(error)))?, url))
    }

    fn build(&self, idle_connections: usize) -> reqwest::Result<Client> {
        let builder = || {
            Client::builder()
                .user_agent(concat!("reins/", env!("CARGO_PKG_VERSION")))
                .connect_timeout(CONNECT_TIMEOUT)
                .pool_max_idle_per_host(idle_connections)
                .retry(retry::never())
                .redirect(redirect::Policy::none())
                // A proxy would resolve names itself, out of sight of the rules.
                .no_proxy()
                .dns_resolver(CheckedResolver(self.rules.clone()))
        };
        // Without a trust store, plain HTTP still works.
        builder().build().or_else(|_| builder().tls_certs_only([]).build())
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

/// What became of a request that got no answer. The message leaves out the URL's path and query,
/// which may hold a secret.
pub fn unanswered(error: &reqwest::Error) -> Outcome {
    let host = error.url().map_or("the tool".into(), |url| url.origin().ascii_serialization());
    let cause = root_cause(error);
    if let Some(forbidden) = causes(error).find_map(|cause| cause.downcast_ref()) {
        refusal(forbidden)
    } else if error.is_connect() {
        Outcome::NotStarted(format!("cannot connect to {host}: {cause}"))
    } else {
        Outcome::Unknown(format!("the connection to {host} broke after sending: {cause}"))
    }
}

fn refusal(forbidden: &Forbidden) -> Outcome {
    Outcome::Error(match forbidden {
        Forbidden::Host(_) => format!("{forbidden} with the executor's --tool-hosts"),
        Forbidden::Network(_) => format!("{forbidden} with the executor's --tool-denied-networks"),
        Forbidden::LinkLocal(_) => forbidden.to_string(),
    })
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source())
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}
