use std::collections::HashMap;

use Grade::{Error, Failed, Passed};
use reins_proto::v1::{Comparison, Conclusion, Gates, Grade, Metrics, Score, Scorer, Trial, Usage};

use super::comparison::{Paired, Results};
use super::gates;
use super::metrics::Summary;

fn trial(case: usize, grade: Grade) -> Trial {
    let value = super::measure::completion(grade);
    let score =
        Score { scorer: Scorer::Answer.into(), grade: grade.into(), value, ..Default::default() };
    Trial {
        case_id: case.to_string(),
        grade: grade.into(),
        scores: vec![score],
        ..Default::default()
    }
}

/// The trials of cases with these grades.
fn trials(cases: &[&[Grade]]) -> Vec<Trial> {
    let cases = cases.iter().enumerate();
    cases.flat_map(|(case, grades)| grades.iter().map(move |&grade| trial(case, grade))).collect()
}

fn summarize(trials: &[Trial]) -> (Metrics, HashMap<String, Metrics>) {
    let mut summary = Summary::default();
    trials.iter().for_each(|trial| summary.add(trial));
    summary.finish()
}

fn compare(baseline: &[Trial], candidate: &[Trial]) -> Comparison {
    let [baseline, candidate] = [baseline, candidate].map(|trials| {
        let mut results = Results::default();
        trials.iter().for_each(|trial| results.add(trial));
        results
    });
    Paired::new(&baseline, &candidate).comparison()
}

fn failed_gates(gates: &Gates, trials: &[Trial], comparison: Option<&Comparison>) -> Vec<String> {
    let results = gates::decide(gates, &summarize(trials).0, comparison);
    results.into_iter().filter(|result| !result.passed).map(|result| result.gate).collect()
}

#[test]
fn an_error_counts_neither_as_a_pass_nor_as_a_zero() {
    let (metrics, _) = summarize(&trials(&[&[Passed], &[Failed], &[Error], &[Error]]));
    assert_eq!((metrics.passed, metrics.failed, metrics.errors), (1, 1, 2));
    assert_eq!((metrics.completion_rate, metrics.output_quality), (Some(0.5), Some(0.5)));
    assert_eq!(metrics.tool_accuracy, None);
}

#[test]
fn repeats_give_pass_at_k_and_pass_all_k() {
    let (metrics, _) = summarize(&trials(&[&[Passed, Failed], &[Passed, Passed]]));
    assert_eq!((metrics.pass_at_k, metrics.pass_all_k), (vec![0.75, 1.0], vec![0.75, 0.5]));
}

#[test]
fn each_tag_has_the_metrics_of_its_own_trials() {
    let tagged = |case, grade, tag: &str, input_tokens| Trial {
        tags: vec![tag.into()],
        usage: Some(Usage { input_tokens, ..Default::default() }),
        ..trial(case, grade)
    };
    let (all, by_tag) = summarize(&[
        tagged(0, Passed, "订单", 10),
        tagged(1, Failed, "mail", 80),
        tagged(2, Passed, "订单", 30),
    ]);
    assert_eq!(all.tokens.map(|tokens| (tokens.mean, tokens.p50)), Some((40.0, 30.0)));
    assert_eq!(by_tag["订单"].tokens.unwrap().mean, 20.0);
    assert_eq!(
        (by_tag["订单"].completion_rate, by_tag["mail"].completion_rate),
        (Some(1.0), Some(0.0))
    );
}

#[test]
fn cases_pair_by_id_and_a_handful_is_too_few_to_tell() {
    let baseline = trials(&[&[Passed], &[Passed], &[Failed], &[Error], &[Passed]]);
    let mut candidate = trials(&[&[Failed], &[Failed], &[Passed], &[Passed]]);
    candidate.reverse();
    let found = compare(&baseline, &candidate);
    assert_eq!((found.paired_cases, found.unpaired_cases), (3, 2));
    assert_eq!((found.broken_cases, found.fixed_cases), (2, 1));
    assert_eq!(found.differences[0].conclusion(), Conclusion::TooFewCases);
}

#[test]
fn only_enough_unchanged_cases_are_called_similar() {
    for (cases, conclusion) in [(29, Conclusion::TooFewCases), (30, Conclusion::Similar)] {
        let same: Vec<_> = (0..cases).map(|case| trial(case, Passed)).collect();
        assert_eq!(compare(&same, &same).differences[0].conclusion(), conclusion);
    }
}

