//! The `mcpServers` file of desktop clients, as McpServer resources and their secrets.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use reins_proto::v1::SetSecretRequest;
use reins_proto::v1::set_secret_request::Source;
use url::Url;

use super::{Data, Entry, Node, Problem};

/// The name of a variable, a header, a flag or a parameter that holds a key.
static KEY_NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)(key|token|secret|pass(word|wd|phrase)?|pwd|auth(orization)?|credentials?|cookie|dsn|(^|[-_])pat)s?$",
    )
});
/// A value that holds a key whatever it is called: a URL with a password, or a header.
static KEY_VALUE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)://[^/@\s]*:[^/@\s]+@|\b(bearer|basic) \S|password="));
/// The ways in which clients refer to a value that the file does not hold.
static VARIABLE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\$\{(?:env:|input:)?([\w-]+)\}"));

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

/// The servers of a document, if it is such a file. VS Code calls them `servers`.
pub fn convert(document: &mut Node) -> Option<Converted> {
    let Data::Map(entries) = &document.data else { return None };
    if entries.iter().any(|entry| entry.key == "kind") {
        return None;
    }
    let servers = document.take("mcpServers").or_else(|| document.take("servers"))?;
    let mut converted = Converted::default();
    match servers.data {
        Data::Map(servers) => servers.into_iter().for_each(|server| converted.add(server)),
        _ => converted.problems.push(Problem::new(servers.line, "expected servers by their names")),
    }
    Some(converted)
}

impl Converted {
    fn add(&mut self, Entry { key, line, value: mut given }: Entry) {
        let name = slug(&key);
        if given.take("disabled").is_some_and(|it| it.as_str() == Some("true")) {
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
            let host = parsed.as_ref().and_then(Url::host_str).unwrap_or_default();
            let headers = self.values(&name, host, given.take("headers"));
            entries.extend([("url", url), ("headers", headers)]);
        } else {
            let mut env = self.values(&name, "sandbox", given.take("env"));
            let arguments = given.take("args").into_iter().flat_map(|node| match node.data {
                Data::List(items) => items,
                _ => vec![node],
            });
            let words = given.take("command").into_iter().chain(arguments);
            let words = Vec::from_iter(words.filter_map(|word| word.as_str().map(str::to_owned)));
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
            let flag = word
                .split_once('=')
                .map(|(name, _)| name)
                .or(flag.filter(|_| !word.starts_with('-')));
            match &mut env.data {
                Data::Map(variables) if is_key(flag.unwrap_or_default(), word) => {
                    let variable = format!("ARGUMENT_{position}_KEY");
                    let value = self.value(
                        server,
                        "sandbox",
                        &variable,
                        &std::mem::replace(word, "-".into()),
                    );
                    script += &format!(" \"${variable}\"");
                    variables.push(Entry::new(variable, Data::Text(value)));
                    has_key = true;
                }
                _ => script += &format!(" \"${{{position}}}\""),
            }
        }
        if has_key { [vec!["sh".into(), "-c".into(), script], words].concat() } else { words }
    }
}

fn is_key(name: &str, value: &str) -> bool {
    let is_setting =
        value.is_empty() || value.starts_with('/') || ["true", "false"].contains(&value);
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
