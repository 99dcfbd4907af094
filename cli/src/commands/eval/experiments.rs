//! `reins eval show | list | cancel | delete | pin`

use anyhow::Result;
use reins_proto::v1::*;

use super::connect;
use super::outcome::{conclude, wait};
use super::report::{self, Reports};
use crate::client::{Context, pages};
use crate::output::{self, Table};

#[derive(clap::Args)]
pub struct ShowArgs {
    id: String,
    #[command(flatten)]
    reports: Reports,
}

#[derive(clap::Args)]
pub struct ListArgs {
    /// Only this agent's experiments
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Only experiments on this dataset
    #[arg(long, value_name = "NAME")]
    dataset: Option<String>,
    /// The most to list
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
