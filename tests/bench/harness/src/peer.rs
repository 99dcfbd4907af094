//! The protocol of a peer in a side-by-side benchmark: a batch on each line of standard input, and
//! its runs on a line of standard output.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader, stdin};

use crate::Outcome;

#[derive(Deserialize)]
struct Batch {
    prompt: String,
    runs: usize,
    concurrency: usize,
}

pub async fn answer_batches(run: impl AsyncFn(&str) -> Result<Outcome>) -> Result<()> {
    let mut lines = BufReader::new(stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        let Batch { prompt, runs, concurrency } = serde_json::from_str(&line)?;
        let outcomes = many(runs, concurrency, async || run(&prompt).await).await?;
        let report = |it: &Outcome| json!({"seconds": it.time.as_secs_f64(), "answer": it.answer});
        println!("{}", json!(outcomes.iter().map(report).collect::<Vec<_>>()));
    }
    Ok(())
}

/// Does `work` `count` times, `at_once` of them at a time.
pub async fn many<T>(
    count: usize,
    at_once: usize,
    work: impl AsyncFn() -> Result<T>,
) -> Result<Vec<T>> {
    stream::iter(0..count).map(|_| work()).buffer_unordered(at_once).try_collect().await
}
