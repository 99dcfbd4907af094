//! The `mcpServers` file of desktop clients, as McpServer resources and their secrets.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use reins_proto::v1::SetSecretRequest;
use reins_proto::v1::set_secret_request::Source;
use url::Url;

use super::{Data, Entry, Node, Problem};

/// The name of a variable, a header, a flag or a parameter that holds a key.
static KEY_NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)(key|token|secret|pass(word|wd|phrase)?|pwd|auth(orization)?|credentials?|cookie|dsn|(^|[-_])pat)s?($|[-_\d])",
    )
});
/// Such a name may only say where the key is, or how it is used.
static SETTING_NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i)(path|file|dir|type|mode|method|header|url)$|(max|num).*tokens$")
});
/// A value that holds a key whatever it is called: a URL, a header, or JSON.
static KEY_VALUE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?i)://[^/@\s]*:[^/@\s]+@|\b(bearer|basic) \S|(key|token|secret|password|authorization)"?\s*[:=]\s*\S"#,
    )
});
/// A long random part of a URL's path, which may be a key or only an id.
static RANDOM_SEGMENT: LazyLock<Regex> = LazyLock::new(|| pattern(r"/[\w=-]{32,}"));
/// A string, or a comment of JSONC.
static STRING_OR_COMMENT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?s)("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/"#));
/// The ways in which clients refer to a value that the file does not hold.
static VARIABLE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\$\{(?:env:|input:)?([\w-]+)\}"));

static EDITOR_PATH: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\$\{(workspaceFolder|workspaceRoot|userHome)\}"));

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a valid pattern")
}

#[derive(Default)]
pub struct Converted {
    pub resources: Vec<Node>,
    pub secrets: Vec<SetSecretRequest>,
    pub notes: Vec<String>,
    pub problems: Vec<Problem>,
}

