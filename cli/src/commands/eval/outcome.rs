//! Follows an experiment to its report.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use reins_mesh::retry::Backoff;
use reins_proto::v1::{Experiment, ExperimentState, GetExperimentRequest, ListTrialsRequest};

use super::report::{Report, Reports, Terminal};
use super::{Client, compare};
use crate::client::{Context, pages};
use crate::error::Exit;
use crate::output;

/// How long the gateway or the evaluator may be away before waiting ends.
const OUTAGE_LIMIT: Duration = Duration::from_secs(120);

/// Waits for an experiment to end, with a progress bar if there is a terminal.
pub async fn wait(mut client: Client, id: &str) -> Result<Experiment> {
    let style = ProgressStyle::with_template("{bar:40} {pos}/{len} trials, {eta} left")?;
    let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
    let mut backoff = Backoff::between(Duration::from_millis(50), Duration::from_secs(1));
    let mut heard = None::<Instant>;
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
            Err(_) if heard.get_or_insert_with(Instant::now).elapsed() < OUTAGE_LIMIT => {}
            Err(status) => {
                return Err(status)
                    .context(format!("the experiment goes on; see `reins eval show {id}`"));
            }
        }
        backoff.wait().await;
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
