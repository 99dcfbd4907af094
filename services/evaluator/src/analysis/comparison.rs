//! Two experiments, paired case by case.

use std::cmp::Ordering;
use std::collections::HashMap;

use reins_proto::v1::{
    CaseOutcome, CasePair, Comparison, Conclusion, Difference, Grade, Scorer, Trial,
};

use super::measure::Measure;
use super::stats::{self, EPSILON, Mean};
use crate::text::cut;

const SIGNIFICANCE: f64 = 0.05;
/// Fewer changed cases than this can all fall the same way by chance more than 5% of the time.
const MIN_CHANGED: usize = 5;
/// A difference within this share is of no practical interest.
pub(super) const MARGIN: f64 = 0.1;
/// Even with no change seen, fewer cases than this leave room for one in ten to differ.
pub(super) const MIN_CASES_FOR_SIMILAR: usize = 30;

/// What an experiment achieved on each case, in the dataset's order.
#[derive(Default)]
pub struct Results(Vec<CaseResult>);

#[derive(Default)]
struct CaseResult {
    id: String,
    input: String,
    means: [Mean; Measure::ALL.len()],
    failure: String,
    /// The first check that could not be made.
    error: String,
    run_id: String,
}

impl Results {
    /// The trials of one case must come together.
    pub fn add(&mut self, trial: &Trial) {
        let run_id = || trial.run_to_see().unwrap_or_default().to_owned();
        if self.0.last().is_none_or(|case| case.id != trial.case_id) {
            let (id, input) = (trial.case_id.clone(), cut(&trial.input, 200));
            self.0.push(CaseResult { id, input, run_id: run_id(), ..CaseResult::default() });
        }
        let Some(case) = self.0.last_mut() else { return };
        for (mean, measure) in case.means.iter_mut().zip(Measure::ALL) {
            measure.of(trial).into_iter().for_each(|value| mean.add(value));
        }
        let first = |grade| {
            let mut checks = trial.scores.iter().filter(|score| score.scorer() != Scorer::Human);
            let check = checks.find(|score| score.grade() == grade)?;
            Some(cut(&format!("{}: {}", check.name, check.reason), 400))
        };
        if let Some(failure) = first(Grade::Failed)
            && case.failure.is_empty()
        {
            case.failure = failure;
            case.run_id = run_id();
        }
        if case.error.is_empty() {
            case.error = first(Grade::Error).unwrap_or_default();
        }
    }
}

impl CaseResult {
    fn mean(&self, measure: Measure) -> Option<f64> {
        self.means[measure as usize].get()
    }

    fn is_graded(&self) -> bool {
        self.mean(Measure::Completion).is_some()
    }

    fn outcome(&self) -> CaseOutcome {
        CaseOutcome {
            completion_rate: self.mean(Measure::Completion).unwrap_or_default(),
            failure: if self.is_graded() { &self.failure } else { &self.error }.clone(),
            run_id: self.run_id.clone(),
            unscored: !self.is_graded(),
        }
    }
}

/// The cases of both experiments, baseline first.
pub struct Paired<'a> {
    /// Those that have a grade in both.
    pairs: Vec<(&'a CaseResult, &'a CaseResult)>,
    /// Those that have only errors in one or both.
    unscored: Vec<(&'a CaseResult, &'a CaseResult)>,
    unpaired: usize,
}

impl<'a> Paired<'a> {
    pub fn new(baseline: &'a Results, candidate: &'a Results) -> Self {
        let before: HashMap<_, _> = baseline.0.iter().map(|case| (&case.id, case)).collect();
        let shared = candidate.0.iter().filter_map(|case| Some((*before.get(&case.id)?, case)));
        let (pairs, unscored): (Vec<_>, Vec<_>) = shared.partition(|pair| change(pair).is_some());
        let distinct = baseline.0.len() + candidate.0.len() - pairs.len() - unscored.len();
        Self { unpaired: distinct - pairs.len(), pairs, unscored }
    }

    pub fn comparison(&self) -> Comparison {
        Comparison {
            paired_cases: self.pairs.len() as i32,
            unpaired_cases: self.unpaired as i32,
            broken_cases: self.moved(Ordering::Less).count() as i32,
            fixed_cases: self.moved(Ordering::Greater).count() as i32,
            errored_cases: self.errored().count() as i32,
            differences: Measure::ALL.into_iter().filter_map(|m| self.difference(m)).collect(),
            ..Default::default()
        }
    }

    /// Broken cases, those that now have only errors, fixed ones, and the rest if they are wanted.
    pub fn cases(&self, unchanged: bool) -> impl Iterator<Item = CasePair> {
        let changed =
            self.moved(Ordering::Less).chain(self.errored()).chain(self.moved(Ordering::Greater));
        let had_errors = self.unscored.iter().filter(|(baseline, _)| !baseline.is_graded());
        let rest = unchanged.then(|| had_errors.chain(self.moved(Ordering::Equal)));
        let pairs = changed.chain(rest.into_iter().flatten());
        pairs.map(|(baseline, candidate)| CasePair {
            case_id: candidate.id.clone(),
            input: candidate.input.clone(),
            baseline: Some(baseline.outcome()),
            candidate: Some(candidate.outcome()),
        })
    }

    fn errored(&self) -> impl Iterator<Item = &(&'a CaseResult, &'a CaseResult)> {
        self.unscored.iter().filter(|(baseline, _)| baseline.is_graded())
    }

    fn moved(&self, way: Ordering) -> impl Iterator<Item = &(&'a CaseResult, &'a CaseResult)> {
        self.pairs.iter().filter(move |pair| change(pair) == Some(way))
    }

    fn difference(&self, measure: Measure) -> Option<Difference> {
        let values = self.pairs.iter().filter_map(|(a, b)| a.mean(measure).zip(b.mean(measure)));
        let baseline = stats::mean(values.clone().map(|(before, _)| before))?;
        let candidate = stats::mean(values.clone().map(|(_, after)| after))?;
        let changes: Vec<_> = values.map(|(before, after)| after - before).collect();
        // A rate cannot move further than all the way, however few the cases.
        let reach = if measure.is_rate() { 1.0 } else { f64::INFINITY };
        let interval =
            stats::interval(&changes).map(|(low, high)| (low.max(-reach), high.min(reach)));

        let rose = candidate > baseline;
        let falls: Vec<_> =
            changes.iter().map(|&change| if rose { -change } else { change }).collect();
        let p_value = stats::p_paired_fall(&falls);
        let changed = changes.iter().filter(|change| change.abs() > EPSILON).count();
        let margin = if measure.is_rate() { MARGIN } else { MARGIN * baseline };
        let narrow = interval.is_some_and(|(low, high)| -margin <= low && high <= margin);
        let conclusion = if p_value < SIGNIFICANCE && changed >= MIN_CHANGED {
            if rose == measure.higher_is_better() { Conclusion::Better } else { Conclusion::Worse }
        } else if narrow && changes.len() >= MIN_CASES_FOR_SIMILAR {
            Conclusion::Similar
        } else {
            Conclusion::TooFewCases
        };
        let interval = stats::shown_interval(interval, conclusion);
        Some(Difference {
            metric: measure.name().into(),
            cases: changes.len() as i32,
            baseline,
            candidate,
            low: interval.map(|(low, _)| low),
            high: interval.map(|(_, high)| high),
            p_value,
            conclusion: conclusion.into(),
        })
    }
}

fn change((baseline, candidate): &(&CaseResult, &CaseResult)) -> Option<Ordering> {
    candidate.mean(Measure::Completion)?.partial_cmp(&baseline.mean(Measure::Completion)?)
}
