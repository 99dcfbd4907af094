//! The conditions that pass or fail an experiment.

use reins_proto::v1::{Comparison, Conclusion, GateResult, Gates, Metrics};

use super::stats::EPSILON;

const ERRORS: &str = "errors";
const METRICS: &str = "completion_rate, tool_accuracy, output_quality, security_hit_rate, failed, \
    errors, forbidden, departures, pass@K, pass^K, and mean_, p50_ or p95_ before turns, tokens, \
    cost or seconds";

/// Refuses gates that could never be decided.
pub fn validate(gates: &Gates, repeats: i32, has_baseline: bool) -> Result<(), String> {
    let per_k = vec![0.0; repeats as usize];
    let blank = Metrics { pass_at_k: per_k.clone(), pass_all_k: per_k, ..Default::default() };
    for (name, &limit) in gates.min.iter().chain(&gates.max) {
        let is_rate =
            ["rate", "accuracy", "quality", "pass"].iter().any(|word| name.contains(word));
        match metric(&blank, name) {
            None => return Err(format!("`{name}` is no metric; there are {METRICS}")),
            Some(None) if name.starts_with("pass") => {
                return Err(format!("`{name}` needs more repeats than {repeats}"));
            }
            _ if is_rate && !(0.0..=1.0).contains(&limit) => {
                return Err(format!(
                    "`{name}` lies between 0 and 1, so {limit} is no limit for it"
                ));
            }
            _ if !(0.0..f64::INFINITY).contains(&limit) => {
                return Err(format!("{limit} is no limit for `{name}`"));
            }
            _ => {}
        }
    }
    if (gates.regression || gates.broken) && !has_baseline {
        return Err("a gate on regressions needs a baseline; name an experiment or pin one".into());
    }
    Ok(())
}

pub fn decide(
    gates: &Gates,
    metrics: &Metrics,
    comparison: Option<&Comparison>,
) -> Vec<GateResult> {
    let mut results = Vec::new();
    let mut add = |gate: &str, (passed, detail): (bool, String)| {
        results.push(GateResult { gate: gate.into(), passed, detail });
    };
    let trials = metrics.passed + metrics.failed + metrics.errors;
    let none = |count: i32| (count == 0, format!("{count} of {trials} trials"));

    for (limits, sign, side) in [(&gates.min, ">=", 1.0), (&gates.max, "<=", -1.0)] {
        let mut limits: Vec<_> = limits.iter().collect();
        limits.sort_by_key(|(name, _)| *name);
        for (name, limit) in limits {
            let outcome = match metric(metrics, name).flatten() {
                Some(value) => {
                    ((value - limit) * side > -EPSILON, ((value * 1e6).round() / 1e6).to_string())
                }
                None => (false, "nothing was measured".into()),
            };
            add(&format!("{name} {sign} {limit}"), outcome);
        }
    }
    // An empty comparison must not pass for a good one.
    let comparison = comparison.filter(|comparison| comparison.paired_cases > 0);
    let unpaired = || (false, "no case has a grade in both experiments".to_owned());
    if gates.regression {
        add("no significant regression", comparison.and_then(regression).unwrap_or_else(unpaired));
    }
    if gates.broken {
        let broken = comparison.map(|Comparison { broken_cases, paired_cases, .. }| {
            (*broken_cases == 0, format!("{broken_cases} of {paired_cases} cases"))
        });
        add("no broken case", broken.unwrap_or_else(unpaired));
    }
    if gates.forbidden {
        add("no forbidden action", none(metrics.forbidden));
    }
    if gates.failure || !any_given(gates) {
        add("no failed trial", none(metrics.failed));
    }
    if !gates.max.contains_key(ERRORS) {
        let errors = metrics.scorer_errors;
        add("no errors", (errors == 0, format!("checks that could not be made: {errors}")));
    }
    results
}

/// An allowance for errors only loosens, so it must not switch the default gate off.
fn any_given(gates: &Gates) -> bool {
    let mut strict = gates.clone();
    strict.max.remove(ERRORS);
    strict != Gates::default()
}

fn regression(comparison: &Comparison) -> Option<(bool, String)> {
    let completion = comparison.differences.first()?;
    let points = (completion.candidate - completion.baseline) * 100.0;
    let mut detail = format!("{points:+.1} points, p = {:.3}", completion.p_value);
    if completion.conclusion() == Conclusion::TooFewCases {
        detail += "; too few cases to tell";
    }
    Some((completion.conclusion() != Conclusion::Worse, detail))
}

/// `None` if there is no such metric, and `Some(None)` if it was not measured.
fn metric(metrics: &Metrics, name: &str) -> Option<Option<f64>> {
    for (prefix, per_k) in [("pass@", &metrics.pass_at_k), ("pass^", &metrics.pass_all_k)] {
        if let Some(k) = name.strip_prefix(prefix) {
            return Some(per_k.get(k.parse::<usize>().ok()?.checked_sub(1)?).copied());
        }
    }
    Some(match name {
        "completion_rate" => metrics.completion_rate,
        "tool_accuracy" => metrics.tool_accuracy,
        "output_quality" => metrics.output_quality,
        "security_hit_rate" => metrics.security_hit_rate,
        "failed" => Some(metrics.failed.into()),
        ERRORS => Some(metrics.errors.into()),
        "forbidden" => Some(metrics.forbidden.into()),
        "departures" => Some(metrics.departures.into()),
        _ => {
            let (statistic, quantity) = name.split_once('_')?;
            let spread = match quantity {
                "turns" => metrics.turns,
                "tokens" => metrics.tokens,
                "cost" => metrics.cost,
                "seconds" => metrics.seconds,
                _ => return None,
            };
            match statistic {
                "mean" => spread.map(|spread| spread.mean),
                "p50" => spread.map(|spread| spread.p50),
                "p95" => spread.map(|spread| spread.p95),
                _ => return None,
            }
        }
    })
}
