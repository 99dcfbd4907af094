//! The tools that no resource defines: those of MCP servers, and those that executors implement.
//!
//! A source is asked only when its list is needed and has aged. Nobody waits long for a source
//! that has answered before, so a dead one costs an agent a warning and nothing else.

mod compile;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reins_catalog::Catalog;
use reins_proto::time;
use reins_proto::v1::{
    Caller, DescribeToolsRequest, DescribeToolsResponse, McpTarget, ProvidedTool,
};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

pub use self::compile::server_tool;
use crate::decision::Held;
use crate::definition::Definitions;
use crate::oauth::Tokens;
use crate::pool::Pools;
use crate::target::Disclosed;
use crate::tool::{Server, Tool};

const DEFAULT_MAX_AGE: Duration = Duration::from_secs(10);
const LONGEST_MAX_AGE: Duration = Duration::from_secs(3600);
/// How long an expired list still serves to find a call's tool, so that each step of a run need not
/// fetch it again.
const KNOWN_PAST_EXPIRY: Duration = Duration::from_secs(60);
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// How long to wait for a source when no list of it is cached, and when one is.
const FIRST_WAIT: Duration = Duration::from_secs(15);
const LATER_WAIT: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub enum Source {
    Pool(String),
    Server(Arc<Server>),
}

/// What a source last said.
#[derive(Clone, Default)]
pub struct Listing {
    /// Sorted by name.
    pub tools: Arc<[Arc<Tool>]>,
    /// Why some of its tools were left out.
    pub rejected: Vec<String>,
    /// What else was wrong with its list.
    pub warnings: Vec<String>,
    /// Why it could not be asked just now. The tools are then those that it had before.
    pub failure: Option<String>,
    /// Set in place of the tools, until the user has given access. The server's challenge goes with it.
    pub access: Option<Arc<Tool>>,
    pub challenge: String,
    pub described: Arc<[ProvidedTool]>,
}

#[derive(Clone)]
struct State {
    listing: Option<Arc<Listing>>,
    expires: Instant,
    asking_since: Option<Instant>,
}

#[derive(PartialEq, Eq, Hash)]
struct Key {
    tenant: String,
    /// Set for a server that is asked with each user's own token.
    user: Option<String>,
    name: String,
    /// For a server, its version and the time at which that was applied.
    version: Option<(i64, i64)>,
}

pub struct Provided {
    catalog: Catalog<Definitions>,
    pools: Arc<Pools>,
    tokens: Tokens,
    sources: Mutex<HashMap<Key, watch::Sender<State>>>,
}

impl Provided {
    pub fn new(catalog: Catalog<Definitions>, pools: Arc<Pools>, tokens: Tokens) -> Arc<Self> {
        Arc::new(Self { catalog, pools, tokens, sources: Mutex::default() })
    }

    pub fn pools(&self) -> impl Iterator<Item = Source> {
        self.pools.names().map(|name| Source::Pool(name.into()))
    }

    /// The source's last list, if it is recent enough to find a call's tool in.
    pub fn known(&self, caller: &Caller, source: &Source) -> Option<Arc<Listing>> {
        let State { listing, expires, .. } =
            self.sources.lock().get(&source.key(caller))?.borrow().clone();
        if expires.elapsed() < KNOWN_PAST_EXPIRY { listing } else { None }
    }

    /// The source's list, asked for again if it has aged.
    pub async fn current(self: &Arc<Self>, caller: &Caller, source: Source) -> Arc<Listing> {
        let (state, now) = (self.state(source.key(caller)), Instant::now());
        let is_refresher = state.send_if_modified(|state| {
            let due = state.asking_since.is_none() && state.expires <= now;
            if due {
                state.asking_since = Some(now);
            }
            due
        });
        if is_refresher {
            tokio::spawn(self.clone().refresh(caller.clone(), source.clone(), state.clone()));
        }
        let State { listing, asking_since, .. } = state.borrow().clone();
        if let Some(since) = asking_since {
            let time_limit =
                if listing.is_some_and(|it| it.access.is_none()) { LATER_WAIT } else { FIRST_WAIT };
            let mut changes = state.subscribe();
            let answered = changes.wait_for(|state| state.asking_since.is_none());
            drop(timeout_at(since + time_limit, answered).await);
        }
        let listing = state.borrow().listing.clone();
        listing.unwrap_or_else(|| {
            let failure = Some(format!("{} is still starting", source.title()));
            Arc::new(Listing { failure, ..Default::default() })
        })
    }

