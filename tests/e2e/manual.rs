//! Runs the examples of the guides, and checks the links in the repository's Markdown.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use regex::Regex;

use crate::support::{Mesh, binary, within};

/// The guides whose opening example needs no key and nothing outside the mesh.
const GUIDES: [&str; 15] = [
    "agents",
    "resources",
    "variables",
    "tools",
    "command-tools",
    "http-tools",
    "conversations",
    "cli",
    "attachments",
    "knowledge",
    "memory",
    "schedules",
    "evaluation",
    "security",
    "audit",
];

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn guide(name: &str) -> String {
    fs::read_to_string(root().join(format!("docs/{name}.md"))).unwrap()
}

/// Runs each `sh` block in turn, and returns how many there were. Every line of a `text` block must
/// begin a line that the block before it has printed, up to any `…`.
async fn follow(mesh: &Mesh, text: &str) -> usize {
    let (mut printed, mut scripts) = (String::new(), 0);
    let blocks = text.split("```").skip(1).step_by(2).filter_map(|it| it.split_once('\n'));
    for (language, block) in blocks {
        if language == "sh" {
            printed = run(mesh, block).await;
            scripts += 1;
        } else if language == "text" {
            for line in block.lines().map(|line| line.split('…').next().unwrap()) {
                let found = printed.lines().any(|it| it.starts_with(line));
                assert!(found, "{line:?} is not in\n{printed}");
            }
        }
    }
    scripts
}

/// Returns what a script prints. A command that ends in `# fails` must fail, and no other may.
async fn run(mesh: &Mesh, script: &str) -> String {
    let checked = script.lines().map(|line| match line.strip_suffix("# fails") {
        Some(command) => format!("if {command}; then exit 1; fi\n"),
        None => format!("{line}\n"),
    });
    let path =
        format!("{}:{}", binary().parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut shell = tokio::process::Command::new("bash");
    shell.args(["-euc", &format!("exec 2>&1\n{}", String::from_iter(checked))]);
    shell.current_dir(mesh.dir()).env_clear().env("PATH", path).env("REINS_HOME", mesh.home.root());
    let output = within("the commands", shell.output()).await.unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{script}\n{printed}");
    printed
}

#[tokio::test]
async fn each_guides_opening_example_does_what_it_says() {
    let mesh = Mesh::start().await;
    std::os::unix::fs::symlink(root().join("examples"), mesh.dir().join("examples")).unwrap();
    for name in GUIDES {
        let text = guide(name);
        let opening = text.split("\n## ").next().unwrap();
        assert_eq!(follow(&mesh, opening).await, 1, "docs/{name}.md must open with one script");
    }
}

#[tokio::test]
async fn the_guide_to_releases_does_what_it_says() {
    let scripts = follow(&Mesh::start().await, &guide("releases")).await;
    assert!(scripts >= 6, "only {scripts} scripts were found");
}

/// The lines of a page that are outside its code blocks.
fn prose(page: &Path) -> String {
    let mut in_code = false;
    let text = fs::read_to_string(page).unwrap();
    let lines = text.lines().filter(|line| {
        in_code ^= line.trim_start().starts_with("```");
        !in_code
    });
    lines.collect::<Vec<_>>().join("\n")
}

/// The anchor that GitHub gives a line, if that is a heading.
fn anchor(line: &str) -> Option<String> {
    let title = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase();
    let kept =
        title.replace(|letter: char| !letter.is_alphanumeric() && !" -_".contains(letter), "");
    Some(kept.replace(' ', "-"))
}

fn resolves(page: &Path, link: &str) -> bool {
    let (path, fragment) = link.split_once('#').unwrap_or((link, ""));
    let target = if path.is_empty() { page.to_owned() } else { page.with_file_name(path) };
    let has_anchor = || prose(&target).lines().filter_map(anchor).any(|it| it == fragment);
    target.exists() && (fragment.is_empty() || has_anchor())
}

#[test]
fn every_relative_link_and_anchor_resolves() {
    let root = root();
    let listed = Command::new("git").args(["ls-files", "*.md"]).current_dir(&root).output();
    let pages = String::from_utf8(listed.unwrap().stdout).unwrap();
    assert!(pages.contains("docs/README.md"), "git lists no manual");

    // A link with a colon has a scheme, and so leads out of the repository.
    let relative_link = Regex::new(r#"(?:\]\(|src=")([^:\s")]+)[")]"#).unwrap();
    let mut broken = Vec::new();
    for name in pages.lines() {
        let page = root.join(name);
        for (_, [link]) in relative_link.captures_iter(&prose(&page)).map(|it| it.extract()) {
            if !resolves(&page, link) {
                broken.push(format!("{name}: {link}"));
            }
        }
    }
    assert!(broken.is_empty(), "these links lead nowhere:\n{}", broken.join("\n"));
}
