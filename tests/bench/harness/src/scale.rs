//! Measurements of the mesh alone.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use reins_proto::v1::{
    CreateRunRequest, GetRunRequest, ListRunEventsRequest, ListRunsRequest, Run,
};
use tokio::time::{interval, sleep};

use crate::floor::Floor;
use crate::mesh::{Mesh, Setup, spec};
use crate::peer::many;
use crate::usage::{Usage, stored_bytes};

const SAMPLES: usize = 201;
const MINUTE: Duration = Duration::from_secs(60);

/// Long enough for what a run leaves to the background: its turn, its audit entries, its record.
const SETTLE: Duration = Duration::from_secs(2);

pub async fn first_token(setup: &Setup) -> Result<()> {
    let (mesh, floor) = (Mesh::start(setup).await?, Floor::new(&setup.server)?);
    let through = median(async || Ok(mesh.run("steps=0").await?.first_token)).await?;
    let direct = median(async || Ok(floor.run("steps=0").await?.first_token)).await?;
    println!("{through:.2?} through the mesh, {direct:.2?} direct: {:.2?} added", through - direct);
    Ok(())
}

pub async fn waiting(setup: &Setup) -> Result<()> {
    const RUNS: usize = 10_000;
    let (mesh, start) = (Mesh::start(setup).await?, Instant::now());
    let prompt = format!("steps=0 delay={}", MINUTE.as_millis());
    let outcomes = many(RUNS, RUNS, async || mesh.run(&prompt).await).await?;
    let time = start.elapsed();
    ensure!(time < 2 * MINUTE, "the runs took {time:.0?}, so they did not all wait at once");
    let peak = Usage::of(&mesh)?.peak_resident_mib;
    println!("{} runs finished in {time:.1?}, with a peak of {peak:.0} MiB", outcomes.len());
    Ok(())
}

pub async fn idle(setup: &Setup) -> Result<()> {
    let mesh = Mesh::start(setup).await?;
    mesh.run("steps=5").await?;
    sleep(SETTLE).await;
    let before = Usage::of(&mesh)?.cpu;
    sleep(MINUTE).await;
    let Usage { resident_mib, proportional_mib, cpu, .. } = Usage::of(&mesh)?;
    let share = 100.0 * (cpu - before).div_duration_f64(MINUTE);
    println!("{proportional_mib:.0} MiB PSS, {resident_mib:.0} MiB RSS, {share:.2}% of a core");
    Ok(())
}

pub async fn growth(setup: &Setup) -> Result<()> {
    let mesh = Mesh::start(setup).await?;
    for steps in [100, 250, 500, 1000] {
        let before = stored_bytes(&mesh)?;
        mesh.run(&format!("steps={steps}")).await?;
        sleep(SETTLE).await;
        let bytes = stored_bytes(&mesh)? - before;
        println!("{steps} steps: {bytes} bytes, {} a step", bytes / steps);
    }
    Ok(())
}

pub async fn history(setup: &Setup) -> Result<()> {
    const PROMPT: &str = "steps=5";
    let mesh = Mesh::start(setup).await?;
    mesh.run(PROMPT).await?;
    let first = list(&mesh).await?.pop().context("no run is listed")?;
    let run_id = || first.id.clone();

    let mut runs = 1;
    for events in [10_000, 1_000_000] {
        let wanted = usize::div_ceil(events, first.last_sequence as usize);
        many(wanted - runs, 64, async || mesh.run(PROMPT).await.map(drop)).await?;
        runs = wanted;
        sleep(SETTLE).await;

        let listing = median(|| timed(list(&mesh))).await?;
        let showing = median(|| {
            timed(async {
                let mut client = mesh.runs();
                client.get_run(GetRunRequest { run_id: run_id(), ..Default::default() }).await?;
                let journal = ListRunEventsRequest { run_id: run_id(), ..Default::default() };
                Ok(client.list_run_events(journal).await?)
            })
        })
        .await?;
        let request = CreateRunRequest { spec: Some(spec("steps=0")), ..Default::default() };
        let starting =
            median(|| timed(async { Ok(mesh.runs().create_run(request.clone()).await?) })).await?;
        println!("{events} events: start {starting:.2?}, list {listing:.2?}, show {showing:.2?}");
    }
    Ok(())
}

pub async fn soak(setup: &Setup) -> Result<()> {
    const RUNS_A_SECOND: usize = 10;
    let (mesh, mut seconds) = (Mesh::start(setup).await?, interval(Duration::from_secs(1)));
    for minute in 1..=20 {
        for _ in 0..60 {
            seconds.tick().await;
            many(RUNS_A_SECOND, RUNS_A_SECOND, async || mesh.run("steps=5").await).await?;
        }
        let Usage { proportional_mib, descriptors, .. } = Usage::of(&mesh)?;
        println!("minute {minute}: {proportional_mib:.0} MiB PSS, {descriptors} descriptors");
    }
    Ok(())
}

async fn list(mesh: &Mesh) -> Result<Vec<Run>> {
    Ok(mesh.runs().list_runs(ListRunsRequest::default()).await?.into_inner().runs)
}

async fn timed<T>(work: impl Future<Output = Result<T>>) -> Result<Duration> {
    let start = Instant::now();
    work.await.map(|_| start.elapsed())
}

/// Takes samples one at a time, with a pause so that none overlaps what the last one left to do.
async fn median(sample: impl AsyncFn() -> Result<Duration>) -> Result<Duration> {
    let apart = async || {
        sleep(Duration::from_millis(20)).await;
        sample().await
    };
    let mut times = many(SAMPLES, 1, apart).await?;
    times.sort();
    Ok(times[SAMPLES / 2])
}
