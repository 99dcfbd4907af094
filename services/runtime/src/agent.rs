//! An Agent resource, checked and with its defaults filled in.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use reins_catalog::{Report, Values};
use reins_models::Content;
use reins_proto::{time, v1};
use reins_schema::Schema;
use serde_json::Value;

use crate::metadata::RunMetadata;
use crate::variables::Variables;

const MAX_TIMEOUT: Duration = Duration::from_secs(30 * 24 * 3600);
const MAX_HANDOFFS: usize = 32;
const MAX_COLLECTIONS: usize = 16;
const DEFAULT_RESULT_BYTES: usize = 16 << 10;

pub struct Agent {
    pub spec: v1::Agent,
    /// The system prompt, with what the output schema adds to it.
    pub instructions: Content,
    pub limits: Limits,
    pub output: Option<Schema>,
    pub plan: Option<Arc<Plan>>,
    pub variables: Option<Variables>,
}

/// The agents that a run can reach by handovers, with their versions.
pub type Team = HashMap<String, (Arc<Agent>, i64)>;

/// An agent's instructions for one run, with that run's variables and request filled in.
#[derive(Default)]
pub struct Briefing {
    pub instructions: Content,
    /// A JSON object, or empty.
    pub variables: String,
    /// The request's own schema for the answer.
    pub output: Option<Schema>,
}

pub struct Limits {
    /// Model replies, which `max_turns` limits.
    pub steps: usize,
    pub time: Duration,
    pub tokens: Option<i64>,
    pub cost: Option<f64>,
    pub repeats: usize,
    pub output_retries: usize,
    pub parallel_calls: usize,
    pub depth: i32,
    pub children: usize,
    pub result_bytes: usize,
}

pub struct Plan {
    pub planner: String,
    pub executors: Vec<String>,
    pub aggregator: String,
    pub max_subtasks: usize,
}

impl Agent {
    /// Whatever is wrong with `spec` goes into `report`, and a default takes its place.
    pub fn new(spec: v1::Agent, report: &mut Report) -> Self {
        let mut limits = Limits::new(spec.limits.unwrap_or_default(), report);
        let plan = spec.plan.as_ref().map(|plan| {
            limits.parallel_calls =
                count(report, "plan.max_parallel", plan.max_parallel, 4, 1..=64);
            let plan = Plan::new(plan, report);
            // The planner and the aggregator are children too.
            limits.children = limits.children.max(plan.max_subtasks + 2);
            Arc::new(plan)
        });

        if plan.is_none() && spec.model.is_empty() {
            report.invalid("model", "is required: name a Model");
        }
        let unused = [
            ("model", !spec.model.is_empty()),
            ("fallback_models", !spec.fallback_models.is_empty()),
            ("tools", !spec.tools.is_empty()),
            ("output_schema", !spec.output_schema.is_empty()),
            ("knowledge", !spec.knowledge.is_empty()),
            ("client_tools", spec.client_tools),
            ("handoffs", !spec.handoffs.is_empty()),
            ("stream_reasoning", spec.stream_reasoning),
        ];
        for (field, _) in unused.iter().filter(|(_, is_set)| *is_set && plan.is_some()) {
            report
                .invalid(*field, "has no effect beside `plan`; set it on one of the plan's agents");
        }
        let discovery = spec.discovery.unwrap_or_default();
        count(report, "discovery.threshold", discovery.threshold, 32, 0..=120);
        count(report, "discovery.offered", discovery.offered, 8, 0..=120);

        let memory = spec.memory.unwrap_or_default();
        count(report, "memory.recall_tokens", memory.recall_tokens, 0, 0..=4000);
        count(report, "memory.knowledge_tokens", memory.knowledge_tokens, 0, 0..=4000);
        let is_name =
            |name: &String| (1..=64).contains(&name.len()) && !name.contains(char::is_control);
        if spec.knowledge.len() > MAX_COLLECTIONS || !spec.knowledge.iter().all(is_name) {
            report.invalid(
                "knowledge",
                format!("must be the names of up to {MAX_COLLECTIONS} collections"),
            );
        }
        let distinct = HashSet::<&String>::from_iter(&spec.handoffs).len();
        if distinct < spec.handoffs.len() || distinct > MAX_HANDOFFS {
            report
                .invalid("handoffs", format!("must name at most {MAX_HANDOFFS} agents, each once"));
        }
        if spec.gate.as_ref().is_some_and(|gate| gate.dataset.trim().is_empty()) {
            report.invalid("gate.dataset", "is required: name a dataset");
        }
        report_ignored(&spec, report);

        let mut instructions = reins_filter::without_hidden_text(&spec.instructions).into_owned();
        let output = (!spec.output_schema.is_empty()).then(|| {
            instructions += &demand_json(&spec.output_schema);
            Schema::compile(&spec.output_schema).map_err(|why| report.invalid("output_schema", why))
        });
        Self {
            instructions: instructions.into(),
            limits,
            output: output.and_then(Result::ok),
            plan,
            variables: Variables::new(&spec.variables, &spec.instructions, report),
            spec,
        }
    }

