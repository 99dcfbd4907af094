//! Turns a definition into what an executor is sent, and keeps its secrets out of what returns.

use std::cmp::Reverse;
use std::collections::HashMap;

use reins_catalog::{Revealed, Secrets};
use reins_proto::v1::execute_tool_request::Target;
use reins_proto::v1::{CommandTarget, HttpTool, McpServer, McpTarget};
use serde_json::{Map, Value};
use tonic::Status;

use crate::arguments::spelled_out;
use crate::template::{self, SecretNames};
use crate::tool::{Action, Server};

/// A shorter value would be found in ordinary words.
const MIN_HIDDEN_BYTES: usize = 4;

/// The values of the secrets that one call uses.
#[derive(Default)]
pub struct Disclosed(Vec<(String, Revealed)>);

impl Disclosed {
    pub async fn fetch(
        store: &Secrets,
        tenant: &str,
        wanted: &SecretNames,
    ) -> Result<Self, Status> {
        let mut values = Vec::new();
        for name in &wanted.names {
            values.push((name.clone(), store.reveal(tenant, name, &wanted.host).await?));
        }
        Ok(Self(values))
    }

    /// As [`Self::fetch`], for the secrets of `action`.
    pub async fn for_action(
        store: &Secrets,
        tenant: &str,
        action: &Action,
    ) -> Result<Self, Status> {
        match action {
            Action::Http { secrets, .. } | Action::Command { secrets, .. } => {
                Self::fetch(store, tenant, secrets).await
            }
            Action::Mcp { server, .. } => Self::fetch(store, tenant, &server.secrets).await,
            Action::Own => Ok(Self::default()),
        }
    }

    /// `values` are those of the run that the definition refers to.
    pub fn target(
        &self,
        action: &Action,
        arguments: &Value,
        written: &str,
        values: &Map<String, Value>,
    ) -> Option<Target> {
        Some(match action {
            Action::Http { method, url, headers, idempotency_uuid, .. } => {
                let as_query = method == "GET" || method == "DELETE";
                let in_url = as_query || url.arguments().next().is_some();
                let arguments = if in_url { spelled_out(arguments, written) } else { Value::Null };
                let header = |(name, text): (&String, &String)| {
                    (name.clone(), template::fill_header(text, values, |name| self.value(name)))
                };
                Target::Http(HttpTool {
                    method: method.clone(),
                    url: url.expand(&arguments, values, as_query, |name| self.value(name)),
                    headers: headers.iter().map(header).collect(),
                    idempotency_uuid: *idempotency_uuid,
                    ..Default::default()
                })
            }
            Action::Command { target, .. } => {
                Target::Command(CommandTarget { env: self.fill(&target.env), ..(**target).clone() })
            }
            Action::Mcp { server, .. } => Target::Mcp(self.server(server)),
            Action::Own => return None,
        })
    }

    pub fn server(&self, server: &Server) -> McpTarget {
        let Server { name, connection, applied_by_operator, .. } = server;
        let (env, headers) = (self.fill(&connection.env), self.fill(&connection.headers));
        let server = Some(McpServer { env, headers, ..connection.clone() });
        McpTarget { name: name.clone(), server, applied_by_operator: *applied_by_operator }
    }

    /// Replaces each value that a tool echoed, as it is or escaped for a URL or for JSON.
    pub fn hide(&self, mut text: String) -> String {
        for (name, form) in self.forms() {
            if text.contains(&form) {
                text = text.replace(&form, &format!("[secret:{name}]"));
            }
        }
        text
    }

    /// As [`Self::hide`], for a text whose end was cut off, perhaps in the middle of a value.
    pub fn hide_in_cut(&self, text: String) -> String {
        let mut text = self.hide(text);
        // The cut may also have split a character.
        let whole = text.trim_end_matches(char::REPLACEMENT_CHARACTER);
        let begun = |(_, form): (&str, String)| {
            let ends_there = |end: &usize| form.get(..*end).is_some_and(|it| whole.ends_with(it));
            (MIN_HIDDEN_BYTES..form.len()).rfind(ends_there)
        };
        if let Some(bytes) = self.forms().into_iter().filter_map(begun).max() {
            text.truncate(whole.len() - bytes);
        }
        text
    }

    /// Each secret's name with each spelling of its value. The longest come first, since one value
    /// may hold another.
    fn forms(&self) -> Vec<(&str, String)> {
        let mut forms = Vec::new();
        for (name, value) in self.0.iter().filter(|it| it.1.expose().len() >= MIN_HIDDEN_BYTES) {
            let value = value.expose();
            let quoted = Value::from(value).to_string();
            let spellings = [value, &template::escape(value), &quoted[1..quoted.len() - 1]];
            forms.extend(spellings.map(|form| (name.as_str(), form.to_owned())));
        }
        forms.sort_by_key(|(_, form)| Reverse(form.len()));
        forms
    }

    fn fill(&self, values: &HashMap<String, String>) -> HashMap<String, String> {
        let fill = |text| template::fill(text, |name| self.value(name));
        values.iter().map(|(key, text)| (key.clone(), fill(text))).collect()
    }

    fn value(&self, name: &str) -> &str {
        self.0.iter().find(|(known, _)| known == name).map_or("", |(_, value)| value.expose())
    }
}
