//! Making the reads that lookups name, and checking that their results are whole.

use std::time::Duration;

use futures::future::try_join_all;
use reins_proto::time;
use reins_proto::v1::{CallStatus, CannedResult, ExecuteToolRequest, FilterStage, Invocation};
use reins_schema::as_declared;
use serde_json::{Map, Value};

use super::{Lookup, unfitness};
use crate::Registry;
use crate::decision::{Held, ValidCall, bind, refuse};
use crate::inventory::ToolSet;
use crate::lookalike::fold;
use crate::random::random_token;
use crate::result::Answer;

/// The longest that a lookup may take, whatever its tool's own `timeout`.
pub const TIMEOUT: Duration = Duration::from_secs(20);
/// The most that the journal stores of one decision's lookups.
const MAX_RECORDED_BYTES: usize = 64 << 10;

pub const PARTIAL: &str = "its result is only a part of the whole";

impl Registry {
    /// Makes a call's lookups. It returns their results by name, and what may be recorded of them.
    pub async fn look_up(
        &self,
        tool_set: &ToolSet<'_>,
        agent: &str,
        call: &Invocation,
        valid: &ValidCall,
    ) -> Result<(Value, Vec<CannedResult>), Held> {
        let lookups = &valid.tool.lookups;
        let mut results = try_join_all(Vec::from_iter(
            lookups.iter().map(|lookup| self.read(tool_set, call, valid, lookup)),
        ))
        .await?;
        let mut found = Map::new();
        for (lookup, result) in lookups.iter().zip(&results) {
            let value = serde_json::from_str(&result.output)
                .map_err(|_| failure(lookup, "its result is not JSON"))?;
            if is_one_page(&value) {
                return Err(failure(lookup, PARTIAL));
            }
            found.insert(lookup.name.clone(), value);
        }
        // The journal holds nothing that the tenant's filter would take out of a result.
        let rules = self.filters.of(tool_set.caller).await?;
        let filter = rules.select(FilterStage::ToolResult, Some(agent));
        let mut may_record =
            results.iter().map(|it| it.output.len() + it.arguments.len()).sum::<usize>()
                <= MAX_RECORDED_BYTES;
        for result in &results {
            may_record = may_record && filter.review(&result.output).await.text == result.output;
        }
        if !may_record {
            results.clear();
        }
        Ok((found.into(), results))
    }

    async fn read(
        &self,
        tool_set: &ToolSet<'_>,
        call: &Invocation,
        valid: &ValidCall,
        lookup: &Lookup,
    ) -> Result<CannedResult, Held> {
        let (caller, failed) = (tool_set.caller, |cause: &str| failure(lookup, cause));
        let arguments = lookup.arguments(caller, valid, &[]).map_err(|cause| failed(&cause))?;
        let record = CannedResult {
            tool: lookup.tool.clone(),
            arguments: arguments.to_string(),
            ..Default::default()
        };
        if let Some(source) = &call.rehearsal {
            match lookup.recorded(caller, valid, source) {
                Some(canned) if canned.is_error => return Err(failed("the tool gave an error")),
                Some(canned) => {
                    return Ok(CannedResult { output: canned.output.clone(), ..record });
                }
                None if source.offline => return Err(failed("there is no recorded result for it")),
                None => {}
            }
        }
        let order = ExecuteToolRequest { run_id: call.run_id.clone(), ..Default::default() };
        match self.read_for(tool_set, valid, &lookup.tool, arguments, order).await? {
            Ok(answer) if answer.status != CallStatus::Succeeded => Err(failed(error_of(&answer))),
            Ok(answer) if answer.truncated || answer.has_more => Err(failed(PARTIAL)),
            Ok(answer) => Ok(CannedResult { output: answer.text, ..record }),
            Err(cause) => Err(failed(&cause)),
        }
    }

    /// Makes a read for the sake of the call `valid`, without the read's own roles and rules. The inner
    /// error says why there is no answer, in words that the model may read.
    pub async fn read_for(
        &self,
        tool_set: &ToolSet<'_>,
        valid: &ValidCall,
        tool: &str,
        mut arguments: Value,
        order: ExecuteToolRequest,
    ) -> Result<Result<Answer, String>, Held> {
        let Some(tool) = tool_set.named(tool).await? else {
            return Ok(Err("its tool is not available".into()));
        };
        if let Some(cause) = unfitness(&tool) {
            return Ok(Err(cause));
        }
        let schema = tool.parameters();
        for (name, value) in arguments.as_object_mut().into_iter().flatten() {
            *value = as_declared(value.take(), &schema["properties"][name]);
        }
        let caller = tool_set.caller;
        let Ok(read) = bind(caller, tool, &arguments.to_string(), valid.variables.clone()) else {
            return Ok(Err("its tool does not take the arguments, or lacks a variable".into()));
        };
        let order = ExecuteToolRequest {
            // The key is new each time, or the API could replay an earlier answer.
            idempotency_key: random_token(),
            deadline: Some(time::timestamp(time::now() + TIMEOUT.as_millis() as i64)),
            ..order
        };
        let answer = self.execute(caller, &read, &[], order).await?;
        Ok(answer.map_err(|_| "the tool gave no answer".into()))
    }
}

/// Whether a JSON result holds a list, and says in one of the usual ways that more of it follows.
pub fn is_one_page(result: &Value) -> bool {
    const SIGNS: [&str; 10] = [
        "next",
        "nextcursor",
        "nextlink",
        "nextpage",
        "nextpagetoken",
        "nexttoken",
        "@odata.nextlink",
        "hasmore",
        "hasnextpage",
        "istruncated",
    ];
    let members = || result.as_object().into_iter().flatten();
    let inner = members().filter_map(|(_, member)| member.as_object()).flatten();
    let is_set = |value: &Value| !value.is_null() && *value != false && value != "";
    members().any(|(_, member)| member.is_array())
        && members().chain(inner).any(|(key, value)| SIGNS.contains(&&*fold(key)) && is_set(value))
}

/// The HTTP status of a failed read. The model must not see the rest of its error.
pub fn error_of(answer: &Answer) -> &str {
    answer.text.get(..8).filter(|it| it.starts_with("HTTP ")).unwrap_or("the tool gave an error")
}

fn failure(lookup: &Lookup, cause: &str) -> Held {
    refuse(
        "lookup",
        CallStatus::Denied,
        format!("the call is denied: its lookup `{}` failed ({cause})", lookup.name),
    )
}

#[test]
fn a_page_is_known_by_its_list_and_a_sign_of_more() {
    use serde_json::json;
    assert!(
        is_one_page(&json!({"data": [], "has_more": true}))
            && is_one_page(&json!({"a": [], "meta": {"NextToken": "x"}}))
    );
    assert!(
        !is_one_page(&json!({"data": [], "has_more": false, "next": null}))
            && !is_one_page(&json!({"next": "ship"}))
    );
}
