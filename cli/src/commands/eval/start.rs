//! `reins eval run`, and the options that it shares with `replay`.

use std::path::Path;

use anyhow::{Result, bail};
use reins_proto::v1::*;

use super::report::Reports;
use super::{Client, connect, datasets, outcome, upload};
use crate::client::Context;
use crate::commands::flags::parse_word;
use crate::dataset::{self, ReadOptions};
use crate::document::Problem;
use crate::error::{BadInput, Exit};
use crate::output::{self, Style};

#[derive(clap::Args)]
pub struct Args {
    /// A file of cases, which is stored under its name; or a stored NAME or NAME@VERSION
    dataset: String,
    /// Let a write with no canned result really run
    #[arg(long)]
    live_writes: bool,
    #[command(flatten)]
    read: ReadOptions,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct Options {
    /// The agent to try
    #[arg(long, value_name = "NAME")]
    pub agent: String,
    /// Its version, which may be a draft [default: the one that users get]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(1..))]
    agent_version: Option<i64>,
    /// Try the newest version of the agent and of all that it needs, drafts included
    #[arg(long, conflicts_with = "agent_version")]
    draft: bool,
    /// A Model to use in place of the agent's own
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// Trials of each case
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
    repeats: i32,
    /// Trials in flight at once
    #[arg(long, default_value_t = 4, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
    concurrency: i32,
    /// The experiment to compare with [default: the pinned one]
    #[arg(long, value_name = "ID")]
    baseline: Option<String>,
    /// A note on the experiment, such as a commit
    #[arg(long, value_name = "TEXT")]
    label: Option<String>,
    /// Print the experiment's id and return
    #[arg(long, conflicts_with_all = ["junit", "markdown"])]
    detach: bool,
    #[command(flatten)]
    reports: Reports,
    #[command(flatten)]
    gates: GateOptions,
    #[command(flatten)]
    scoring: ScoringOptions,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Gates (with none, any failed case fails)")]
struct GateOptions {
    /// The least value of a metric, such as completion_rate=0.9
    #[arg(long, value_name = "METRIC=VALUE", value_parser = parse_limit)]
    min: Vec<(String, f64)>,
    /// The greatest value of a metric, such as p95_seconds=10 or errors=2
    #[arg(long, value_name = "METRIC=VALUE", value_parser = parse_limit)]
    max: Vec<(String, f64)>,
    /// What else fails the experiment
    #[arg(long, value_name = "WHAT", value_delimiter = ',')]
    fail_on: Vec<Fault>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Fault {
    /// Task completion is significantly below the baseline's
    Regression,
    /// Any case does worse than in the baseline
    Broken,
    /// Any forbidden action
    Forbidden,
    /// Any failed trial
    Failure,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Scoring (a case's own settings come first)")]
struct ScoringOptions {
    /// exact, in-order, any-order or subset [default: in-order]
    #[arg(long, value_name = "MODE", value_parser = parse_word::<ToolOrder>)]
    tool_order: Option<ToolOrder>,
    /// exact, partial or ignored [default: partial]
    #[arg(long, value_name = "MODE", value_parser = parse_word::<ArgumentMatch>)]
    tool_arguments: Option<ArgumentMatch>,
    /// exact, contains, pattern, f1 or judge [default: contains]
    #[arg(long, value_name = "MODE", value_parser = parse_word::<AnswerMatch>)]
    answer_match: Option<AnswerMatch>,
    /// The token F1 that passes [default: 0.8]
    #[arg(long, value_name = "SCORE")]
    min_f1: Option<f64>,
    /// A built-in property or a CEL expression that must hold; repeat for more
    #[arg(long = "property", value_name = "PROPERTY")]
    properties: Vec<String>,
    /// What a good run looks like, for the judge
    #[arg(long, value_name = "TEXT")]
    rubric: Option<String>,
    /// A read Tool that scores each trial; repeat for more
    #[arg(long = "scorer", value_name = "TOOL")]
    scorers: Vec<String>,
    /// The Model that judges [default: the agent's own]
    #[arg(long, value_name = "MODEL")]
    judge: Option<String>,
    /// The judge's or a scorer's score that passes [default: 0.7]
    #[arg(long, value_name = "SCORE")]
    min_judge_score: Option<f64>,
}

fn parse_limit(text: &str) -> Result<(String, f64), &'static str> {
    let expected = "expected METRIC=VALUE, as in completion_rate=0.9";
    let (metric, value) = text.split_once('=').ok_or(expected)?;
    let (number, scale) = value.strip_suffix('%').map_or((value, 1.0), |percent| (percent, 100.0));
    Ok((metric.trim().replace('-', "_"), number.trim().parse::<f64>().or(Err(expected))? / scale))
}

pub async fn run(args: Args, cx: &Context) -> Result<()> {
    let path = Path::new(&args.dataset);
    let file =
        dataset::is_path(&args.dataset).then(|| dataset::read(path, &args.read)).transpose()?;
    let lines = Vec::from_iter(file.iter().flat_map(|file| &file.cases).map(|(line, _)| *line));
    let mut client = connect(cx).await?;
    let (dataset, dataset_version) = match file {
        Some(file) => {
            let stored =
                upload::store_file(&mut client, file, datasets::name_of(path), false).await?;
            stored.dataset.map(|dataset| (dataset.name, dataset.version)).unwrap_or_default()
        }
        None => {
            let (name, version) = datasets::split_version(&args.dataset);
            (name.into(), version)
        }
    };
    let spec = ExperimentSpec {
        dataset,
        dataset_version,
        live_writes: args.live_writes,
        ..Default::default()
    };
    start(&mut client, spec, args.options, cx).await.map_err(|error| {
        let Some((index, message)) = error.downcast_ref().and_then(upload::wrong_case) else {
            return error;
        };
        // A stored dataset has no file, and `eval export` prints one case to a line.
        let line = lines.get(index).copied().unwrap_or(index + 1);
        BadInput(Problem::new(line, message).at(&args.dataset)).into()
    })
}

/// Completes `spec` from the options, starts the experiment and follows it to its report.
pub async fn start(
    client: &mut Client,
    spec: ExperimentSpec,
    options: Options,
    cx: &Context,
) -> Result<()> {
    let Options { gates, scoring, reports, .. } = options;
    reports.check()?;
    let spec = ExperimentSpec {
        agent: options.agent,
        agent_version: options.agent_version.unwrap_or_default(),
        draft: options.draft,
        model: options.model.unwrap_or_default(),
        repeats: options.repeats,
        concurrency: options.concurrency,
        baseline_id: options.baseline.unwrap_or_default(),
        label: options.label.unwrap_or_default(),
        gates: Some(Gates {
            min: gates.min.into_iter().collect(),
            max: gates.max.into_iter().collect(),
            regression: gates.fail_on.contains(&Fault::Regression),
            broken: gates.fail_on.contains(&Fault::Broken),
            forbidden: gates.fail_on.contains(&Fault::Forbidden),
            failure: gates.fail_on.contains(&Fault::Failure),
        }),
        scoring: Some(Scoring {
            tool_order: scoring.tool_order.unwrap_or_default().into(),
            tool_arguments: scoring.tool_arguments.unwrap_or_default().into(),
            answer_match: scoring.answer_match.unwrap_or_default().into(),
            min_f1: scoring.min_f1,
            properties: scoring.properties,
            scorers: scoring.scorers,
            rubric: scoring.rubric.unwrap_or_default(),
            judge_model: scoring.judge.unwrap_or_default(),
            min_judge_score: scoring.min_judge_score,
            ..Default::default()
        }),
        ..spec
    };
    let request = CreateExperimentRequest { spec: Some(spec), ..Default::default() };
    let experiment =
        client.create_experiment(request).await?.into_inner().experiment.unwrap_or_default();
    output::warn(&experiment.warnings);
    if options.detach {
        if cx.json {
            return output::json(&experiment);
        }
        outln!("{}", experiment.id);
        return Ok(());
    }
    let id = experiment.id;
    output::note(Style::Faint, &format!("Experiment {id}"));
    tokio::select! {
        ended = outcome::wait(client.clone(), &id) => outcome::conclude(client, ended?, &reports, cx).await,
        _ = tokio::signal::ctrl_c() => {
            client.cancel_experiment(CancelExperimentRequest { experiment_id: id.clone() }).await?;
            output::note(Style::Attention, &format!("Cancelled. `reins eval show {id}` has what was done."));
            bail!(Exit::Interrupted)
        }
    }
}
