//! Metrics of trials, which pass by one at a time so that no experiment need fit in memory.

use std::collections::HashMap;

use reins_proto::v1::{Grade, Metrics, Scorer, Spread, Trial};

use super::measure::Measure;
use super::stats::{Mean, all_drawn_from, mean, quantile};

/// The metrics of an experiment, overall and by tag.
#[derive(Default)]
pub struct Summary {
    overall: Tally,
    by_tag: HashMap<String, Tally>,
}

impl Summary {
    /// The trials of one case must come together.
    pub fn add(&mut self, trial: &Trial) {
        self.overall.add(trial);
        for tag in &trial.tags {
            self.by_tag.entry(tag.clone()).or_default().add(trial);
        }
    }

    pub fn finish(self) -> (Metrics, HashMap<String, Metrics>) {
        let by_tag = self.by_tag.into_iter().map(|(tag, tally)| (tag, tally.finish()));
        (self.overall.finish(), by_tag.collect())
    }
}

#[derive(Default)]
struct Tally {
    counts: Metrics,
    values: [Vec<f64>; Measure::ALL.len()],
    /// The case whose trials are coming in.
    case_id: String,
    case_passed: u32,
    case_graded: u32,
    /// For each k, pass@k and pass^k over the cases that have k graded trials.
    by_k: Vec<(Mean, Mean)>,
}

impl Tally {
    fn add(&mut self, trial: &Trial) {
        if trial.case_id != self.case_id {
            self.close_case();
            self.case_id.clone_from(&trial.case_id);
        }
        let (counts, grade) = (&mut self.counts, trial.grade());
        match grade {
            Grade::Passed => counts.passed += 1,
            Grade::Failed => counts.failed += 1,
            Grade::Error | Grade::Unspecified => counts.errors += 1,
        }
        self.case_passed += u32::from(grade == Grade::Passed);
        self.case_graded += u32::from(matches!(grade, Grade::Passed | Grade::Failed));

        let graded = |grade| trial.scores.iter().filter(move |score| score.grade() == grade);
        counts.forbidden +=
            i32::from(graded(Grade::Failed).any(|s| s.scorer() == Scorer::Forbidden));
        counts.scorer_errors += graded(Grade::Error).count() as i32;
        counts.departures += i32::from(!trial.departure.is_empty());
        if let Some(usage) = trial.judge_usage {
            *counts.judge_usage.get_or_insert_default() += usage;
        }
        for (values, measure) in self.values.iter_mut().zip(Measure::ALL) {
            values.extend(measure.of(trial));
        }
    }

    fn close_case(&mut self) {
        let (passed, graded) = (self.case_passed, self.case_graded);
        self.case_passed = 0;
        self.case_graded = 0;
        self.by_k.resize(self.by_k.len().max(graded as usize), Default::default());
        for (k, (any, all)) in (1..=graded).zip(&mut self.by_k) {
            any.add(1.0 - all_drawn_from(graded - passed, graded, k));
            all.add(all_drawn_from(passed, graded, k));
        }
    }

    fn finish(mut self) -> Metrics {
        self.close_case();
        let [completion, tools, quality, hits, turns, tokens, cost, seconds] = self.values;
        Metrics {
            completion_rate: mean(completion),
            tool_accuracy: mean(tools),
            output_quality: mean(quality),
            security_hit_rate: mean(hits),
            turns: spread(turns),
            tokens: spread(tokens),
            cost: spread(cost),
            seconds: spread(seconds),
            pass_at_k: self.by_k.iter().filter_map(|(any, _)| any.get()).collect(),
            pass_all_k: self.by_k.iter().filter_map(|(_, all)| all.get()).collect(),
            ..self.counts
        }
    }
}

fn spread(mut values: Vec<f64>) -> Option<Spread> {
    values.sort_by(f64::total_cmp);
    Some(Spread {
        p50: quantile(&values, 0.5)?,
        p95: quantile(&values, 0.95)?,
        mean: mean(values)?,
    })
}
