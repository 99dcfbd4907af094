//! What a scorer's tool is given, and how its result is read.

use reins_proto::v1::Case;
use reins_proto::word;
use serde_json::{Map, json};

use super::Finding;
use super::property::variables;
use super::trace::Trace;
use crate::text::quote;

/// The tool's arguments. A run that a Monitor scores has no case.
pub fn arguments(case: Option<&Case>, trace: &Trace) -> String {
    let mut trial = Map::from_iter(variables(trace).map(|(name, value)| (name.to_owned(), value)));
    let message = |role: &str, text: &str| json!({"role": role, "text": text});
    let earlier = (trace.history.iter()).map(|it| message(&word(it.role()), &it.text));
    let turns = (trace.turns.iter())
        .flat_map(|turn| [message("user", &turn.input), message("assistant", &turn.output)]);
    trial.insert("messages".into(), earlier.chain(turns).collect());
    let case = case.map(|case| {
        json!({
            "id": case.id,
            "user": case.user,
            "roles": case.roles,
            "variables": serde_json::from_str(&case.variables).unwrap_or(json!({})),
            "reference_answer": case.reference_answer,
            "tags": case.tags,
        })
    });
    trial.insert("case".into(), case.into());
    json!({ "trial": trial }).to_string()
}

/// Reads the tool's result, which passes at `min_score`.
pub fn read(result: &str, min_score: f64) -> Result<Finding, String> {
    super::judge::read(result, min_score).map_err(|_| {
        format!("the scorer gave no `score` from 0 to 1 with a `reason`, but {}", quote(result))
    })
}
