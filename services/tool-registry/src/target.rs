//! Turns a definition into what an executor is sent, and keeps its secrets out of what returns.

use std::cmp::Reverse;
use std::collections::HashMap;

use reins_catalog::Secrets;
use reins_proto::v1::execute_tool_request::Target;
use reins_proto::v1::{
    CommandTarget, DescribeToolsResponse, HttpRequest, HttpTool, McpServer, McpTarget, ProvidedTool,
};
use serde_json::Value;
use tonic::Status;

use crate::request::{Filling, basic_credentials};
use crate::template::{self, SecretNames};
use crate::tool::{Action, Server};

/// A shorter value would be found in ordinary words.
const MIN_HIDDEN_BYTES: usize = 4;

/// The credentials that one call uses, each with its name.
#[derive(Default)]
pub struct Disclosed {
    values: Vec<(String, String)>,
    token: String,
}

impl Disclosed {
    pub async fn fetch(
        store: &Secrets,
        tenant: &str,
        wanted: &SecretNames,
    ) -> Result<Self, Status> {
        let mut values = Vec::new();
        for name in &wanted.names {
            values.push((
                name.clone(),
                store.reveal(tenant, name, &wanted.host).await?.expose().to_owned(),
            ));
        }
        Ok(Self { values, token: String::new() })
    }

    /// As [`Self::fetch`], for the secrets of `action`.
    pub async fn for_action(
        store: &Secrets,
        tenant: &str,
        action: &Action,
    ) -> Result<Self, Status> {
        match action {
            Action::Http(request) => {
                let mut disclosed = Self::fetch(store, tenant, &request.secrets).await?;
                let basic = request
                    .spec
                    .basic
                    .as_ref()
                    .map(|it| basic_credentials(it, |name| disclosed.value(name)));
                disclosed.values.extend(basic.map(|encoded| ("basic".into(), encoded)));
                Ok(disclosed)
            }
            Action::Command { secrets, .. } => Self::fetch(store, tenant, secrets).await,
            Action::Mcp { server, .. } => Self::fetch(store, tenant, &server.secrets).await,
            Action::Own => Ok(Self::default()),
        }
    }

    /// Adds the OAuth token to send, in place of any before it.
    pub fn set_token(&mut self, token: String) {
        self.values.push(("oauth".into(), token.clone()));
        self.token = token;
    }

    pub fn token(&self) -> &str {
        &self.token
    }

    pub fn target(&self, action: &Action, call: Filling<'_>) -> Result<Option<Target>, String> {
        Ok(Some(match action {
            Action::Http(request) => {
                let mut target = request.build(call, |name| self.value(name))?;
                if let Target::Http(HttpTool { headers, .. })
                | Target::Request(HttpRequest { headers, .. }) = &mut target
                    && !self.token.is_empty()
                {
                    headers.insert("authorization".into(), format!("Bearer {}", self.token));
                }
                target
            }
            Action::Command { target, .. } => {
                Target::Command(CommandTarget { env: self.fill(&target.env), ..(**target).clone() })
            }
            Action::Mcp { server, .. } => Target::Mcp(self.server(server)),
            Action::Own => return Ok(None),
        }))
    }

    pub fn server(&self, server: &Server) -> McpTarget {
        let Server { name, connection, applied_by_operator, .. } = server;
        let (env, headers) = (self.fill(&connection.env), self.fill(&connection.headers));
        let server = Some(McpServer { env, headers, ..connection.clone() });
        McpTarget {
            name: name.clone(),
            server,
            applied_by_operator: Some(*applied_by_operator),
            access_token: self.token.clone(),
            user: String::new(),
        }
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

    /// As [`Self::hide`], for all that a server says of its tools.
    pub fn hide_in_list(&self, mut list: DescribeToolsResponse) -> DescribeToolsResponse {
        let tools = list.tools.iter_mut().flat_map(|ProvidedTool { name, tool }| {
            tool.iter_mut().flat_map(|it| [&mut it.description, &mut it.parameters]).chain([name])
        });
        tools.chain(&mut list.warnings).for_each(|text| *text = self.hide(std::mem::take(text)));
        list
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
        for (name, value) in self.values.iter().filter(|it| it.1.len() >= MIN_HIDDEN_BYTES) {
            let value = value.as_str();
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
        self.values.iter().find(|(known, _)| known == name).map_or("", |(_, value)| value)
    }
}
