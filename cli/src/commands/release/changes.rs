//! Shows what differs between two sets of versions, key by key.

use anyhow::Result;
use reins_proto::v1::VersionChange;

use crate::client::Connection;
use crate::commands::get::get;
use crate::document::resource::to_yaml;
use crate::output::{self, Style};

/// Beyond this many changed resources, only their versions are shown.
const DETAILED: usize = 50;

pub async fn print(connection: Connection, changes: &[VersionChange]) -> Result<()> {
    for (index, change) in changes.iter().enumerate() {
        let (kind, name) = (change.kind(), &change.name);
        let versions = match (change.before, change.after) {
            (0, after) => format!("added, version {after}"),
            (before, 0) => format!("removed, was version {before}"),
            (before, after) => format!("version {before} -> {after}"),
        };
        output::print(Style::Strong, &format!("{kind} {name}: {versions}\n"));
        if change.before != 0 && change.after != 0 && index < DETAILED {
            let fetch = |version| get(connection.clone(), kind, name, version);
            let (before, after) = tokio::try_join!(fetch(change.before), fetch(change.after))?;
            print_difference(&to_yaml(&before), &to_yaml(&after));
        }
    }
    Ok(())
}

fn print_difference(before: &str, after: &str) {
    let (before, after) = (keys(before), keys(after));
    for (own, other, sign, style) in
        [(&before, &after, '-', Style::Bad), (&after, &before, '+', Style::Good)]
    {
        for line in own.iter().filter(|key| !other.contains(key)).flatten() {
            output::print(style, &format!("  {sign} {line}\n"));
        }
    }
}

/// The lines of each top-level key of a YAML document.
fn keys(yaml: &str) -> Vec<Vec<&str>> {
    let lines = Vec::from_iter(yaml.lines());
    lines.chunk_by(|_, next| !next.starts_with(char::is_alphabetic)).map(<[_]>::to_vec).collect()
}