/// Editors allow comments in such a file, which YAML would take for text. Lines keep their numbers.
pub fn without_comments(text: &str) -> Cow<'_, str> {
    let is_such_a_file = text.trim_start().starts_with(['{', '/'])
        && (text.contains(r#""mcpServers""#) || text.contains(r#""servers""#))
        && !text.contains("kind:");
    if !is_such_a_file {
        return text.into();
    }
    STRING_OR_COMMENT.replace_all(text, |found: &Captures| match found.get(1) {
        Some(string) => string.as_str().to_owned(),
        None => found[0].matches('\n').collect(),
    })
}

/// The servers of a document, if it is such a file. VS Code calls them `servers`.
pub fn convert(document: &mut Node) -> Option<Converted> {
    let Data::Map(entries) = &document.data else { return None };
    if entries.iter().any(|entry| entry.key == "kind") {
        return None;
    }
    let servers = document
        .take("mcpServers")
        .or_else(|| document.take("servers"))
        .or_else(|| document.take("mcp")?.take("servers"))?;
    let mut converted = Converted::default();
    match servers.data {
        Data::Map(servers) => servers.into_iter().for_each(|server| converted.add(server)),
        _ => converted.problems.push(Problem::new(servers.line, "expected servers by their names")),
    }
    for (index, secret) in converted.secrets.iter().enumerate() {
        if converted.secrets[..index].iter().any(|earlier| earlier.name == secret.name) {
            let problem = format!(
                "two keys would become the secret {}; rename one of their servers",
                secret.name
            );
            converted.problems.push(Problem::new(servers.line, problem));
        }
    }
    Some(converted)
}

impl Converted {
    fn add(&mut self, Entry { key, line, value: mut given }: Entry) {
        let name = slug(&key);
        let mut says = |key, word| given.take(key).is_some_and(|it| it.as_str() == Some(word));
        if says("disabled", "true") || says("enabled", "false") {
            return self.notes.push(format!("{name} is disabled, and is left out"));
        }
        let text = |text: &str| Node { line, data: Data::Text(text.into()) };
        let mut entries = vec![("kind", text("McpServer")), ("name", text(&name))];
        if let Some(url) =
            ["url", "serverUrl", "httpUrl"].into_iter().find_map(|key| given.take(key))
        {
            let parsed = url.as_str().and_then(|url| Url::parse(url).ok());
            if parsed.iter().flat_map(Url::query_pairs).any(|(name, value)| is_key(&name, &value)) {
                let problem = format!(
                    "the URL of {name} holds a key, which would be stored as it is; send it in `headers`"
                );
                return self.problems.push(Problem::new(url.line, problem));
            }
            if parsed.as_ref().is_some_and(|url| RANDOM_SEGMENT.is_match(url.path())) {
                self.notes.push(format!(
                    "the URL of {name} is stored as it is, so admins can read any key in its path"
                ));
            }
            let host = parsed.as_ref().and_then(Url::host_str).unwrap_or_default();
            let headers = self.values(&name, host, given.take("headers"));
            entries.extend([("url", url), ("headers", headers)]);
        } else {
            let mut env = Node { line, ..self.values(&name, "sandbox", given.take("env")) };
            let arguments = given.take("args").into_iter().flat_map(|node| match node.data {
                Data::List(items) => items,
                _ => vec![node],
            });
            let words = given.take("command").into_iter().chain(arguments);
            let words = Vec::from_iter(words.filter_map(|word| word.as_str().map(str::to_owned)));
            if let Some(found) = words.iter().find_map(|word| EDITOR_PATH.find(word)) {
                let problem =
                    format!("only an editor knows {}; write the path out", found.as_str());
                return self.problems.push(Problem::new(line, problem));
            }
            let paths = words.iter().filter(|word| word.starts_with('/')).map(|path| text(path));
            let sandbox = vec![
                Entry::new("network", Data::Plain("true".into())),
                Entry::new("read", Data::List(paths.collect())),
            ];
            let command =
                self.command(&name, words, &mut env).iter().map(|word| text(word)).collect();
            entries.extend([
                ("command", Node { line, data: Data::List(command) }),
                ("env", env),
                ("sandbox", Data::Map(sandbox).into()),
            ]);
            self.notes.push(format!(
                "{name} may use the network and read the paths that its command names; for more, edit `reins get mcpserver {name}`"
            ));
        }
        let Data::Map(rest) = given.data else {
            return self
                .problems
                .push(Problem::new(line, "expected a server's `command` or `url`"));
        };
        let ignored =
            rest.iter().map(|entry| &*entry.key).filter(|key| !["type", "transport"].contains(key));
        self.notes.extend(ignored.map(|key| format!("`{key}` of {name} is ignored")));
        let entries =
            entries.into_iter().map(|(key, value)| Entry { key: key.into(), line, value });
        self.resources.push(Node { line, data: Data::Map(entries.collect()) });
    }

    /// Variables or headers, with each key among them replaced by a secret that may go to `host`.
    fn values(&mut self, server: &str, host: &str, given: Option<Node>) -> Node {
        let mut values =
            given.filter(|it| it.data != Data::Null).unwrap_or(Data::Map(Vec::new()).into());
        if let Data::Map(entries) = &mut values.data {
            for Entry { key, value, .. } in entries {
                if let Some(text) = value.as_str() {
                    value.data = Data::Text(self.value(server, host, key, text));
                }
            }
        }
        values
    }

    fn value(&mut self, server: &str, host: &str, name: &str, value: &str) -> String {
        let reference = |name: &str| format!("${{secret:{}}}", slug(&format!("{server}-{name}")));
        if VARIABLE.is_match(value) || value.contains("${secret:") {
            // Applying then names the secret that has yet to be set.
            return VARIABLE
                .replace_all(value, |found: &Captures| reference(&found[1]))
                .into_owned();
        }
        if !is_key(name, value) {
            return value.to_owned();
        }
        // A server that echoes its key does so without the scheme, and the echo must be hidden.
        let (scheme, key) =
            value.strip_prefix("Bearer ").map_or(("", value), |key| ("Bearer ", key));
        let secret = slug(&format!("{server}-{name}"));
        self.secrets.push(SetSecretRequest {
            name: secret,
            hosts: vec![host.into()],
            source: Some(Source::Value(key.into())),
        });
        format!("{scheme}{}", reference(name))
    }

    /// A command cannot name a secret. So a key among its words goes into `env`, and a shell puts
    /// it back. The shell's script has only the words' positions, and none of their text.
    fn command(&mut self, server: &str, mut words: Vec<String>, env: &mut Node) -> Vec<String> {
        let (mut script, mut has_key, original) = (String::from("exec"), false, words.clone());
        for (position, word) in words.iter_mut().enumerate() {
            let flag = position
                .checked_sub(1)
                .map(|before| &*original[before])
                .filter(|it| it.starts_with('-'));
            let flag = match word.split_once('=') {
                Some((name, _)) => Some(name),
                None if word.starts_with('-') => None,
                None => flag,
            };
            match &mut env.data {
                Data::Map(variables)
                    if is_key(flag.unwrap_or_default(), word)
                        || VARIABLE.is_match(word) && position > 0 && !word.contains('\n') =>
                {
                    let variable = format!("ARGUMENT_{position}_KEY");
                    let value = self.value(
                        server,
                        "sandbox",
                        &variable,
                        &std::mem::replace(word, "-".into()),
                    );
                    script += &format!(" \"${variable}\"");
                    variables.push(Entry {
                        key: variable,
                        line: env.line,
                        value: Data::Text(value).into(),
                    });
                    has_key = true;
                }
                _ => script += &format!(" \"${{{position}}}\""),
            }
        }
        if has_key { [vec!["sh".into(), "-c".into(), script], words].concat() } else { words }
    }
}

fn is_key(name: &str, value: &str) -> bool {
    let is_file = value.starts_with('/') && value.contains('.');
    let is_setting =
        SETTING_NAME.is_match(name) || is_file || ["", "0", "1", "true", "false"].contains(&value);
    (KEY_NAME.is_match(name) && !is_setting)
        || KEY_VALUE.is_match(value)
        || reins_filter::without_credentials(value) != value
}

/// A name that a resource or a secret may have.
fn slug(name: &str) -> String {
    let words =
        name.split(|it: char| !it.is_alphanumeric() && it != '_').filter(|word| !word.is_empty());
    Vec::from_iter(words).join("-").to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn converted(text: &str) -> Converted {
        convert(&mut Node::parse(&without_comments(text)).unwrap().remove(0)).unwrap()
    }

    #[test]
    fn a_key_is_found_wherever_people_put_it() {
        let text = r#"{"servers": {"a": {"command": "npx",
            "args": ["--header", "X-API-Key: sesame", "--config", "{\"apiKey\":\"sesame\"}", "https://h/?p=a&api_key=sesame",
                     "--max-tokens", "4096"],
            "env": {"API_KEY_PROD": "sesame", "DB_PASSWORD": "/sesame", "KEY_FILE": "/etc/key", "MAX_TOKENS": "100"}}}}"#;
        let Converted { resources, secrets, .. } = converted(text);
        assert!(!resources[0].to_json().contains("sesame"));
        assert_eq!(secrets.len(), 5);
    }

    #[test]
    fn what_is_commented_out_or_turned_off_is_not_applied() {
        let text = "// mine\n{\"servers\": {\n// \"old\": {\"command\": \"a\"},\n\"off\": {\"command\": \"a\", \"enabled\": false},\n\
                    /* b */ \"new\": {\"url\": \"https://h/mcp\"},\n}}";
        let Converted { resources, .. } = converted(text);
        assert!(
            matches!(&resources[..], [only] if only.line == 5 && only.to_json().contains("https://h/mcp"))
        );
    }

    #[test]
    fn two_keys_never_share_a_secret() {
        let text = r#"{"mcpServers": {"a": {"command": "x", "env": {"B-TOKEN": "one"}}, "a-b": {"command": "x", "env": {"TOKEN": "two"}}}}"#;
        assert!(converted(text).problems[0].message.contains("a-b-token"));
    }
}
