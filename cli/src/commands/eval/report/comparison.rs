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

    let (broken, fixed): (Vec<_>, Vec<_>) = changes.iter().partition(|case| is_broken(case));
    for (heading, cases) in [("Broken", broken), ("Fixed", fixed)] {
        if !cases.is_empty() {
            page.heading(heading);
            page.list(&cases, |case| describe(case));
        }
    }
}

fn rate(outcome: &Option<CaseOutcome>) -> Option<f64> {
    outcome.as_ref().map(|outcome| outcome.completion_rate)
}

pub(super) fn is_broken(case: &CasePair) -> bool {
    rate(&case.candidate) < rate(&case.baseline)
}

/// A changed case's title, and what happened to it.
pub(super) fn describe(case: &CasePair) -> (String, Vec<String>) {
    let worse = if is_broken(case) { &case.candidate } else { &case.baseline };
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
    // A few cases that happen to agree give an interval of no width, which would look certain.
    let doubtful = difference.conclusion() == Conclusion::TooFewCases && low == high;
    let interval = if doubtful { None } else { low.zip(*high) };
    [
        metric.replace('_', " "),
        value(*baseline),
        value(*candidate),
        change(candidate - baseline),
        interval.map_or("-".into(), |(low, high)| format!("{} to {}", change(low), change(high))),
        format!("{p_value:.3}"),
        output::enum_word(difference.conclusion()).replace('-', " "),
    ]
}
