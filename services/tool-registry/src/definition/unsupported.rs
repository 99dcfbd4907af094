//! Refuses the settings of a tool or a server that would have no effect, or not the one meant.

use std::collections::HashMap;

use reins_catalog::{Report, placeholders, sole_reference};
use reins_proto::v1::{self, Effect, McpServer};

const IDENTITY: &str = "each call already names its user, as `X-Reins-User` or `REINS_USER`";

pub fn check_tool(spec: &v1::Tool, report: &mut Report) {
    if let Some(http) = &spec.http {
        check_values("http.headers", &http.headers, report);
        if http.url.contains('#') {
            report.unsupported("http.url", "has a `#`, and what follows that is never sent");
        }
        // In a URL, `{name}` stands for an argument.
        check_text("http.url", &http.url, |found| found.starts_with('$'), report);
    }
    check_program(&spec.command, &spec.env, report);
    check_statuses(spec, report);

    let for_executors = [
        ("timeout", spec.timeout.is_some()),
        ("pool", !spec.pool.is_empty()),
        ("max_output_bytes", spec.max_output_bytes.is_some()),
        ("declares_memories", spec.declares_memories),
        ("trusted_output", spec.trusted_output),
        ("bind", !spec.bind.is_empty()),
        ("defer_approval", spec.defer_approval),
    ];
    for (field, is_set) in for_executors {
        if is_set && !spec.agent.is_empty() {
            let problem = "has no effect beside `agent`; the agent's own limits and tools decide";
            report.unsupported(field, problem);
        }
    }
}

pub fn check_server(spec: &McpServer, report: &mut Report) {
    if spec.no_effect_errors.iter().any(|words| words.trim().is_empty()) {
        report.invalid(
            "no_effect_errors",
            "must not have an empty entry, which any error would match",
        );
    }
    check_values("headers", &spec.headers, report);
    check_program(&spec.command, &spec.env, report);
}

fn check_program(command: &[String], env: &HashMap<String, String>, report: &mut Report) {
    check_values("env", env, report);
    // A script may use braces in its own ways, but it does not have these variables.
    let is_ours = |found: &str| {
        let name = found.trim_start_matches(['$', '{', ' ']);
        ["caller.", "args.", "vars."].iter().any(|prefix| name.starts_with(prefix))
    };
    for (index, word) in command.iter().enumerate() {
        let is_meant = |found: &str| {
            found.contains("caller.") || found == word && (is_ours(found) || found.starts_with('$'))
        };
        check_text(&format!("command[{index}]"), word, is_meant, report);
    }
}

fn check_values(field: &str, values: &HashMap<String, String>, report: &mut Report) {
    for (name, value) in values {
        // A variable may hold a format, such as that of a log.
        let is_meant = |found: &str| match field {
            "env" => found.starts_with('$') || found.starts_with("{{"),
            "http.headers" => sole_reference(found).is_none(),
            _ => true,
        };
        check_text(&format!("{field}.{name}"), value, is_meant, report);
    }
}

fn check_text(field: &str, text: &str, is_meant: impl Fn(&str) -> bool, report: &mut Report) {
    let is_secret = |found: &str| found.starts_with("${secret:") && found.ends_with('}');
    if let Some(found) = placeholders(text).find(|found| !is_secret(found) && is_meant(found)) {
        let problem = format!(
            "`{found:.80}` would be sent as it is written; {IDENTITY}, and a key goes in `${{secret:NAME}}`"
        );
        report.unsupported(field, problem);
    }
}

fn check_statuses(spec: &v1::Tool, report: &mut Report) {
    const FIELD: &str = "no_effect_statuses";
    let (range, kind) = match &spec.http {
        _ if spec.no_effect_statuses.is_empty() => return,
        _ if spec.effect() == Effect::Read => return report.invalid(FIELD, "is only for writes"),
        Some(_) => (300..=599, "HTTP statuses"),
        None if !spec.command.is_empty() => (1..=255, "exit statuses"),
        None => return report.invalid(FIELD, "goes only with `http` or `command`"),
    };
    if !spec.no_effect_statuses.iter().all(|status| range.contains(status)) {
        report.invalid(FIELD, format!("must be {kind} from {} to {}", range.start(), range.end()));
    }
}