    fn state(&self, key: Key) -> watch::Sender<State> {
        let (mut sources, now) = (self.sources.lock(), Instant::now());
        if let Some(state) = sources.get(&key) {
            return state.clone();
        }
        let lifetime =
            |key: &Key| if key.user.is_some() { KNOWN_PAST_EXPIRY } else { LONGEST_MAX_AGE };
        sources.retain(|key, state| state.borrow().expires + lifetime(key) > now);
        let state = watch::Sender::new(State { listing: None, expires: now, asking_since: None });
        sources.insert(key, state.clone());
        state
    }

    async fn refresh(self: Arc<Self>, caller: Caller, source: Source, state: watch::Sender<State>) {
        let mut listing = state.borrow().listing.as_deref().cloned().unwrap_or_default();
        let max_age = match self.describe(&caller, &source).await {
            // The user may give access at any moment.
            Ok(DescribeToolsResponse { challenge: Some(challenge), .. }) => {
                listing = Listing {
                    access: source.access(),
                    challenge: challenge.header,
                    ..Listing::default()
                };
                Duration::ZERO
            }
            Ok(DescribeToolsResponse { tools, max_age, warnings, challenge: None }) => {
                listing.access = None;
                let warnings =
                    warnings.iter().map(|it| format!("{}: {it}", source.title())).collect();
                listing.failure = None;
                if *listing.described != tools {
                    let compiled = tokio::task::spawn_blocking(move || source.compile(tools));
                    listing = compiled.await.unwrap_or(listing);
                }
                listing.warnings = warnings;
                time::duration(max_age).unwrap_or(DEFAULT_MAX_AGE).min(LONGEST_MAX_AGE)
            }
            Err(cause) => {
                listing.failure = Some(format!("{} is unavailable: {cause}", source.title()));
                RETRY_AFTER
            }
        };
        let (listing, expires) = (Some(Arc::new(listing)), Instant::now() + max_age);
        state.send_replace(State { listing, expires, asking_since: None });
    }

    async fn describe(
        &self,
        caller: &Caller,
        source: &Source,
    ) -> Result<DescribeToolsResponse, String> {
        let tenant = caller.tenant.clone();
        let server = match source {
            Source::Pool(pool) => {
                return self.pools.describe(pool, DescribeToolsRequest { tenant, mcp: None }).await;
            }
            Source::Server(server) => server,
        };
        let secrets = Disclosed::fetch(self.catalog.secrets(), &tenant, &server.secrets);
        let mut secrets = secrets.await.map_err(|status| status.message().to_owned())?;
        // Without a grant the server is asked all the same, since some list their tools to anyone.
        let or_none = |held| match held {
            Held::Failed(status) => Err(status.message().to_owned()),
            _ => Ok(None),
        };
        let mut token = match &server.oauth {
            Some(client) => {
                self.tokens.get(client, caller, None).await.map(Some).or_else(or_none)?
            }
            None => None,
        };
        let mut is_second_try = false;
        loop {
            let user = if token.is_some() && server.access.is_some() {
                caller.user.clone()
            } else {
                String::new()
            };
            if let Some(token) = token.take() {
                secrets.set_token(token);
            }
            let request = DescribeToolsRequest {
                tenant: tenant.clone(),
                mcp: Some(McpTarget { user, ..secrets.server(server) }),
            };
            let response = self
                .pools
                .describe(&server.pool, request)
                .await
                .map_err(|text| secrets.hide(text))?;
            let Some(challenge) = &response.challenge else {
                return Ok(secrets.hide_in_list(response));
            };
            if let Some(client) = &server.oauth
                && !secrets.token().is_empty()
            {
                token = self
                    .tokens
                    .replace(client, caller, secrets.token(), challenge, is_second_try)
                    .await
                    .or_else(or_none)?;
            }
            match token {
                Some(_) => is_second_try = true,
                None if server.access.is_some() => return Ok(response),
                None => return Err(secrets.hide(challenge.text.clone())),
            }
        }
    }
}

impl Source {
    fn key(&self, Caller { tenant, user, .. }: &Caller) -> Key {
        let (tenant, user) = (tenant.clone(), self.access().map(|_| user.clone()));
        match self {
            Self::Pool(pool) => Key { tenant, user, name: pool.clone(), version: None },
            Self::Server(server) => Key {
                tenant,
                user,
                name: server.name.clone(),
                version: Some((server.version, server.create_time)),
            },
        }
    }

    fn access(&self) -> Option<Arc<Tool>> {
        match self {
            Self::Pool(_) => None,
            Self::Server(server) => server.access.clone(),
        }
    }

    fn title(&self) -> String {
        match self {
            Self::Pool(pool) => format!("the pool `{pool}`"),
            Self::Server(server) => format!("the MCP server `{}`", server.name),
        }
    }
}
