//! The statistics behind metrics, comparisons and alerts.

use reins_proto::v1::Conclusion;
use statrs::distribution::{Binomial, ContinuousCDF, DiscreteCDF, StudentsT};
use statrs::function::factorial::ln_binomial;

/// Differences below this are rounding.
pub const EPSILON: f64 = 1e-9;

/// A mean that is built up one value at a time.
#[derive(Clone, Copy, Default)]
pub struct Mean {
    sum: f64,
    count: u32,
}

impl Mean {
    pub fn add(&mut self, value: f64) {
        self.sum += value;
        self.count += 1;
    }

    pub fn get(self) -> Option<f64> {
        (self.count > 0).then(|| self.sum / f64::from(self.count))
    }
}

pub fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut mean = Mean::default();
    values.into_iter().for_each(|value| mean.add(value));
    mean.get()
}

/// The quantile of sorted values, interpolated between its neighbours.
pub fn quantile(sorted: &[f64], quantile: f64) -> Option<f64> {
    let position = sorted.len().checked_sub(1)? as f64 * quantile;
    let (below, above) = (sorted[position as usize], sorted[position.ceil() as usize]);
    Some(below + (above - below) * position.fract())
}

/// The chance that `k` of `trials`, drawn without replacement, are all among `some` of them.
pub fn all_drawn_from(some: u32, trials: u32, k: u32) -> f64 {
    (0..k).map(|drawn| f64::from(some.saturating_sub(drawn)) / f64::from(trials - drawn)).product()
}

/// A sample's mean, and how far that may be off.
struct Estimate {
    mean: f64,
    /// The square of the standard error.
    variance: f64,
    freedom: f64,
}

impl Estimate {
    fn of(values: &[f64]) -> Option<Self> {
        if values.len() < 2 {
            return None;
        }
        let mean = mean(values.iter().copied())?;
        let (count, freedom) = (values.len() as f64, values.len() as f64 - 1.0);
        let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        Some(Self { mean, variance: squares / freedom / count, freedom })
    }

    /// The difference between the means of two independent samples, with Welch's degrees of freedom.
    fn minus(&self, other: &Self) -> Self {
        let variance = self.variance + other.variance;
        let spread = self.variance.powi(2) / self.freedom + other.variance.powi(2) / other.freedom;
        Self { mean: self.mean - other.mean, variance, freedom: variance.powi(2) / spread }
    }

    /// The chance of a mean this low or lower, if the true one is zero.
    fn p_below_zero(&self) -> Option<f64> {
        if self.variance == 0.0 {
            return Some(f64::from(self.mean > -EPSILON));
        }
        let t = Some(self.mean / self.variance.sqrt()).filter(|t| t.is_finite())?;
        Some(StudentsT::new(0.0, 1.0, self.freedom).ok()?.cdf(t))
    }
}

/// The 95% interval of the mean of paired differences, by Student's t.
pub fn interval(differences: &[f64]) -> Option<(f64, f64)> {
    let Estimate { mean, variance, freedom } = Estimate::of(differences)?;
    let margin = StudentsT::new(0.0, 1.0, freedom).ok()?.inverse_cdf(0.975) * variance.sqrt();
    Some((mean - margin, mean + margin))
}

/// A few cases that happen to agree give an interval of no width, which would look certain.
pub fn shown_interval(interval: Option<(f64, f64)>, conclusion: Conclusion) -> Option<(f64, f64)> {
    let has_width = |(low, high): &(f64, f64)| high - low > EPSILON * high.abs();
    interval.filter(|interval| has_width(interval) || conclusion != Conclusion::TooFewCases)
}

/// The 95% interval of the mean of `a` minus that of `b`, by Welch's t, and the one-sided p-value
/// for a difference that far in its direction. Each sample is its size, mean and variance.
pub fn welch(a: (f64, f64, f64), b: (f64, f64, f64)) -> Option<(f64, f64, f64)> {
    if a.0.min(b.0) < 2.0 {
        return None;
    }
    let estimate = |(size, mean, variance): (f64, f64, f64)| Estimate {
        mean,
        variance: variance / size,
        freedom: size - 1.0,
    };
    let Estimate { mean, variance, freedom } = estimate(a).minus(&estimate(b));
    if variance == 0.0 {
        return Some((mean, mean, f64::from(mean.abs() < EPSILON)));
    }
    let t = StudentsT::new(0.0, 1.0, freedom).ok()?;
    let margin = t.inverse_cdf(0.975) * variance.sqrt();
    Some((mean - margin, mean + margin, t.cdf(-mean.abs() / variance.sqrt())))
}

/// The one-sided p-value for a fall in paired differences.
///
/// When all that changed did so by the same amount, as passes and failures do, this is the exact
/// sign test, which is McNemar's. Otherwise it is the paired t-test.
pub fn p_paired_fall(differences: &[f64]) -> f64 {
    let changed: Vec<_> = differences.iter().filter(|change| change.abs() > EPSILON).collect();
    let Some(first) = changed.first() else { return 1.0 };
    let p = if changed.iter().all(|change| (change.abs() - first.abs()).abs() < EPSILON) {
        let rises = changed.iter().filter(|change| change.is_sign_positive()).count();
        Binomial::new(0.5, changed.len() as u64).ok().map(|signs| signs.cdf(rises as u64))
    } else {
        Estimate::of(differences).and_then(|estimate| estimate.p_below_zero())
    };
    p.unwrap_or(1.0)
}

