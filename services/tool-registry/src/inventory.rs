//! A tenant's tools from all sources, as a list of patterns selects them.

use std::sync::Arc;

use futures::future::join_all;
use reins_catalog::{Catalog, Entry, Secrets, Snapshot};
use reins_proto::v1::{Caller, ProvidedTool, Resource, ResourceKind};
use tonic::Status;

use crate::builtin;
use crate::decision::Held;
use crate::definition::{Definition, Definitions};
use crate::name::Pattern;
use crate::oauth::{Client, Tokens};
use crate::pool::Pools;
use crate::provided::{Provided, Source};
use crate::tool::{Server, Tool};

const MAX_WARNINGS: usize = 20;

pub struct Inventory {
    pub catalog: Catalog<Definitions>,
    provided: Arc<Provided>,
}

/// One caller's tools, with the tenant's resources as of one revision.
pub struct ToolSet<'a> {
    pub caller: &'a Caller,
    snapshot: Arc<Snapshot<Definition>>,
    provided: &'a Arc<Provided>,
}

#[derive(Default)]
pub struct Selection {
    /// Sorted by name. Built-in tools are not among them.
    pub tools: Vec<Arc<Tool>>,
    pub warnings: Vec<String>,
    /// Why a source that may have more matching tools could not be asked.
    pub failure: Option<String>,
}

impl Inventory {
    pub fn new(catalog: Catalog<Definitions>, pools: Arc<Pools>, tokens: Tokens) -> Self {
        Self { provided: Provided::new(catalog.clone(), pools, tokens), catalog }
    }

    pub fn secrets(&self) -> &Secrets {
        self.catalog.secrets()
    }

    /// The newest version of each resource, drafts included.
    pub async fn with_drafts<'a>(&'a self, caller: &'a Caller) -> Result<ToolSet<'a>, Status> {
        let current = self.catalog.current(&caller.tenant).await?;
        let snapshot = self.catalog.with_drafts(&caller.tenant, current).await?;
        Ok(ToolSet { caller, snapshot, provided: &self.provided })
    }

    /// Revision zero is the current one.
    pub async fn tool_set<'a>(
        &'a self,
        caller: &'a Caller,
        revision: i64,
    ) -> Result<ToolSet<'a>, Status> {
        let snapshot = match revision {
            0 => self.catalog.current(&caller.tenant).await?,
            _ => self.catalog.at(&caller.tenant, revision).await?,
        };
        Ok(ToolSet { caller, snapshot, provided: &self.provided })
    }
}

