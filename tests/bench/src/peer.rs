//! The protocol of a peer in a side-by-side benchmark: a batch on each line of standard input, and
//! its runs on a line of standard output.

use anyhow::Result;
use serde::Deserialize;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader, stdin};

use crate::agent::{Outcome, Setup};
use crate::floor::Floor;
use crate::timing::many;

#[derive(Deserialize)]
struct Batch {
    prompt: String,
    runs: usize,
    concurrency: usize,
}

pub async fn mesh(setup: &Setup) -> Result<()> {
    let mesh = setup.mesh().await?;
    answer_batches(async |prompt| mesh.run(prompt).await).await
}

pub async fn floor(setup: &Setup) -> Result<()> {
    let floor = Floor::new(&setup.server)?;
    answer_batches(async |prompt| floor.run(prompt).await).await
}

async fn answer_batches(run: impl AsyncFn(&str) -> Result<Outcome>) -> Result<()> {
    let mut lines = BufReader::new(stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        let Batch { prompt, runs, concurrency } = serde_json::from_str(&line)?;
        let outcomes = many(runs, concurrency, async || run(&prompt).await).await?;
        let report = |it: &Outcome| json!({"seconds": it.time.as_secs_f64(), "answer": it.answer});
        println!("{}", json!(outcomes.iter().map(report).collect::<Vec<_>>()));
    }
    Ok(())
}
