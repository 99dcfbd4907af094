//! What schedules cost at rest and how late they start, and how soon a webhook is told.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::routing::post;
use axum::{Json, Router};
use reins_proto::time;
use reins_proto::v1::resource::Spec;
use reins_proto::v1::resource_service_client::ResourceServiceClient;
use reins_proto::v1::secret_service_client::SecretServiceClient;
use reins_proto::v1::set_secret_request::Source;
use reins_proto::v1::{
    ApplyResourcesRequest, ExecuteRunRequest, ListRunsRequest, Resource, RunSpec, Schedule,
    SetSecretRequest, Webhook,
};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::mesh::Mesh;
use crate::usage::Usage;
use crate::{stand_in, timing};

const SCHEDULES: i64 = 10_000;
const REST: Duration = Duration::from_secs(60);
const MINUTES: i64 = 3;
const EVENTS: usize = 100;

pub async fn measure(reins: &Path) -> Result<()> {
    let resources = json!([
        {"kind": "Model", "name": "main", "api": "openai-chat", "base_url": stand_in::serve_apart().await?, "model": "any"},
        {"kind": "Agent", "name": "clerk", "model": "main"},
    ]);
    let settings = [("REINS_EMBEDDING_MODEL", "off")];
    let mesh = Mesh::start_in(&std::env::temp_dir(), reins, &settings, Some(resources)).await?;

    let without = load_at_rest(&mesh).await?;
    apply(&mesh, schedules(|minute| format!("{minute} 0 29 2 *"))).await?;
    let with = load_at_rest(&mesh).await?;
    println!("At rest: {without:.2}% of a core, and {with:.2}% with {SCHEDULES} schedules");
    timing::report("From an event to its webhook", webhook_delays(&mesh).await?);
    let delays = start_delays(&mesh).await?;
    println!("The latest start: {:.1?}", delays.iter().max().context("no run started")?);
    timing::report("From a schedule's time to its run", delays);
    Ok(())
}

/// Spreads the schedules over the minutes of an hour.
fn schedules(cron: impl Fn(i64) -> String) -> impl Iterator<Item = (String, Spec)> {
    (0..SCHEDULES).map(move |number| {
        let (agent, input) = ("clerk".into(), "Report.".into());
        (
            format!("report-{number}"),
            Spec::Schedule(Schedule {
                cron: cron(number % 60),
                agent,
                input,
                ..Default::default()
            }),
        )
    })
}

async fn apply(mesh: &Mesh, specs: impl IntoIterator<Item = (String, Spec)>) -> Result<()> {
    let resources = specs.into_iter().map(|(name, spec)| Resource {
        name,
        spec: Some(spec),
        ..Default::default()
    });
    let request = ApplyResourcesRequest { resources: resources.collect(), ..Default::default() };
    ResourceServiceClient::new(mesh.gateway.clone()).apply_resources(request).await?;
    Ok(())
}

async fn load_at_rest(mesh: &Mesh) -> Result<f64> {
    let cpu = || anyhow::Ok(Usage::total(&Usage::of_each(mesh)?).cpu);
    sleep(Duration::from_secs(5)).await;
    let before = cpu()?;
    sleep(REST).await;
    Ok(100.0 * (cpu()? - before).div_duration_f64(REST))
}

async fn start_delays(mesh: &Mesh) -> Result<Vec<Duration>> {
    apply(mesh, schedules(|minute| format!("{minute} * * * *"))).await?;
    let first = time::now() / 60_000 + 1;
    sleep(Duration::from_millis(((first + MINUTES) * 60_000 - 30_000 - time::now()) as u64)).await;
    let request = ListRunsRequest {
        page_size: 1000,
        start_time: Some(time::timestamp(first * 60_000)),
        ..Default::default()
    };
    let runs = mesh.runs().list_runs(request).await?.into_inner().runs;
    let is_due = |number: &i64| (first..first + MINUTES).any(|minute| minute % 60 == number % 60);
    let due = (0..SCHEDULES).filter(is_due).count();
    ensure!(runs.len() == due, "{due} times started {} runs", runs.len());
    let delay = |created: i64| Duration::from_millis((created % 60_000) as u64);
    Ok(runs.iter().flat_map(|run| run.create_time.as_ref().map(time::millis)).map(delay).collect())
}

async fn webhook_delays(mesh: &Mesh) -> Result<Vec<Duration>> {
    let arrivals = Arc::new(Mutex::new(Vec::new()));
    let seen = arrivals.clone();
    let receive = async move |Json(event): Json<Value>| {
        seen.lock().expect("nobody panics").push((event["data"]["run_id"].clone(), time::now()));
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, Router::new().route("/", post(receive))).into_future());

    let source = Some(Source::Value("A".repeat(40)));
    let request =
        SetSecretRequest { name: "signing".into(), hosts: vec!["127.0.0.1".into()], source };
    SecretServiceClient::new(mesh.gateway.clone()).set_secret(request).await?;
    let hook = Webhook {
        url,
        secret: "signing".into(),
        events: vec!["run.ended".into()],
        ..Default::default()
    };
    apply(mesh, [("bench".into(), Spec::Webhook(hook))]).await?;

    let mut runs = Vec::new();
    for _ in 0..EVENTS {
        let spec = RunSpec { agent: "clerk".into(), input: "Hello".into(), ..Default::default() };
        let request = ExecuteRunRequest { spec: Some(spec), ..Default::default() };
        runs.extend(mesh.runs().execute_run(request).await?.into_inner().run);
        sleep(Duration::from_millis(fastrand::u64(..600))).await;
    }
    sleep(Duration::from_secs(3)).await;
    let arrivals = arrivals.lock().expect("nobody panics");
    let delays = runs.iter().map(|run| {
        let (_, arrived) =
            arrivals.iter().find(|(id, _)| *id == run.id).context("an event was not told")?;
        Ok(Duration::from_millis((arrived - run.end_time.as_ref().map_or(0, time::millis)) as u64))
    });
    delays.collect()
}