    /// An agent that was checked when it was stored.
    pub fn stored(spec: v1::Agent) -> Self {
        Self::new(spec, &mut Report::default())
    }

    /// Checks the values that a request gives the agent `name`, and returns them as JSON.
    pub fn take_variables(
        &self,
        name: &str,
        given: &HashMap<String, String>,
    ) -> Result<String, String> {
        let values = given.iter().map(|(name, value)| (name.clone(), value.as_str().into()));
        match &self.variables {
            Some(declared) => Ok(declared.resolve(values.collect(), true)?.to_string()),
            None if given.is_empty() => Ok(String::new()),
            // A single call has no agent to declare a type, so its variables are text.
            None if name.is_empty() => Ok(Value::Object(values.collect()).to_string()),
            None => Err(format!("the agent `{name}` declares no `variables`")),
        }
    }

    /// The error says which of the run's variables is missing or wrong.
    pub fn brief(&self, run: &RunMetadata) -> Result<Briefing, String> {
        let Some(declared) = &self.variables else {
            let (instructions, variables) = (self.instructions.clone(), run.variables.clone());
            return Ok(Briefing { instructions, variables, output: None });
        };
        let given = serde_json::from_str(&run.variables).unwrap_or_default();
        let variables: &Value = &declared.resolve(given, false)?;
        let instructions = Values { caller: &run.caller, variables }.expand(
            self.instructions.text(),
            |value| {
                reins_models::as_text(&reins_filter::without_hidden_text(value)).into_owned().into()
            },
        )?;
        Ok(Briefing {
            instructions: instructions.into(),
            variables: variables.to_string(),
            output: None,
        })
    }

    /// The Models to try, in order.
    pub fn models(&self) -> impl Iterator<Item = &String> {
        let own = Some(&self.spec.model).filter(|model| !model.is_empty());
        own.into_iter().chain(&self.spec.fallback_models)
    }
}

impl Briefing {
    /// Adds what the request asks for. No placeholder in that is filled in.
    pub fn with_request(mut self, spec: &v1::RunSpec) -> Self {
        let mut added = String::new();
        if !spec.instructions.is_empty() {
            added = format!("\n\n{}", spec.instructions);
        }
        if !spec.output_schema.is_empty() {
            added += &demand_json(&spec.output_schema);
            self.output = Schema::compile(&spec.output_schema).ok();
        }
        if !added.is_empty() {
            let added = reins_filter::without_hidden_text(&added);
            let whole = format!("{}{added}", self.instructions.text());
            self.instructions = whole.trim_start().into();
        }
        self
    }
}

fn demand_json(schema: &str) -> String {
    format!(
        "\n\nYour final answer must be one JSON value and nothing else. \
         It must satisfy this JSON Schema:\n{schema}"
    )
}

