//! Turns what a pool or an MCP server says of its tools into checked tools.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use prost::Message;
use reins_catalog::Report;
use reins_proto::v1::{self, ApprovalPolicy, Effect, ProvidedTool};
use ring::digest::{SHA256, digest};

use super::{Listing, Source};
use crate::policy::Policy;
use crate::tool::{Action, Performer, Server, Tool};
use crate::{builtin, definition};

const MAX_TOOLS: usize = 10_000;
const MAX_NAME_BYTES: usize = 256;

impl Source {
    /// A tool that is invalid is left out, and the others are kept.
    pub(super) fn compile(&self, described: Vec<ProvidedTool>) -> Listing {
        let (mut tools, mut rejected) = (Vec::new(), Vec::new());
        if described.len() > MAX_TOOLS {
            rejected.push(format!("only the first {MAX_TOOLS} tools of {} count", self.title()));
        }
        for ProvidedTool { name, tool: spec } in described.iter().take(MAX_TOOLS) {
            let (spec, mut report) = (spec.clone().unwrap_or_default(), Report::default());
            let tool = match self {
                Self::Pool(pool) => pool_tool(pool, name, spec, &mut report),
                Self::Server(server) => server_tool(server, name, spec, &mut report),
            };
            let unfit = name.is_empty() || name.len() > MAX_NAME_BYTES;
            if unfit || name.contains(char::is_control) || builtin::get(&tool.name).is_some() {
                report.invalid("name", "is empty, too long, unprintable or reserved");
            }
            match report.violations().first() {
                None => tools.push(Arc::new(tool)),
                Some(wrong) => rejected.push(format!(
                    "{} has a tool {:.80} that is left out: {}: {}",
                    self.title(),
                    format!("{name:?}"),
                    wrong.field,
                    wrong.message
                )),
            }
        }
        tools.sort_by(|a, b| a.name.cmp(&b.name));
        Listing { tools: tools.into(), rejected, described: described.into(), ..Listing::default() }
    }
}

/// The operator deployed the executor, so its definitions count as they are.
fn pool_tool(pool: &str, name: &str, mut spec: v1::Tool, report: &mut Report) -> Tool {
    // Maps have no fixed encoding, which the version needs, and these are ignored anyway.
    spec.http = Default::default();
    spec.env = Default::default();
    let performer = Performer::Pool { pool: pool.into(), action: Action::Own };
    definition::tool(name, version(&spec, 0), &spec, performer, report)
}

/// Of what a server says, only the description and the schema count, unless it is trusted.
pub fn server_tool(
    server: &Arc<Server>,
    name: &str,
    claimed: v1::Tool,
    report: &mut Report,
) -> Tool {
    let settings = server.spec.tools.get(name).cloned().unwrap_or_default();
    let effect = match settings.effect() {
        Effect::Unspecified if server.spec.trusted => claimed.effect(),
        effect => effect,
    };
    let approval = match settings.approval() {
        ApprovalPolicy::Unspecified if effect != Effect::Read => server.spec.approval(),
        approval => approval,
    };
    let spec = v1::Tool {
        description: claimed.description,
        parameters: json_schema(claimed.parameters),
        effect: effect.into(),
        approval: approval.into(),
        timeout: server.spec.timeout,
        trusted_output: server.spec.trusted_output,
        bind: settings.bind,
        lookups: settings.lookups,
        settle: settings.settle,
        defer_approval: settings.defer_approval,
        ..Default::default()
    };
    let action = Action::Mcp { server: server.clone(), tool: name.into() };
    let performer = Performer::Pool { pool: server.pool.clone(), action };
    let name = format!("{}_{name}", server.name);
    let tool = definition::tool(&name, version(&spec, server.version), &spec, performer, report);
    let policy = Policy { approval: tool.policy.approval, ..server.policy.clone() };
    Tool {
        policy,
        applied_by_operator: server.applied_by_operator,
        oauth: server.oauth.clone(),
        ..tool
    }
}

/// Servers that wrap a REST API often pass its schemas on in OpenAPI's dialect.
fn json_schema(claimed: String) -> String {
    let Ok(mut schema) = serde_json::from_str(&claimed) else { return claimed };
    reins_schema::from_openapi(&mut schema);
    schema.to_string()
}

/// A digest of the definition, so that an approval does not survive a change to it. Every replica
/// arrives at the same, and it is small enough for JavaScript.
fn version(spec: &v1::Tool, source_version: i64) -> i64 {
    // A map has no fixed encoding.
    let mut defined =
        v1::Tool { bind: HashMap::new(), lookups: HashMap::new(), ..spec.clone() }.encode_to_vec();
    defined.extend(source_version.to_be_bytes());
    for binding in BTreeMap::from_iter(&spec.bind) {
        defined.extend(format!("{binding:?}").bytes());
    }
    for lookup in BTreeMap::from_iter(&spec.lookups) {
        defined.extend(format!("{lookup:?}").bytes());
    }
    digest(&SHA256, &defined).as_ref()[..6].iter().fold(0, |sum, byte| sum << 8 | i64::from(*byte))
}
