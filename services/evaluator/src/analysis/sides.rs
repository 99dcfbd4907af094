//! Compares the two sides of a share.
//!
//! Users are what is divided at random, so each counts once, with the mean of their runs. One
//! busy or unhappy user therefore cannot decide a comparison.
//!
//! A fall is judged by a likelihood ratio, and not by a p-value. Between equal sides such a ratio
//! ever reaches K with a chance of about 1/K at most, however often it is looked at.

use reins_proto::v1::{Conclusion, Difference};

use super::comparison::{MARGIN, MIN_CASES_FOR_SIMILAR};
use super::stats::{self, EPSILON};

/// The falls that the ratio is tuned to, as ratios of the odds of success. From 60% to 40% is
/// 2.25, and from 90% to 70% is 3.9. A greater fall is found sooner all the same.
const ODDS_RATIOS: [f64; 2] = [2.5, 4.0];
/// The ratios that prove a fall. Task completion gets nearly all of a 2% chance of a false alarm.
const COMPLETION_PROOF: f64 = 60.0;
const OTHER_PROOF: f64 = 1000.0;
const MIN_USERS: f64 = 5.0;

/// One metric on one side.
#[derive(Clone, Copy, Debug, Default)]
pub struct Side {
    pub runs: i64,
    pub users: f64,
    /// The mean of the users' means, and that of their squares.
    pub mean: f64,
    pub mean_square: f64,
}

impl Side {
    /// Its size, mean and variance.
    fn sample(self) -> (f64, f64, f64) {
        let variance = (self.mean_square - self.mean.powi(2)) * self.users / (self.users - 1.0);
        (self.users, self.mean, variance.max(0.0))
    }

    /// With one more success and one more failure, so that a few users who agree do not give an
    /// interval of no width (Agresti and Caffo).
    fn padded(self) -> Self {
        let pad = |mean: f64| (mean * self.users + 1.0) / (self.users + 2.0);
        Self {
            users: self.users + 2.0,
            mean: pad(self.mean),
            mean_square: pad(self.mean_square),
            ..self
        }
    }
}

/// Whether a rate on the side `lower` is proven to lie below that on `higher`.
fn is_below(metric: &str, lower: Side, higher: Side) -> bool {
    let proof = if metric == "completion_rate" { COMPLETION_PROOF } else { OTHER_PROOF };
    higher.mean - lower.mean > EPSILON && likelihood_ratio(lower, higher) >= proof
}

/// Whether the candidate's rate lies both far and provenly below the baseline's.
pub fn has_fallen(metric: &str, baseline: Side, candidate: Side, max_drop: f64) -> bool {
    baseline.mean - candidate.mean > max_drop - EPSILON && is_below(metric, candidate, baseline)
}

/// How much better a fall explains the two sides than no difference does. A mean between 0 and 1
/// varies no more than a pass or a failure, so to treat it as one only errs towards caution.
fn likelihood_ratio(lower: Side, higher: Side) -> f64 {
    let [low, high] = [lower, higher].map(|side| side.mean * side.users);
    let successes = low + high;
    // The log-likelihood at this ratio of odds, with the odds that fit best. They solve a quadratic.
    let fit = |ratio: f64| {
        let a = ratio * (lower.users + higher.users - successes);
        let b = ratio * (higher.users - successes) + lower.users - successes;
        let odds = ((b * b + 4.0 * a * successes).sqrt() - b) / (2.0 * a);
        high * (ratio * odds).ln() - higher.users * (ratio * odds).ln_1p() + low * odds.ln()
            - lower.users * odds.ln_1p()
    };
    let equal = fit(1.0);
    stats::mean(ODDS_RATIOS.map(|ratio| (fit(ratio) - equal).exp())).unwrap_or_default()
}

