//! Keeps `deploy/` in step with the binary.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::support::{Cli, Mesh, SERVICES};

/// Read directly, and so absent from `--help`.
const LOGGING: [&str; 2] = ["REINS_LOG", "REINS_LOG_FORMAT"];
/// Read by Compose itself, or a placeholder in the chart's comments.
const NOT_SETTINGS: [&str; 3] = ["REINS_IMAGE", "REINS_PORT", "REINS_OIDC_"];

fn variables_in(text: &str) -> BTreeSet<String> {
    let words = text.split(|letter: char| !letter.is_ascii_uppercase() && letter != '_');
    words.filter(|word| word.starts_with("REINS_")).map(String::from).collect()
}

/// The text of a file in the repository, or of all the files under a folder.
fn read(path: impl AsRef<Path>) -> String {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path);
    match fs::read_dir(&path) {
        Ok(entries) => entries.map(|entry| read(entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path).unwrap(),
    }
}

async fn variables_of_the_binary() -> BTreeSet<String> {
    let home = tempfile::tempdir().unwrap();
    let mut all = BTreeSet::from(LOGGING.map(String::from));
    for service in SERVICES {
        all.extend(variables_in(&Cli::new(home.path(), ["serve", service, "--help"]).await.ok()));
    }
    all
}

#[tokio::test]
async fn the_chart_and_the_compose_file_set_only_variables_that_are_read() {
    let mut known = variables_of_the_binary().await;
    known.extend(NOT_SETTINGS.map(String::from));
    let used = variables_in(&(read("deploy/helm") + &read("deploy/compose.yaml")));
    assert!(used.contains("REINS_TLS_DIR"));
    assert_eq!(used.difference(&known).collect::<Vec<_>>(), [] as [&String; 0]);
}

/// The lines of `file` that start with `indent`, from the first definition on, without it.
fn definitions_in(file: &str, indent: &str) -> String {
    let text = read(file);
    let lines = text.lines().skip_while(|line| !line.contains("- {kind: "));
    lines.map_while(|line| line.strip_prefix(indent)).collect::<Vec<_>>().join("\n")
}

#[tokio::test]
async fn the_example_definitions_for_the_chart_apply() {
    let (_socket, pool) = super::start::closed_port();
    let mesh = Mesh::builder().env("REINS_POOLS", format!("reports={pool}")).start().await;
    for name in ["anthropic", "openai"] {
        let host = format!("api.{name}.com");
        mesh.cli(["secrets", "set", name, "--host", &host]).stdin("key").await.ok();
    }
    for (file, indent) in [
        ("docs/deploying.md", "  "),
        ("deploy/helm/reins/values.yaml", "#   "),
        ("tests/chart/values/trial.yaml", "  "),
    ] {
        let apply = mesh.cli(["apply", "-f", "-"]).stdin(definitions_in(file, indent));
        assert!(apply.await.ok().contains("Agent assistant"), "{file}");
    }
}

#[tokio::test]
async fn a_client_behind_a_tunnel_names_the_certificate_that_it_expects() {
    let mesh = Mesh::builder().args(["--host", "reins.example.com"]).start().await;
    mesh.cli(["status", "--server-name", "reins.example.com"]).await.ok();
    let wrong = mesh.cli(["status", "--server-name", "other.example.com"]).await;
    wrong.fails(1, "other.example.com");
}
