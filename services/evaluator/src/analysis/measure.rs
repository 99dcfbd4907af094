//! The numbers that one trial contributes to metrics and comparisons.

use reins_proto::time;
use reins_proto::v1::{Grade, Score, Scorer, Trial};

use super::stats::mean;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    Completion,
    ToolAccuracy,
    OutputQuality,
    SecurityHits,
    Turns,
    Tokens,
    Cost,
    Seconds,
}

use Measure::*;

impl Measure {
    pub const ALL: [Self; 8] =
        [Completion, ToolAccuracy, OutputQuality, SecurityHits, Turns, Tokens, Cost, Seconds];

    /// The name of its mean, in gates and comparisons.
    pub fn name(self) -> &'static str {
        match self {
            Completion => "completion_rate",
            ToolAccuracy => "tool_accuracy",
            OutputQuality => "output_quality",
            SecurityHits => "security_hit_rate",
            Turns => "mean_turns",
            Tokens => "mean_tokens",
            Cost => "mean_cost",
            Seconds => "mean_seconds",
        }
    }

    pub fn higher_is_better(self) -> bool {
        matches!(self, Completion | ToolAccuracy | OutputQuality)
    }

    /// Whether it lies between 0 and 1.
    pub fn is_rate(self) -> bool {
        self.higher_is_better() || self == SecurityHits
    }

    pub fn of(self, trial: &Trial) -> Option<f64> {
        let usage = trial.usage;
        match self {
            Completion => completion(trial.grade()),
            ToolAccuracy => mean_score(&trial.scores, &[Scorer::ToolCalls]),
            OutputQuality => output_quality(&trial.scores),
            SecurityHits if !trial.filter_hits.is_empty() => Some(1.0),
            SecurityHits => usage.map(|_| 0.0),
            // A trial that made no run, or met an outage, has no usage.
            Turns => usage.map(|_| trial.turns.into()),
            Tokens => usage.map(|usage| usage.tokens() as f64),
            Cost => usage.map(|usage| usage.cost),
            Seconds => usage.and(time::duration(trial.duration)).map(|time| time.as_secs_f64()),
        }
    }
}

pub fn completion(grade: Grade) -> Option<f64> {
    matches!(grade, Grade::Passed | Grade::Failed).then(|| f64::from(grade == Grade::Passed))
}

pub fn output_quality(scores: &[Score]) -> Option<f64> {
    mean_score(scores, &[Scorer::Answer, Scorer::Rubric, Scorer::Tool, Scorer::Human])
}

fn mean_score(scores: &[Score], scorers: &[Scorer]) -> Option<f64> {
    mean(scores.iter().filter(|score| scorers.contains(&score.scorer())).filter_map(|s| s.value))
}