impl ToolSet<'_> {
    pub fn revision(&self) -> i64 {
        self.snapshot.revision()
    }

    /// The tool with this name in the catalogue, if it can be had without asking anyone.
    pub fn known(&self, name: &str) -> Option<Arc<Tool>> {
        if let Some(tool) = builtin::get(name).or_else(|| self.declared(name)) {
            return Some(tool.clone());
        }
        for source in self.sources(&[Pattern(name)]) {
            // Give up at a source with no cached list, since its tool could take precedence.
            let tools = self.provided.known(self.caller, &source)?.tools.clone();
            if let Ok(index) = tools.binary_search_by(|tool| tool.name.as_str().cmp(name)) {
                return Some(tools[index].clone());
            }
        }
        None
    }

    /// The tools that match any of `patterns`. Where two have one name, a resource goes before
    /// an MCP server's, and that before an executor's.
    pub async fn select(&self, patterns: &[String]) -> Selection {
        let patterns: Vec<_> = patterns.iter().map(|pattern| Pattern(pattern)).collect();
        let resources = self.snapshot.of_kind(ResourceKind::Tool);
        let declared = patterns.iter().flat_map(|pattern| pattern.select(resources, |e| e.name()));
        let mut selection = Selection::default();
        selection.tools.extend(declared.filter_map(|entry| tool_of(entry)).cloned());

        // An agent that names only resources waits for no other source.
        let is_known = |name: &str| builtin::get(name).or_else(|| self.declared(name)).is_some();
        let open: Vec<_> =
            patterns.into_iter().filter(|one| !(one.is_literal() && is_known(one.0))).collect();
        let asked = self.sources(&open).map(|source| self.provided.current(self.caller, source));
        for listing in join_all(asked.collect::<Vec<_>>()).await {
            let found = open.iter().flat_map(|pattern| pattern.select(&listing.tools, |t| &t.name));
            selection.tools.extend(found.cloned());
            selection.tools.extend(listing.access.clone());
            selection.warnings.extend(
                listing.failure.iter().chain(&listing.rejected).chain(&listing.warnings).cloned(),
            );
            selection.failure = selection.failure.or_else(|| listing.failure.clone());
        }
        selection.tools.sort_by(|a, b| a.name.cmp(&b.name));
        selection.tools.dedup_by(|later, first| {
            if later.name == first.name && !Arc::ptr_eq(later, first) {
                selection.warnings.push(format!("two sources have a tool `{}`", first.name));
            }
            later.name == first.name
        });
        selection.warnings.truncate(MAX_WARNINGS);
        selection
    }

    /// The tool with this name in the catalogue, whatever an agent lists.
    pub async fn named(&self, name: &str) -> Result<Option<Arc<Tool>>, Held> {
        if let Some(tool) = self.known(name) {
            return Ok(Some(tool));
        }
        let patterns = [name.to_owned()];
        let tools = self.select(&patterns).await.tools;
        let is_closed =
            |(_, access): &(_, Arc<Tool>)| tools.iter().any(|tool| Arc::ptr_eq(tool, access));
        match self
            .servers_with_grants(&patterns)
            .into_iter()
            .find(is_closed)
            .and_then(|(server, _)| server.oauth.clone())
        {
            Some(client) => Err(Held::NeedsConsent(client.consent_needed())),
            None => Ok(tools.into_iter().find(|tool| tool.name == name)),
        }
    }

    /// The MCP servers that `patterns` reach and that need a user's grant, each with the tool that asks for it.
    pub fn servers_with_grants(&self, patterns: &[String]) -> Vec<(Arc<Server>, Arc<Tool>)> {
        let patterns = Vec::from_iter(patterns.iter().map(|pattern| Pattern(pattern)));
        let with_access = |source| match source {
            Source::Server(server) => Some((server.clone(), server.access.clone()?)),
            Source::Pool(_) => None,
        };
        self.sources(&patterns).filter_map(with_access).collect()
    }

    /// The client of the Tool or McpServer that takes users' grants under this name, and the challenge
    /// with which such a server refuses to list its tools.
    pub async fn client_of(&self, resource: &str) -> Option<(Arc<Client>, String)> {
        if let Some(client) = self
            .declared(resource)
            .and_then(|tool| tool.oauth.clone())
            .filter(|it| it.is_for_users())
        {
            return Some((client, String::new()));
        }
        let server = self.server(resource)?;
        let client = server.oauth.clone().filter(|it| it.is_for_users())?;
        Some((
            client,
            self.provided.current(self.caller, Source::Server(server)).await.challenge.clone(),
        ))
    }

    /// The tools listed by the stored MCP server with the name of `resource`. It is empty if
    /// `resource` is no McpServer.
    pub async fn described_by(&self, resource: &Resource) -> Arc<[ProvidedTool]> {
        match self.server(&resource.name) {
            Some(server) if resource.kind() == ResourceKind::McpServer => {
                self.provided.current(self.caller, Source::Server(server)).await.described.clone()
            }
            _ => Arc::default(),
        }
    }

    fn server(&self, name: &str) -> Option<Arc<Server>> {
        match &self.snapshot.get(ResourceKind::McpServer, name)?.compiled {
            Definition::Server(server) => Some(server.clone()),
            Definition::Tool(_) => None,
        }
    }

    fn declared(&self, name: &str) -> Option<&Arc<Tool>> {
        tool_of(self.snapshot.get(ResourceKind::Tool, name)?)
    }

    /// The sources that could have a tool that matches.
    fn sources(&self, patterns: &[Pattern]) -> impl Iterator<Item = Source> {
        let entries = self.snapshot.of_kind(ResourceKind::McpServer).iter();
        let servers = entries.filter_map(|entry| match &entry.compiled {
            Definition::Server(server) => {
                let prefix = format!("{}_", server.name);
                let reached = patterns.iter().any(|pattern| pattern.reaches(&prefix));
                reached.then(|| Source::Server(server.clone()))
            }
            Definition::Tool(_) => None,
        });
        let pools = (!patterns.is_empty()).then(|| self.provided.pools());
        servers.chain(pools.into_iter().flatten())
    }
}

fn tool_of(entry: &Entry<Definition>) -> Option<&Arc<Tool>> {
    match &entry.compiled {
        Definition::Tool(tool) => Some(tool),
        Definition::Server(_) => None,
    }
}
