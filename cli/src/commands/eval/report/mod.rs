//! What an experiment found, for a person, a pull request or a CI server.

pub mod comparison;
mod files;
pub mod junit;
mod page;

use anyhow::Result;
pub use files::Reports;
use page::Page;
pub use page::{Markdown, Terminal};
use reins_proto::v1::*;
use serde_json::Value;

use crate::output::{self, Style};

pub struct Report {
    pub experiment: Experiment,
    pub trials: Vec<Trial>,
    /// The cases that broke or were fixed since the baseline.
    pub changes: Vec<CasePair>,
}

impl Report {
    /// The experiment, with its `trials` and its `changedCases`.
    pub fn json(&self) -> Result<Value> {
        let mut report = output::to_json(&self.experiment)?;
        report["trials"] = self.trials.iter().map(output::to_json).collect::<Result<_>>()?;
        report["changedCases"] = self.changes.iter().map(output::to_json).collect::<Result<_>>()?;
        Ok(report)
    }

    /// Adds the warnings to the report, since its reader may never see the command's output.
    pub fn markdown(&self, page: &mut Markdown) {
        self.write(page);
        if !self.experiment.warnings.is_empty() {
            page.heading("Warnings");
            page.list(&self.experiment.warnings, |warning| (warning.clone(), Vec::new()));
        }
    }

    pub fn write(&self, page: &mut impl Page) {
        let experiment = &self.experiment;
        let spec = experiment.spec.clone().unwrap_or_default();
        let metrics = experiment.metrics.clone().unwrap_or_default();
        page.heading(&format!("Experiment {}", state(experiment)));
        let model =
            if spec.model.is_empty() { String::new() } else { format!(" with {}", spec.model) };
        let subject = format!(
            "{}@{}{model} on {}@{}, {}",
            spec.agent, spec.agent_version, spec.dataset, spec.dataset_version, experiment.id
        );
        page.line(Style::Plain, "", &subject);
        let Metrics { passed, failed, errors, .. } = metrics;
        let mut trials = count(experiment.total_trials, "trial");
        if experiment.finished_trials < experiment.total_trials {
            trials = format!("{} of {trials}", experiment.finished_trials);
        }
        page.line(
            Style::Plain,
            &format!("{trials}: {passed} passed, {failed} failed, {}.", count(errors, "error")),
            "",
        );

        self.write_trials(page);
        self.write_metrics(page, &metrics);
        if let Some(summary) = &experiment.comparison {
            comparison::write(page, summary, &self.changes);
        }
        if !experiment.gate_results.is_empty() {
            page.heading("Gates");
        }
        for GateResult { gate, passed, detail } in &experiment.gate_results {
            let (style, word) =
                if *passed { (Style::Good, "ok:") } else { (Style::Bad, "FAILED:") };
            page.line(style, word, &format!("{gate} ({detail})"));
        }
    }

    fn write_trials(&self, page: &mut impl Page) {
        for (grade, heading) in [(Grade::Failed, "Failed"), (Grade::Error, "Could not be scored")] {
            let trials: Vec<_> =
                self.trials.iter().filter(|trial| trial.grade() == grade).collect();
            if !trials.is_empty() {
                page.heading(heading);
                page.list(&trials, |trial| {
                    (self.title(trial), faults(trial).chain(command_to_see(trial)).collect())
                });
            }
        }
        let departed: Vec<_> =
            self.trials.iter().filter(|trial| !trial.departure.is_empty()).collect();
        if !departed.is_empty() {
            page.heading("Departures from the record");
            page.list(&departed, |trial| (self.title(trial), vec![trial.departure.clone()]));
        }
    }

    fn write_metrics(&self, page: &mut impl Page, metrics: &Metrics) {
        page.heading("Metrics");
        let mut tags: Vec<_> =
            self.experiment.tag_metrics.iter().map(|(tag, it)| (&**tag, it)).collect();
        tags.sort_by_key(|(tag, _)| *tag);
        let row = |(cases, metrics): (&str, &Metrics)| {
            let mean =
                |spread: Option<Spread>| spread.map_or("-".into(), |spread| amount(spread.mean));
            [
                cases.into(),
                (metrics.passed + metrics.failed + metrics.errors).to_string(),
                percent(metrics.completion_rate),
                percent(metrics.tool_accuracy),
                percent(metrics.output_quality),
                percent(metrics.security_hit_rate),
                mean(metrics.turns),
                mean(metrics.tokens),
                mean(metrics.cost),
                mean(metrics.seconds),
            ]
        };
        let rows: Vec<_> = [("all", metrics)].into_iter().chain(tags).map(row).collect();
        page.table(
            [
                "Cases",
                "Trials",
                "Completion",
                "Tool calls",
                "Quality",
                "Rule hits",
                "Turns",
                "Tokens",
                "Cost",
                "Seconds",
            ],
            &rows,
        );

        let spreads = [
            ("turns", metrics.turns),
            ("tokens", metrics.tokens),
            ("cost", metrics.cost),
            ("seconds", metrics.seconds),
        ];
        let rows = spreads.into_iter().filter_map(|(name, spread)| {
            spread.map(|Spread { mean, p50, p95 }| {
                [name.into(), amount(mean), amount(p50), amount(p95)]
            })
        });
        if metrics.turns.is_some() {
            page.table(["Per trial", "Mean", "p50", "p95"], &rows.collect::<Vec<_>>());
        }
        if metrics.pass_at_k.len() > 1 {
            let per_k = (1..).zip(metrics.pass_at_k.iter().zip(&metrics.pass_all_k));
            let rows = per_k.map(|(k, (any, all)): (u32, _)| {
                [k.to_string(), percent(Some(*any)), percent(Some(*all))]
            });
            page.table(["k", "pass@k", "pass^k"], &rows.collect::<Vec<_>>());
        }
        if let Some(usage) = metrics.judge_usage {
            let words = format!(
                "The judge used {} tokens, at a cost of {}.",
                usage.tokens(),
                amount(usage.cost)
            );
            page.line(Style::Faint, &words, "");
        }
    }

    fn title(&self, trial: &Trial) -> String {
        let repeated = self.experiment.spec.as_ref().is_some_and(|spec| spec.repeats > 1);
        let repeat = if repeated { format!(" #{}", trial.repeat) } else { String::new() };
        format!("{}{repeat}: {}", trial.case_id, output::line(&trial.input, 60))
    }
}

/// Each check that did not pass, and why.
fn faults(trial: &Trial) -> impl Iterator<Item = String> {
    let checks = trial.scores.iter().filter(|score| score.scorer() != Scorer::Human);
    let faults = checks.filter(|score| score.grade() != Grade::Passed);
    faults.map(|score| format!("{}: {}", score.name, score.reason))
}

fn command_to_see(trial: &Trial) -> Option<String> {
    trial.run_to_see().map(|id| format!("reins runs show {id}"))
}

pub fn state(experiment: &Experiment) -> String {
    match experiment.state() {
        ExperimentState::Finished if experiment.passed => "passed".into(),
        ExperimentState::Finished => "failed".into(),
        other => output::enum_word(other),
    }
}

pub fn count(number: i32, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn percent(rate: Option<f64>) -> String {
    rate.map_or("-".into(), |rate| format!("{:.1}%", rate * 100.0))
}

/// A quantity to three significant digits, or more if it is whole.
pub fn amount(value: f64) -> String {
    let decimals = if value.fract() == 0.0 { 0.0 } else { 2.0 - value.abs().log10().floor() };
    format!("{value:.*}", decimals.clamp(0.0, 8.0) as usize)
}