/// The one-sided p-value for `recent` lying below `baseline`, as independent samples.
///
/// For passes and failures this is Fisher's exact test, and otherwise Welch's t-test.
pub fn p_unpaired_fall(recent: &[f64], baseline: &[f64]) -> f64 {
    if recent.iter().chain(baseline).all(|&value| value == 0.0 || value == 1.0) {
        let count = |values: &[f64]| (values.len() as u64, values.iter().sum::<f64>() as u64);
        let ((drawn, passed), (others, others_passed)) = (count(recent), count(baseline));
        let (all, passes) = (drawn + others, passed + others_passed);
        // In logarithms, since the coefficients overflow for a window of a thousand.
        let ways = |k| ln_binomial(passes, k) + ln_binomial(all - passes, drawn - k);
        return (0..=passed).map(|k| (ways(k) - ln_binomial(all, drawn)).exp()).sum();
    }
    let samples = Estimate::of(recent).zip(Estimate::of(baseline));
    samples.and_then(|(a, b)| a.minus(&b).p_below_zero()).unwrap_or(1.0)
}

/// The expected values are from SciPy 1.17 and NumPy, by the calls in the comments.
#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_close(found: f64, expected: f64) {
        assert!((found - expected).abs() < 1e-8, "{found} is not {expected}");
    }

    fn repeated(groups: &[(f64, usize)]) -> Vec<f64> {
        groups.iter().flat_map(|&(value, count)| vec![value; count]).collect()
    }

    // binomtest(fixed, broken + fixed, alternative="less"); ttest_1samp(d, 0).confidence_interval()
    #[test]
    fn passes_and_failures_agree_with_scipy() {
        for (broken, fixed, same, p, low, high) in [
            (15, 5, 80, 0.020694732666, -0.186925732441, -0.013074267559),
            (5, 0, 7, 0.03125, -0.743836722361, -0.089496610973),
            (430, 380, 9190, 0.042531802620, -0.010578248521, 0.000578248521),
        ] {
            let differences = repeated(&[(-1.0, broken), (1.0, fixed), (0.0, same)]);
            assert_close(p_paired_fall(&differences), p);
            assert_close(interval(&differences).unwrap().0, low);
            assert_close(interval(&differences).unwrap().1, high);
        }
    }

    // ttest_1samp(d, 0, alternative="less"); ttest_1samp(d, 0).confidence_interval()
    #[test]
    fn graded_differences_agree_with_scipy() {
        let differences = [-0.4, 0.2, -0.6, 0.0, -0.2, -1.0, 0.2, -0.4, 0.0, -0.2];
        assert_close(p_paired_fall(&differences), 0.036753567058);
        assert_close(interval(&differences).unwrap().0, -0.508086568873);
        assert_close(interval(&differences).unwrap().1, 0.028086568873);
    }

    // ttest_ind(a, b, equal_var=False, alternative="less"); fisher_exact(t, alternative="less")
    #[test]
    fn independent_samples_agree_with_scipy() {
        let baseline = [0.9, 0.8, 1.0, 0.7, 0.95, 0.85, 0.9, 0.6];
        assert_close(p_unpaired_fall(&[0.5, 0.7, 0.4, 0.9, 0.3, 0.6], &baseline), 0.013649248941);
        let runs = |passed, failed| repeated(&[(1.0, passed), (0.0, failed)]);
        assert_close(p_unpaired_fall(&runs(12, 8), &runs(57, 3)), 0.000440864506);
        assert_close(p_unpaired_fall(&runs(700, 300), &runs(750, 250)), 0.007046695947);
    }

    // percentile(x, [50, 95]); 1 - hypergeom.pmf(0, 10, 3, k); hypergeom.pmf(k, 10, 3, k)
    #[test]
    fn quantiles_and_draws_agree_with_scipy() {
        let sorted = [1.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 9.0];
        assert_close(quantile(&sorted, 0.5).unwrap(), 3.5);
        assert_close(quantile(&sorted, 0.95).unwrap(), 7.95);
        for (k, any, all) in [(1, 0.3, 0.3), (2, 0.533333333, 0.066666667), (5, 0.916666667, 0.0)] {
            assert_close(1.0 - all_drawn_from(7, 10, k), any);
            assert_close(all_drawn_from(3, 10, k), all);
        }
    }

    #[test]
    fn samples_with_no_spread_or_no_values_give_no_nonsense() {
        assert_eq!((p_paired_fall(&[]), p_paired_fall(&[0.0; 9])), (1.0, 1.0));
        assert_eq!((interval(&[1.0]), quantile(&[], 0.5)), (None, None));
        assert_eq!(p_unpaired_fall(&[0.25; 8], &[0.75; 8]), 0.0);
        assert_eq!(p_unpaired_fall(&[0.75; 8], &[0.75; 8]), 1.0);
    }
}