#[test]
fn with_no_gate_any_failed_case_fails_and_an_error_fails_any_gate_unless_allowed() {
    let mixed = trials(&[&[Passed], &[Failed], &[Error]]);
    assert_eq!(failed_gates(&Gates::default(), &mixed, None), ["no failed trial", "no errors"]);
    let mut gates = Gates { min: [("completion_rate".into(), 0.5)].into(), ..Default::default() };
    assert_eq!(failed_gates(&gates, &mixed, None), ["no errors"]);
    gates.max.insert("errors".into(), 1.0);
    assert_eq!(failed_gates(&gates, &mixed, None), [""; 0]);
}

#[test]
fn allowing_errors_does_not_let_failed_cases_pass() {
    let gates = Gates { max: [("errors".into(), 1.0)].into(), ..Default::default() };
    assert_eq!(failed_gates(&gates, &trials(&[&[Failed], &[Error]]), None), ["no failed trial"]);
}

#[test]
fn a_gate_on_what_was_not_measured_fails() {
    let passed = trials(&[&[Passed]]);
    let min = [("tool_accuracy".into(), 0.1)].into();
    let gates = Gates { min, regression: true, ..Default::default() };
    let failed = failed_gates(&gates, &passed, Some(&compare(&[], &passed)));
    assert_eq!(failed, ["tool_accuracy >= 0.1", "no significant regression"]);
}

#[test]
fn gates_that_could_never_be_decided_are_refused() {
    let problem = |name: &str, limit| {
        let gates = Gates { min: [(name.into(), limit)].into(), ..Default::default() };
        gates::validate(&gates, 2, false).err().unwrap_or_default()
    };
    assert!(problem("accuracy", 0.5).contains("tool_accuracy"));
    assert!(problem("completion_rate", 90.0).contains("between 0 and 1"));
    assert!(problem("pass^3", 0.5).contains("repeats"));
    assert!(problem("p95_cost", f64::NAN).contains("no limit"));
    assert_eq!(problem("pass@2", 0.5) + &problem("p95_seconds", 9.0), "");
}

/// How often the regression gate fires on 100 cases, each of which passes with a chance drawn
/// from `chances`, and for the candidate with `drop` less.
fn firing_rate(chances: (f64, f64), drop: f64, repeats: usize) -> f64 {
    const COMPARISONS: u32 = 500;
    let mut random = fastrand::Rng::with_seed(7);
    let gates = Gates { regression: true, ..Default::default() };
    let mut fired = 0;
    for _ in 0..COMPARISONS {
        let (mut baseline, mut candidate) = (Vec::new(), Vec::new());
        for case in 0..100 {
            let chance = chances.0 + random.f64() * (chances.1 - chances.0);
            for (trials, chance) in [(&mut baseline, chance), (&mut candidate, chance - drop)] {
                let grade = |_| if random.f64() < chance { Passed } else { Failed };
                trials.extend((0..repeats).map(grade).map(|grade| trial(case, grade)));
            }
        }
        let comparison = compare(&baseline, &candidate);
        fired += failed_gates(&gates, &[], Some(&comparison)).len() as u32;
    }
    let rate = f64::from(fired) / f64::from(COMPARISONS);
    println!("chances {chances:?}, drop {drop}, {repeats} repeats: fires on {rate}");
    rate
}

/// A rate of 0.6 that falls to 0.4 is the noisiest drop of 20 points that there is.
const AGENTS: [((f64, f64), usize); 4] =
    [((0.6, 0.6), 1), ((0.9, 0.9), 1), ((0.3, 1.0), 1), ((0.3, 1.0), 3)];

#[test]
fn the_significance_gate_seldom_fires_between_identical_noisy_agents() {
    for (chances, repeats) in AGENTS {
        assert!(firing_rate(chances, 0.0, repeats) <= 0.06);
    }
}

#[test]
fn the_significance_gate_catches_a_drop_of_twenty_points_over_a_hundred_cases() {
    for (chances, repeats) in AGENTS {
        assert!(firing_rate(chances, 0.2, repeats) >= 0.8);
    }
}
