//! Runs the commands of the guide to releases.

use std::process::Command;

use super::*;

/// Each `sh` block runs in turn. A command that ends in `# fails` must fail, and every line of a
/// `text` block must begin a line that the block before it has printed, up to any `…`.
#[tokio::test]
async fn the_guide_to_releases_does_what_it_says() {
    let mesh = Mesh::start().await;
    let path =
        format!("{}:{}", binary().parent().unwrap().display(), std::env::var("PATH").unwrap());
    let guide = include_str!("../../../docs/releases.md");
    let (mut printed, mut blocks) = (String::new(), 0);
    for (language, block) in
        guide.split("```").skip(1).step_by(2).filter_map(|it| it.split_once('\n'))
    {
        if language == "sh" {
            let checked = block.lines().map(|line| match line.strip_suffix("# fails") {
                Some(command) => format!("if {command}; then exit 1; fi\n"),
                None => format!("{line}\n"),
            });
            let mut shell = Command::new("bash");
            shell.args(["-euc", &format!("exec 2>&1\n{}", String::from_iter(checked))]);
            shell
                .current_dir(mesh.dir())
                .env_clear()
                .env("PATH", &path)
                .env("REINS_HOME", mesh.home.root());
            let output = within("the commands", tokio::process::Command::from(shell).output())
                .await
                .unwrap();
            printed = String::from_utf8(output.stdout).unwrap();
            assert!(output.status.success(), "{block}\n{printed}");
            blocks += 1;
        } else if language == "text" {
            for line in block.lines().map(|line| line.split('…').next().unwrap()) {
                assert!(
                    printed.lines().any(|it| it.starts_with(line)),
                    "{line:?} is not in\n{printed}"
                );
            }
        }
    }
    assert!(blocks >= 6, "only {blocks} blocks were found");
}
