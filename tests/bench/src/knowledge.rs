//! The benchmark of `docs/knowledge.md`.

use std::fs;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use reins_proto::v1::SearchKnowledgeRequest;
use reins_proto::v1::knowledge_service_client::KnowledgeServiceClient;
use serde::Deserialize;

use crate::data::read;
use crate::mesh::command;
use crate::stand_in;
use crate::timing::report;
use crate::usage::Usage;

const SET: &[&str] = &["knowledge-xquad"];
const PASSAGES_PER_FILE: usize = 10;
/// Short enough for one passage.
const SECTION_BYTES: usize = 950;

#[derive(Deserialize)]
struct Document {
    text: String,
}

#[derive(Deserialize)]
struct Question {
    question: String,
}

pub async fn measure(reins: &Path, data: &Path, sizes: &[usize]) -> Result<()> {
    let documents: Vec<Document> = read(data, SET, "documents")?;
    let questions: Vec<Question> = read(data, SET, "questions")?;
    for &passages in sizes {
        let mesh = stand_in::mesh_with_noise(reins).await?;
        let folder = mesh.folder.path().join("documents");
        write_files(&folder, &documents, passages)?;
        let started = Instant::now();
        let added = command(reins, &mesh.folder)
            .args(["knowledge", "add", "all"])
            .arg(folder)
            .output()
            .await?;
        ensure!(
            added.status.success() && added.stderr.is_empty(),
            "{}",
            String::from_utf8_lossy(&added.stderr)
        );
        let Usage { anonymous_mib, peak_resident_mib, .. } = Usage::of_each(&mesh)?["memory"];
        println!(
            "added {passages} passages in {:.1?}; the service has {anonymous_mib:.0} MiB of its own, \
             and had at most {peak_resident_mib:.0} MiB with mapped files",
            started.elapsed()
        );

        let (mut client, mut times) =
            (KnowledgeServiceClient::new(mesh.gateway.clone()), Vec::new());
        for Question { question } in &questions {
            let request = SearchKnowledgeRequest {
                collection: "all".into(),
                query: question.clone(),
                ..Default::default()
            };
            let started = Instant::now();
            let found = client.search_knowledge(request).await?.into_inner();
            times.push(started.elapsed());
            ensure!(
                found.passages.len() == 10 && found.warnings.is_empty(),
                "{:?}",
                found.warnings
            );
        }
        let memory = Usage::of_each(&mesh)?["memory"].anonymous_mib;
        println!("the first search: {:.1?}; the service then has {memory:.0} MiB", times[0]);
        report("search", times);
    }
    Ok(())
}

/// Repeats the documents' paragraphs, each under a heading of its own.
fn write_files(folder: &Path, documents: &[Document], passages: usize) -> Result<()> {
    let lines = documents.iter().flat_map(|document| document.text.lines());
    let paragraphs = lines.filter(|line| !line.is_empty() && !line.starts_with('#')).cycle();
    let mut sections = paragraphs.enumerate().map(|(number, text)| {
        format!("## Section {number}\n\n{}\n\n", &text[..text.floor_char_boundary(SECTION_BYTES)])
    });
    fs::create_dir(folder)?;
    for number in 0..passages / PASSAGES_PER_FILE {
        let text = String::from_iter(sections.by_ref().take(PASSAGES_PER_FILE));
        fs::write(folder.join(format!("{number}.md")), text)?;
    }
    Ok(())
}
