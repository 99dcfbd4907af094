//! Whether a step costs more as its run grows.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use crate::mesh::Mesh;
use crate::stand_in;
use crate::usage::Usage;

pub async fn measure(reins: &Path) -> Result<()> {
    let mesh = Mesh::start(reins, &[("REINS_EMBEDDING_MODEL", "off")]).await?;
    let user = mesh.user("acme", "li", &stand_in::serve_apart().await?).await?;
    // The first compaction loads the tokenizer.
    user.run("steps=50 tool=large").await?;
    let cpu = || Ok::<_, anyhow::Error>(Usage::total(&Usage::of_each(&mesh)?).cpu);
    let mut costs = Vec::new();
    for (steps, runs) in [(200, 10), (2000, 1)] {
        let before = cpu()?;
        for _ in 0..runs {
            user.run(&format!("steps={steps} tool=large")).await?;
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
        costs.push((cpu()? - before) / (steps * runs));
    }
    let (short, long) = (costs[0], costs[1]);
    println!(
        "a step takes {short:.2?} at 200 steps and {long:.2?} at 2,000: {:.2}×",
        long.div_duration_f64(short)
    );
    Ok(())
}
