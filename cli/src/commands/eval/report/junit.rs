//! JUnit XML: a test for each trial or changed case, and one for each gate.

use reins_proto::time;
use reins_proto::v1::{CasePair, ExperimentState, GateResult, Grade};

use super::comparison::{Change, describe};
use super::{Report, command_to_see, faults};
use crate::output;

struct Test {
    name: String,
    seconds: f64,
    grade: Grade,
    /// The first line is the message.
    details: Vec<String>,
}

impl Test {
    fn untimed(name: String, passed: bool, details: Vec<String>) -> Self {
        let grade = if passed { Grade::Passed } else { Grade::Failed };
        Self { name, seconds: 0.0, grade, details }
    }
}

impl Report {
    pub fn junit(&self) -> String {
        let spec = self.experiment.spec.clone().unwrap_or_default();
        let trials = self.trials.iter().map(|trial| Test {
            name: self.title(trial),
            seconds: time::duration(trial.duration).unwrap_or_default().as_secs_f64(),
            grade: trial.grade(),
            details: faults(trial)
                .chain([format!("The answer was: {}", trial.output)])
                .chain(command_to_see(trial))
                .collect(),
        });
        let cancelled = (self.experiment.state() == ExperimentState::Cancelled).then(|| {
            GateResult { gate: "finished".into(), passed: false, detail: "it was cancelled".into() }
        });
        let gates = self.experiment.gate_results.iter().cloned().chain(cancelled);
        document(&format!("{}.{}", spec.agent, spec.dataset), trials, gates)
    }
}

/// A broken case fails, and a fixed one passes.
pub fn comparison(changes: &[CasePair], gate: Option<GateResult>) -> String {
    let cases = changes.iter().map(|case| {
        let (name, details) = describe(case);
        let grade = match Change::of(case) {
            Change::Broken => Grade::Failed,
            Change::Errored => Grade::Error,
            Change::Fixed => Grade::Passed,
        };
        Test { name, seconds: 0.0, grade, details }
    });
    document("comparison", cases, gate.into_iter())
}

fn document(
    name: &str,
    tests: impl Iterator<Item = Test>,
    gates: impl Iterator<Item = GateResult>,
) -> String {
    let gates = gates.map(|it| Test::untimed(it.gate, it.passed, vec![it.detail]));
    let suites = suite(name, tests.collect()) + &suite(&format!("{name}.gates"), gates.collect());
    format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n{suites}</testsuites>\n")
}

fn suite(name: &str, tests: Vec<Test>) -> String {
    let name = escape(name);
    let count = |grade| tests.iter().filter(|test| test.grade == grade).count();
    let mut xml = format!(
        "  <testsuite name=\"{name}\" tests=\"{}\" failures=\"{}\" errors=\"{}\" time=\"{:.3}\">\n",
        tests.len(),
        count(Grade::Failed),
        count(Grade::Error),
        tests.iter().fold(0.0, |sum, test| sum + test.seconds),
    );
    for Test { name: test, seconds, grade, details } in &tests {
        xml += &format!(
            "    <testcase classname=\"{name}\" name=\"{}\" time=\"{seconds:.3}\"",
            escape(test)
        );
        let element = match grade {
            Grade::Passed => {
                xml += "/>\n";
                continue;
            }
            Grade::Failed => "failure",
            Grade::Error | Grade::Unspecified => "error",
        };
        let message = escape(&output::line(details.first().map_or("", |first| first), 300));
        let details = escape(&details.join("\n"));
        xml += &format!(
            ">\n      <{element} message=\"{message}\">{details}</{element}>\n    </testcase>\n"
        );
    }
    xml + "  </testsuite>\n"
}

/// XML cannot hold control characters even as references, so those are spelled out.
fn escape(text: &str) -> String {
    let text = output::safe(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

#[test]
fn markup_and_control_characters_stay_text_in_xml() {
    assert_eq!(escape("]]></a>\"&\0\x1b张"), r"]]&gt;&lt;/a&gt;&quot;&amp;\u{0}\u{1b}张");
}
