//! The one way in which Reins makes an HTTP client.

use std::fmt;
use std::sync::OnceLock;

use reqwest::{Client, ClientBuilder, redirect, retry};
use url::Url;

use crate::{Forbidden, root_cause};

/// A client that follows no redirect and sends nothing twice, unless it is configured to. By itself
/// it may reach any address, so it is for the URLs that an operator sets.
pub struct HttpClient {
    configure: Box<dyn Fn(ClientBuilder) -> ClientBuilder + Send + Sync>,
    /// Made on first use, because loading the system's trust store is slow.
    secure: OnceLock<reqwest::Result<Client>>,
    /// For plain HTTP on a system that has no trust store.
    plain: OnceLock<reqwest::Result<Client>>,
}

impl HttpClient {
    /// `configure` sets its time-outs and pools.
    pub fn new(configure: impl Fn(ClientBuilder) -> ClientBuilder + Send + Sync + 'static) -> Self {
        Self { configure: Box::new(configure), secure: OnceLock::new(), plain: OnceLock::new() }
    }

    /// The client with which to reach `url`.
    pub fn reaching(&self, url: &Url) -> Result<&Client, Forbidden> {
        let mut client = self.secure.get_or_init(|| self.builder().build());
        if client.is_err() && url.scheme() == "http" {
            client = self.plain.get_or_init(|| self.builder().tls_certs_only([]).build());
        }
        client.as_ref().map_err(|error| Forbidden::Unverifiable(root_cause(error)))
    }

    fn builder(&self) -> ClientBuilder {
        // This fails only when a provider is installed already.
        #[allow(deprecated, reason = "`ring` is the workspace's one cryptography provider")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let builder = Client::builder()
            .user_agent(concat!("reins/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .retry(retry::never());
        (self.configure)(builder)
    }
}

impl fmt::Debug for HttpClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpClient").finish_non_exhaustive()
    }
}
