//! Two experiments side by side.

use reins_proto::v1::{CaseOutcome, CasePair, Comparison, Conclusion, Difference};

use super::page::Page;
use super::{amount, count, percent};
use crate::output::{self, Style};

pub fn write(page: &mut impl Page, summary: &Comparison, changes: &[CasePair]) {
    page.heading("Against the baseline");
    let Comparison { paired_cases, unpaired_cases, broken_cases, fixed_cases, .. } = *summary;
    let words = format!(
        "{} paired and {unpaired_cases} not; {broken_cases} broken and {fixed_cases} fixed since",
        count(paired_cases, "case"),
    );
    page.line(Style::Plain, &words, &summary.baseline_id);
    for warning in &summary.warnings {
        page.line(Style::Attention, "Warning:", warning);
    }
    write_metrics(page, summary);
    for kind in [Change::Broken, Change::Errored, Change::Fixed] {
        let cases: Vec<_> = changes.iter().filter(|case| Change::of(case) == kind).collect();
        if !cases.is_empty() {
            page.heading(kind.heading());
            page.list(&cases, |case| describe(case));
        }
    }
}

fn write_metrics(page: &mut impl Page, summary: &Comparison) {
    let Some(completion) = summary.differences.first() else { return };
    let rows: Vec<_> = summary.differences.iter().map(row).collect();
    page.table(
        ["Metric", "Baseline", "Candidate", "Change", "95% interval", "p", "Conclusion"],
        &rows,
    );
    let (style, words) = match completion.conclusion() {
        Conclusion::Worse => (Style::Bad, "Task completion is significantly worse."),
        Conclusion::Better => (Style::Good, "Task completion is significantly better."),
        Conclusion::Similar => {
            (Style::Plain, "Task completion is within 10 points of the baseline.")
        }
        _ => (Style::Attention, "There are too few cases to tell whether task completion changed."),
    };
    page.line(style, words, "");
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Change {
    Broken,
    /// The candidate has only errors.
    Errored,
    Fixed,
}

impl Change {
    pub fn of(case: &CasePair) -> Self {
        match rate(&case.candidate) {
            None => Self::Errored,
            after if after < rate(&case.baseline) => Self::Broken,
            _ => Self::Fixed,
        }
    }

    fn heading(self) -> &'static str {
        match self {
            Self::Broken => "Broken",
            Self::Errored => "Can no longer be scored",
            Self::Fixed => "Fixed",
        }
    }
}

fn rate(outcome: &Option<CaseOutcome>) -> Option<f64> {
    outcome.as_ref().filter(|outcome| !outcome.unscored).map(|outcome| outcome.completion_rate)
}

/// A changed case's title, and what happened to it.
pub(super) fn describe(case: &CasePair) -> (String, Vec<String>) {
    let worse = if Change::of(case) == Change::Fixed { &case.baseline } else { &case.candidate };
    let failure = worse.as_ref().map_or("", |outcome| &outcome.failure);
    let (before, after) = (percent(rate(&case.baseline)), percent(rate(&case.candidate)));
    let title = format!("{}: {}", case.case_id, output::line(&case.input, 60));
    (title, vec![format!("{before} to {after}; {failure}")])
}

pub fn row(difference: &Difference) -> [String; 7] {
    let Difference { metric, baseline, candidate, low, high, p_value, .. } = difference;
    let is_rate = !metric.starts_with("mean_");
    let value = |value: f64| if is_rate { percent(Some(value)) } else { amount(value) };
    let change = |change: f64| {
        let size =
            if is_rate { format!("{:.1}", change.abs() * 100.0) } else { amount(change.abs()) };
        format!("{}{size}", if change < 0.0 { '-' } else { '+' })
    };
    [
        metric.replace('_', " "),
        value(*baseline),
        value(*candidate),
        change(candidate - baseline),
        low.zip(*high)
            .map_or("-".into(), |(low, high)| format!("{} to {}", change(low), change(high))),
        format!("{p_value:.3}"),
        output::enum_word(difference.conclusion()).replace('-', " "),
    ]
}
