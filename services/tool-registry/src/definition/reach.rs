//! How a definition reaches its tool: a request, a program or an agent, and with which secrets.

use std::collections::HashMap;

use http::{HeaderName, HeaderValue};
use reins_catalog::{Report, SANDBOX, destination};
use reins_proto::v1::{self, CommandTarget, McpServer, Sandbox};

use crate::pool;
use crate::template::{self, SecretNames, UrlTemplate};
use crate::tool::{Action, Performer};

/// Reins sets these, and those that start with `x-reins-`. Another `host` would take a secret to
/// a site that it is not bound to.
const RESERVED_HEADERS: [&str; 6] = [
    "accept-encoding",
    "host",
    "content-length",
    "transfer-encoding",
    "idempotency-key",
    "traceparent",
];

/// Whether Reins sets the header with this name, in lower case.
pub fn is_reserved_header(name: &str) -> bool {
    RESERVED_HEADERS.contains(&name) || name.starts_with("x-reins-")
}

pub fn performer(spec: &v1::Tool, report: &mut Report) -> Option<Performer> {
    if spec.command.is_empty() && (spec.sandbox.is_some() || !spec.env.is_empty()) {
        report.invalid("command", "is required with `env` or `sandbox`");
    }
    let action = match (&spec.http, spec.command.as_slice(), spec.agent.as_str()) {
        (Some(http), [], "") => {
            Action::Http(Box::new(super::request::compile(http, &spec.parameters, report)?))
        }
        (None, [_, ..], "") => {
            let secrets = program(&spec.command, &spec.env, spec.sandbox.as_ref(), report);
            let v1::Tool { command, env, sandbox, .. } = spec.clone();
            Action::Command { target: Box::new(CommandTarget { command, env, sandbox }), secrets }
        }
        (None, [], "") if !spec.pool.is_empty() => Action::Own,
        (None, [], agent) if !agent.is_empty() => return Some(Performer::Agent(agent.into())),
        _ => {
            report.invalid(
                "",
                "give one of `http`, `command` and `agent`, or only the `pool` that implements it",
            );
            return None;
        }
    };
    Some(Performer::Pool { pool: pool::or_default(&spec.pool), action })
}

/// What an executor needs to reach a server, and the secrets to fill in.
pub fn connection(spec: &McpServer, report: &mut Report) -> (McpServer, SecretNames) {
    let McpServer { command, env, sandbox, url, no_effect_errors, shared, .. } = spec.clone();
    let mut connection =
        McpServer { command, env, sandbox, url, no_effect_errors, shared, ..Default::default() };
    let local = !spec.command.is_empty() || !spec.env.is_empty() || spec.sandbox.is_some();
    let remote = !spec.url.is_empty()
        || !spec.headers.is_empty()
        || !spec.secret.is_empty()
        || spec.oauth.is_some();
    let mut secrets = SecretNames::default();
    if local == remote {
        let choice =
            "`command` (with `env` and `sandbox`) or `url` (with `headers`, `secret` and `oauth`)";
        report.invalid("", format!("give either {choice}"));
    } else if local {
        secrets = program(&spec.command, &spec.env, spec.sandbox.as_ref(), report);
    } else if let Some(url) = address("url", &spec.url, report) {
        if spec.url.contains('{') {
            report.invalid("url", "takes no `{…}`; send a secret with `secret` or `headers`");
        }
        secrets.host = destination(&url.origin);
        // An executor needs to know only that there is a token.
        connection.oauth = spec.oauth.as_ref().map(|_| Default::default());
        connection.headers = headers("", &spec.headers, &spec.secret, &mut secrets, report);
        if spec.oauth.is_some() && connection.headers.contains_key("authorization") {
            report.invalid("oauth", "sets Authorization, which is set already");
        }
    }
    (connection, secrets)
}

pub(super) fn address(field: &str, url: &str, report: &mut Report) -> Option<UrlTemplate> {
    UrlTemplate::parse(url).map_err(|problem| report.invalid(field, problem)).ok()
}

/// The headers to send, with the bearer token among them.
pub(super) fn headers(
    prefix: &str,
    defined: &HashMap<String, String>,
    bearer: &str,
    secrets: &mut SecretNames,
    report: &mut Report,
) -> HashMap<String, String> {
    let mut headers = HashMap::new();
    if !bearer.is_empty() {
        let value = format!("Bearer {}", template::secret(bearer));
        note_secrets(&format!("{prefix}secret"), &value, secrets, report);
        headers.insert("authorization".to_owned(), value);
    }
    for (name, value) in defined {
        let (field, name) = (format!("{prefix}headers.{name}"), name.to_ascii_lowercase());
        if HeaderName::try_from(&name).is_err() || HeaderValue::try_from(value).is_err() {
            report.invalid(&field, "is not a valid HTTP header");
        } else if is_reserved_header(&name) {
            report.invalid(&field, "is set by Reins; remove it");
        } else if headers.insert(name, value.clone()).is_some() {
            report.invalid(&field, "is set twice; note that `secret` sets Authorization");
        }
        note_secrets(&field, value, secrets, report);
    }
    headers
}

fn program(
    command: &[String],
    env: &HashMap<String, String>,
    sandbox: Option<&Sandbox>,
    report: &mut Report,
) -> SecretNames {
    let program = command.first().map_or("", String::as_str);
    if !program.starts_with('/') && (program.is_empty() || program.contains(['/', ' '])) {
        report.invalid(
            "command",
            "must be a list that starts with a program's bare name or absolute path; no shell \
             splits it, and the working folder is empty",
        );
    }
    if command.iter().any(|word| word.contains('\0') || template::secrets(word).next().is_some()) {
        report.invalid("command", "may hold neither NUL nor a secret; put secrets in `env`");
    }
    let mut secrets = SecretNames { host: SANDBOX.into(), names: Vec::new() };
    for (name, value) in env {
        let field = format!("env.{name}");
        if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
            report.invalid(&field, "is not a valid environment variable");
        }
        note_secrets(&field, value, &mut secrets, report);
    }
    if let Some(sandbox) = sandbox {
        check_sandbox(sandbox, report);
    }
    secrets
}

fn check_sandbox(sandbox: &Sandbox, report: &mut Report) {
    for (field, paths) in [("read", &sandbox.read), ("write", &sandbox.write)] {
        for (index, _) in paths.iter().enumerate().filter(|(_, path)| !path.starts_with('/')) {
            let problem = "must be an absolute path on the executor";
            report.invalid(format!("sandbox.{field}[{index}]"), problem);
        }
    }
    for (field, limit) in [
        ("max_memory_mib", sandbox.max_memory_mib),
        ("max_processes", sandbox.max_processes),
        ("max_file_mib", sandbox.max_file_mib),
    ] {
        if limit.is_some_and(|limit| limit < 1) {
            report.invalid(format!("sandbox.{field}"), "must be at least 1");
        }
    }
}

pub(super) fn note_secrets(
    field: &str,
    text: &str,
    secrets: &mut SecretNames,
    report: &mut Report,
) {
    for name in template::secrets(text) {
        report.needs_secret(field, name, &secrets.host);
        secrets.names.push(name.to_owned());
    }
}