impl Limits {
    fn new(spec: v1::Limits, report: &mut Report) -> Self {
        let timeout = spec.timeout.map(|given| time::duration(Some(given)).unwrap_or_default());
        if timeout.is_some_and(|timeout| timeout.is_zero() || timeout > MAX_TIMEOUT) {
            report.invalid("limits.timeout", "must be more than zero, and at most 30 days");
        }
        if spec.max_tokens.is_some_and(|tokens| tokens <= 0) {
            report.invalid("limits.max_tokens", "must be more than zero");
        }
        if spec.max_cost.is_some_and(|cost| !cost.is_normal() || cost < 0.0) {
            report.invalid("limits.max_cost", "must be more than zero");
        }
        let mut limit = |name: &str, given, default, range| {
            count(report, &format!("limits.{name}"), given, default, range)
        };
        Self {
            steps: limit("max_turns", spec.max_turns, 20, 1..=10_000),
            time: timeout.unwrap_or(Duration::from_secs(300)),
            tokens: spec.max_tokens,
            cost: spec.max_cost,
            repeats: limit("max_repeats", spec.max_repeats, 3, 1..=10_000),
            output_retries: limit("max_output_retries", spec.max_output_retries, 2, 0..=10),
            parallel_calls: limit("max_parallel_calls", spec.max_parallel_calls, 8, 1..=128),
            depth: limit("max_depth", spec.max_depth, 3, 0..=8) as i32,
            children: limit("max_children", spec.max_children, 32, 0..=256),
            result_bytes: limit(
                "max_result_bytes",
                spec.max_result_bytes,
                DEFAULT_RESULT_BYTES,
                256..=1 << 20,
            ),
        }
    }
}

impl Plan {
    fn new(spec: &v1::Plan, report: &mut Report) -> Self {
        let missing = [
            ("plan.planner", spec.planner.is_empty()),
            ("plan.executors", spec.executors.is_empty()),
            ("plan.aggregator", spec.aggregator.is_empty()),
        ];
        for (field, _) in missing.iter().filter(|(_, is_missing)| *is_missing) {
            report.invalid(*field, "is required: name an Agent");
        }
        Self {
            planner: spec.planner.clone(),
            executors: spec.executors.clone(),
            aggregator: spec.aggregator.clone(),
            max_subtasks: count(report, "plan.max_subtasks", spec.max_subtasks, 16, 1..=128),
        }
    }
}

/// Refuses the settings that would be cut down or passed over.
fn report_ignored(spec: &v1::Agent, report: &mut Report) {
    let memory = spec.memory.unwrap_or_default();
    let counts = [("recall", memory.recall.unwrap_or(0), 50), ("episodes", memory.episodes, 10)];
    for (field, given, most) in counts {
        if !(0..=most).contains(&given) {
            report.unsupported(format!("memory.{field}"), format!("must be from 0 to {most}"));
        }
    }
    if memory.max_prompt_tokens.is_some_and(|tokens| tokens <= 0) {
        report.unsupported("memory.max_prompt_tokens", "must be more than zero");
    }
    if spec.plan.is_some() && spec.discovery.is_some() {
        report.unsupported(
            "discovery",
            "has no effect beside `plan`; set it on one of the plan's agents",
        );
    }
    if spec.plan.is_some() && spec.limits.is_some_and(|it| it.max_parallel_calls.is_some()) {
        report.unsupported(
            "limits.max_parallel_calls",
            "has no effect beside `plan`; set `plan.max_parallel`",
        );
    }
}

fn count(
    report: &mut Report,
    field: &str,
    given: Option<i32>,
    default: usize,
    range: RangeInclusive<usize>,
) -> usize {
    let Some(given) = given else { return default };
    usize::try_from(given).ok().filter(|given| range.contains(given)).unwrap_or_else(|| {
        report.invalid(field, format!("must be from {} to {}", range.start(), range.end()));
        default
    })
}
