//! Measurements of the mesh alone.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use reins_proto::v1::{
    CreateRunRequest, GetRunRequest, ListRunEventsRequest, ListRunsRequest, Run,
};
use tokio::time::{interval, sleep};

use crate::agent::{Setup, spec};
use crate::floor::Floor;
use crate::mesh::Mesh;
use crate::timing::{many, percentile, timed};
use crate::usage::{Usage, stored_bytes};

const SAMPLES: usize = 201;
const MINUTE: Duration = Duration::from_secs(60);

/// Long enough for what a run leaves to the background: its turn, its audit entries, its record.
pub const SETTLE: Duration = Duration::from_secs(2);

pub async fn first_token(setup: &Setup) -> Result<()> {
    let (mesh, floor) = (setup.mesh().await?, Floor::new(&setup.server)?);
    let through = median(async || Ok(mesh.run("steps=0").await?.first_token)).await?;
    let direct = median(async || Ok(floor.run("steps=0").await?.first_token)).await?;
    println!("{through:.2?} through the mesh, {direct:.2?} direct: {:.2?} added", through - direct);
    Ok(())
}

pub async fn waiting(setup: &Setup) -> Result<()> {
    const RUNS: usize = 10_000;
    let (mesh, start) = (setup.mesh().await?, Instant::now());
    let prompt = format!("steps=0 delay={}", MINUTE.as_millis());
    let outcomes = many(RUNS, RUNS, async || mesh.run(&prompt).await).await?;
    let time = start.elapsed();
    ensure!(time < 2 * MINUTE, "the runs took {time:.0?}, so they did not all wait at once");
    let each = Usage::of_each(&mesh)?;
    let peak = Usage::total(&each).peak_resident_mib;
    println!("{} runs finished in {time:.1?}, with a peak of {peak:.0} MiB", outcomes.len());
    for (name, Usage { peak_resident_mib, cpu, .. }) in each {
        println!("  {name}: a peak of {peak_resident_mib:.0} MiB, {cpu:.1?} of CPU");
    }
    Ok(())
}

pub async fn idle(setup: &Setup) -> Result<()> {
    let mesh = setup.mesh().await?;
    mesh.run("steps=5").await?;
    sleep(SETTLE).await;
    let before = Usage::of_each(&mesh)?;
    sleep(MINUTE).await;
    let mut each = Usage::of_each(&mesh)?;
    for (name, usage) in &mut each {
        let used = before.get(name).and_then(|before| usage.cpu.checked_sub(before.cpu));
        usage.cpu = used.with_context(|| format!("{name} was restarted"))?;
    }
    let describe = |Usage { resident_mib, proportional_mib, cpu, .. }: &Usage| {
        let share = 100.0 * cpu.div_duration_f64(MINUTE);
        format!("{proportional_mib:.0} MiB PSS, {resident_mib:.0} MiB RSS, {share:.2}% of a core")
    };
    println!("{}", describe(&Usage::total(&each)));
    for (name, usage) in &each {
        println!("  {name}: {}", describe(usage));
    }
    Ok(())
}

pub async fn growth(setup: &Setup) -> Result<()> {
    let mesh = setup.mesh().await?;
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
    let mesh = setup.mesh().await?;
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
    let (mesh, mut seconds) = (setup.mesh().await?, interval(Duration::from_secs(1)));
    for minute in 1..=20 {
        for _ in 0..60 {
            seconds.tick().await;
            many(RUNS_A_SECOND, RUNS_A_SECOND, async || mesh.run("steps=5").await).await?;
        }
        let Usage { proportional_mib, descriptors, .. } = Usage::total(&Usage::of_each(&mesh)?);
        println!("minute {minute}: {proportional_mib:.0} MiB PSS, {descriptors} descriptors");
    }
    Ok(())
}

async fn list(mesh: &Mesh) -> Result<Vec<Run>> {
    Ok(mesh.runs().list_runs(ListRunsRequest::default()).await?.into_inner().runs)
}

/// Takes samples one at a time, with a pause so that none overlaps what the last one left to do.
async fn median(sample: impl AsyncFn() -> Result<Duration>) -> Result<Duration> {
    let apart = async || {
        sleep(Duration::from_millis(20)).await;
        sample().await
    };
    Ok(percentile(&mut many(SAMPLES, 1, apart).await?, 50))
}
