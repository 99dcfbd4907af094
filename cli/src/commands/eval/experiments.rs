//! `reins eval show | list | cancel | delete | pin`, and following an experiment to its report.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use reins_proto::v1::*;

use super::report::{self, Markdown, Report, Terminal};
use super::{Client, compare, connect};
use crate::client::{Context, pages};
use crate::error::{BadInput, Exit};
use crate::output::{self, Table};

/// How long the gateway or the evaluator may be away before waiting ends.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Reports {
    /// Also write a JUnit XML report
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Also write a Markdown report
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
}

impl Reports {
    /// Finds a wrong path before the experiment is paid for.
    pub fn check(&self) -> Result<()> {
        self.save(String::new, |_| {})
    }

    /// Writes those that were asked for.
    pub fn save(
        &self,
        junit: impl FnOnce() -> String,
        markdown: impl FnOnce(&mut Markdown),
    ) -> Result<()> {
        if let Some(path) = &self.junit {
            save(path, &junit())?;
        }
        if let Some(path) = &self.markdown {
            let mut page = Markdown::default();
            markdown(&mut page);
            save(path, &page.0)?;
        }
        Ok(())
    }
}

fn save(path: &Path, text: &str) -> Result<()> {
    let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
    let written = folder.and_then(|()| fs::write(path, text));
    Ok(written.map_err(|error| BadInput(format!("cannot write {}: {error}", path.display())))?)
}

#[derive(clap::Args)]
pub struct ShowArgs {
    id: String,
    #[command(flatten)]
    reports: Reports,
}

#[derive(clap::Args)]
pub struct ListArgs {
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    #[arg(long, value_name = "NAME")]
    dataset: Option<String>,
    #[arg(long, default_value_t = 50, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
}

#[derive(clap::Args)]
pub struct PinArgs {
    id: String,
    /// Remove the pin
    #[arg(long)]
    undo: bool,
}

pub async fn show(ShowArgs { id, reports }: ShowArgs, cx: &Context) -> Result<()> {
    let mut client = connect(cx).await?;
    let experiment = wait(client.clone(), &id).await?;
    output::warn(&experiment.warnings);
    conclude(&mut client, experiment, &reports, cx).await
}

/// Waits for an experiment to end, with a progress bar if there is a terminal.
pub async fn wait(mut client: Client, id: &str) -> Result<Experiment> {
    let style = ProgressStyle::with_template("{bar:40} {pos}/{len} trials, {eta} left")?;
    let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
    let (mut pause, mut heard) = (Duration::from_millis(50), None::<Instant>);
    loop {
        match client.get_experiment(GetExperimentRequest { experiment_id: id.into() }).await {
            Ok(response) => {
                let experiment = response.into_inner().experiment.unwrap_or_default();
                if experiment.state() != ExperimentState::Running {
                    return Ok(experiment);
                }
                bar.set_length(experiment.total_trials as u64);
                bar.set_position(experiment.finished_trials as u64);
                heard = Some(Instant::now());
            }
            Err(status) if !reins_mesh::error::is_transient(&status) => return Err(status.into()),
            Err(_) if heard.get_or_insert_with(Instant::now).elapsed() < PATIENCE => {}
            Err(status) => {
                return Err(status)
                    .context(format!("the experiment goes on; see `reins eval show {id}`"));
            }
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 3 / 2).min(Duration::from_secs(1));
    }
}

/// Reports on an experiment that has ended, and fails unless it passed.
pub async fn conclude(
    client: &mut Client,
    experiment: Experiment,
    reports: &Reports,
    cx: &Context,
) -> Result<()> {
    let trials = pages(usize::MAX, async |page_token| {
        let experiment_id = experiment.id.clone();
        let request =
            ListTrialsRequest { experiment_id, page_size: 1000, page_token, ..Default::default() };
        let page = client.list_trials(request).await?.into_inner();
        Ok((page.trials, page.next_page_token))
    });
    let trials = trials.await?;
    let changes = match &experiment.comparison {
        None => Vec::new(),
        Some(stored) => match compare::fetch(client, &stored.baseline_id, &experiment.id).await {
            // The baseline has since been deleted.
            Err(status) if status.code() == tonic::Code::NotFound => Vec::new(),
            compared => compared?.cases,
        },
    };
    let report = Report { experiment, trials, changes };
    if cx.json {
        output::print_json(&report.json()?);
    } else {
        report.write(&mut Terminal::default());
    }
    reports.save(|| report.junit(), |page| report.markdown(page))?;
    ensure!(report.experiment.passed, Exit::Failure);
    Ok(())
}

pub async fn list(args: ListArgs, cx: &Context) -> Result<()> {
    let mut client = connect(cx).await?;
    let experiments = pages(args.limit as usize, async |page_token| {
        let request = ListExperimentsRequest {
            page_size: args.limit.min(1000) as i32,
            page_token,
            agent: args.agent.clone().unwrap_or_default(),
            dataset: args.dataset.clone().unwrap_or_default(),
        };
        let page = client.list_experiments(request).await?.into_inner();
        Ok((page.experiments, page.next_page_token))
    });
    let experiments = experiments.await?;
    if cx.json {
        return output::json(&ListExperimentsResponse { experiments, ..Default::default() });
    }
    let mut table =
        Table::new(["ID", "AGENT", "DATASET", "STATE", "TRIALS", "COMPLETION", "STARTED", "LABEL"]);
    for experiment in &experiments {
        let spec = experiment.spec.clone().unwrap_or_default();
        table.row([
            &experiment.id,
            &format!("{}@{}", spec.agent, spec.agent_version),
            &format!("{}@{}", spec.dataset, spec.dataset_version),
            &format!(
                "{}{}",
                report::state(experiment),
                if experiment.pinned { ", pinned" } else { "" }
            ),
            &format!("{}/{}", experiment.finished_trials, experiment.total_trials),
            &report::percent(
                experiment.metrics.as_ref().and_then(|metrics| metrics.completion_rate),
            ),
            &output::time(experiment.create_time),
            &spec.label,
        ]);
    }
    table.print("No experiments. Start one with `reins eval run`.");
    Ok(())
}

pub async fn cancel(experiment_id: String, cx: &Context) -> Result<()> {
    let response =
        connect(cx).await?.cancel_experiment(CancelExperimentRequest { experiment_id }).await?;
    let experiment = response.into_inner().experiment.unwrap_or_default();
    if cx.json {
        return output::json(&experiment);
    }
    let (state, done, all) = (
        output::enum_word(experiment.state()),
        experiment.finished_trials,
        experiment.total_trials,
    );
    outln!("Experiment {} is {state}, with {done} of {all} trials", experiment.id);
    Ok(())
}

pub async fn delete(id: String, cx: &Context) -> Result<()> {
    let request = DeleteExperimentRequest { experiment_id: id.clone() };
    let response = connect(cx).await?.delete_experiment(request).await?;
    if cx.json {
        return output::json(response.get_ref());
    }
    outln!("Experiment {id} is deleted");
    Ok(())
}

pub async fn pin(PinArgs { id, undo }: PinArgs, cx: &Context) -> Result<()> {
    let request = PinBaselineRequest { experiment_id: id.clone(), unpin: undo };
    let experiment =
        connect(cx).await?.pin_baseline(request).await?.into_inner().experiment.unwrap_or_default();
    if cx.json {
        return output::json(&experiment);
    }
    let ExperimentSpec { agent, dataset, .. } = experiment.spec.unwrap_or_default();
    outln!(
        "Experiment {id} is {} the baseline of {agent} on {dataset}",
        if undo { "not" } else { "now" }
    );
    Ok(())
}