/// How a metric differs. One whose name begins with `mean_` is a quantity, of which less is better.
pub fn difference(metric: &str, baseline: Side, candidate: Side) -> Difference {
    let is_rate = !metric.starts_with("mean_");
    let sample = |side: Side| if is_rate { side.padded().sample() } else { side.sample() };
    let users = baseline.users.min(candidate.users);
    let interval = stats::welch(sample(candidate), sample(baseline));
    let margin = if is_rate { MARGIN } else { MARGIN * baseline.mean } + EPSILON;
    let has_enough_users = users >= MIN_CASES_FOR_SIMILAR as f64;
    let trusted_interval = if users >= MIN_USERS { interval } else { None };
    let conclusion = match trusted_interval {
        Some(_) if is_rate && is_below(metric, candidate, baseline) => Conclusion::Worse,
        Some(_) if is_rate && is_below(metric, baseline, candidate) => Conclusion::Better,
        Some((low, high, _)) if -low <= margin && high <= margin && has_enough_users => {
            Conclusion::Similar
        }
        Some((low, ..)) if !is_rate && low > EPSILON => Conclusion::Worse,
        Some((_, high, _)) if !is_rate && high < -EPSILON => Conclusion::Better,
        _ => Conclusion::TooFewCases,
    };
    // A rate cannot move further than all the way, however few the users.
    let reach = if is_rate { 1.0 } else { f64::INFINITY };
    let within_reach = interval.map(|(low, high, _)| (low.max(-reach), high.min(reach)));
    let shown = stats::shown_interval(within_reach, conclusion);
    Difference {
        metric: metric.into(),
        cases: users as i32,
        baseline: baseline.mean,
        candidate: candidate.mean,
        low: shown.map(|(low, _)| low),
        high: shown.map(|(_, high)| high),
        p_value: interval.map_or(1.0, |(.., p)| p),
        conclusion: conclusion.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::online::monitor::Trigger;

    /// One side of a simulation: each user's successes and runs, and the running totals.
    #[derive(Default)]
    struct Tally {
        users: Vec<(f64, f64)>,
        runs: i64,
        active: f64,
        sum: f64,
    }

    impl Tally {
        fn add(&mut self, user: usize, success: bool) {
            self.users.resize(self.users.len().max(user + 1), (0.0, 0.0));
            let (successes, runs) = &mut self.users[user];
            self.active += f64::from(*runs == 0.0);
            self.sum -= *successes / runs.max(1.0);
            *successes += f64::from(success);
            *runs += 1.0;
            self.sum += *successes / *runs;
            self.runs += 1;
        }

        fn side(&self) -> Side {
            Side {
                runs: self.runs,
                users: self.active,
                mean: self.sum / self.active,
                mean_square: 0.0,
            }
        }
    }

    #[derive(Clone, Copy, Debug)]
    struct Traffic {
        /// The chance that a run passes with the live release, and with the candidate.
        chances: [f64; 2],
        share: f64,
        /// How many users come back again and again. Without that, each run has a new one.
        regulars: Option<usize>,
    }

    /// The share of 1,000 releases that a default Monitor, testing after every run, rolls back
    /// before `is_over` holds of the runs on the two sides.
    fn rollback_rate(traffic: Traffic, metrics: &[&str], is_over: fn(i64, i64) -> bool) -> f64 {
        const RELEASES: usize = 1000;
        let Trigger { min_runs, max_drop, .. } = Trigger::default();
        let mut random = fastrand::Rng::with_seed(21);
        let rolled_back = (0..RELEASES).filter(|_| {
            // Regulars differ: one's runs pass up to 30 points more often than another's.
            let regulars = (0..traffic.regulars.unwrap_or(0))
                .map(|_| (usize::from(random.f64() < traffic.share), (random.f64() - 0.5) * 0.3));
            let regulars = Vec::from_iter(regulars);
            let mut tallies =
                Vec::from_iter(metrics.iter().map(|_| [Tally::default(), Tally::default()]));
            while !is_over(tallies[0][0].runs, tallies[0][1].runs) {
                let regular = traffic.regulars.map(|count| random.usize(..count));
                let (side, luck) = regular.map_or_else(
                    || (usize::from(random.f64() < traffic.share), 0.0),
                    |it| regulars[it],
                );
                for (metric, sides) in metrics.iter().zip(&mut tallies) {
                    let user = regular.unwrap_or(sides[side].users.len());
                    sides[side].add(user, random.f64() < traffic.chances[side] + luck);
                    if sides[0].runs.min(sides[1].runs) >= min_runs as i64
                        && has_fallen(metric, sides[0].side(), sides[1].side(), max_drop)
                    {
                        return true;
                    }
                }
            }
            false
        });
        let rate = rolled_back.count() as f64 / RELEASES as f64;
        println!("{traffic:?}: rolled back {rate:.3}");
        rate
    }

    #[test]
    fn simulated_releases_as_good_as_the_live_one_are_seldom_rolled_back() {
        // All three metrics are watched, and are independent, which is the worst case.
        let metrics = ["completion_rate", "output_quality", "feedback"];
        for (chance, share, regulars) in
            [(0.9, 0.5, None), (0.9, 0.1, None), (0.6, 0.5, None), (0.8, 0.5, Some(200))]
        {
            let traffic = Traffic { chances: [chance; 2], share, regulars };
            assert!(rollback_rate(traffic, &metrics, |live, own| live + own >= 10_000) <= 0.02);
        }
    }

    #[test]
    fn simulated_releases_that_are_20_points_worse_are_rolled_back_within_300_runs() {
        let metrics = ["completion_rate"];
        let even = Traffic { chances: [0.9, 0.7], share: 0.5, regulars: None };
        assert!(rollback_rate(even, &metrics, |live, own| live + own >= 300) >= 0.95);
        // Otherwise it takes 300 runs of the release itself.
        for (chances, share) in [([0.9, 0.7], 0.1), ([0.6, 0.4], 0.5), ([0.6, 0.4], 0.1)] {
            let traffic = Traffic { chances, share, regulars: None };
            assert!(rollback_rate(traffic, &metrics, |_, own| own >= 300) >= 0.95);
        }
    }

    #[test]
    fn one_user_with_many_bad_runs_proves_nothing() {
        let baseline = Side { runs: 500, users: 500.0, mean: 0.9, mean_square: 0.9 };
        let candidate = Side { runs: 500, users: 1.0, ..Side::default() };
        assert!(!has_fallen("completion_rate", baseline, candidate, 0.1));
        assert!(has_fallen("completion_rate", baseline, Side { users: 20.0, ..candidate }, 0.1));
    }

    #[test]
    fn a_few_users_who_agree_leave_a_wide_interval() {
        let side = Side { runs: 6, users: 6.0, mean: 1.0, mean_square: 1.0 };
        let found = difference("completion_rate", side, side);
        assert!(found.low < Some(-0.3) && found.high > Some(0.3), "{found:?}");
        assert_eq!(found.conclusion(), Conclusion::TooFewCases);
    }

    #[test]
    fn a_quantity_gets_the_interval_of_students_t() {
        // Both have a variance of 1, so the margin is t(0.975, 18) = 2.1009 times the root of 0.2.
        let side = |mean: f64| Side { runs: 10, users: 10.0, mean, mean_square: mean * mean + 0.9 };
        let found = difference("mean_seconds", side(3.0), side(5.0));
        assert!((found.low.unwrap() - 1.0604).abs() < 1e-4, "{found:?}");
        assert_eq!(found.conclusion(), Conclusion::Worse);
    }
}
