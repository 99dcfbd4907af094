//! Lookups: reads whose results a tool's rules see, and the model does not.

use std::collections::HashMap;
use std::time::Duration;

use futures::future::try_join_all;
use reins_catalog::{Report, Values, placeholders, sole_reference};
use reins_proto::time;
use reins_proto::v1::{
    self, CallStatus, Caller, CannedResult, Effect, ExecuteToolRequest, FilterStage, Invocation,
    LookupSource,
};
use reins_schema::{as_declared, canonical};
use serde_json::{Map, Value};

use crate::Registry;
use crate::decision::{Held, ValidCall, bind, refuse};
use crate::inventory::ToolSet;
use crate::lookalike::fold;
use crate::random::random_token;
use crate::result::Answer;
use crate::tool::{Performer, Tool};

/// The longest that a lookup may take, whatever its tool's own `timeout`.
pub const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_LOOKUPS: usize = 8;
/// What the results of one decision's lookups may take of the journal.
const MAX_RECORDED_BYTES: usize = 64 << 10;

pub const PARTIAL: &str = "its result is only a part of the whole";

pub struct Lookup {
    pub name: String,
    pub tool: String,
    template: Value,
    /// The keys of the arguments that the template refers to.
    keys: Vec<String>,
}

fn inside(placeholder: &str) -> Option<&str> {
    Some(placeholder.strip_prefix("{{")?.strip_suffix("}}")?.trim())
}

/// The path in a placeholder such as `{{args.order.id}}`.
fn argument_path(placeholder: &str) -> Option<&str> {
    inside(placeholder)?.strip_prefix("args.")
}

fn strings(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(strings).collect(),
        Value::Object(members) => members.values().flat_map(strings).collect(),
        _ => Vec::new(),
    }
}

/// Checks the lookups that a definition has under `field`.
pub fn compile(
    field: &str,
    specs: &HashMap<String, v1::Lookup>,
    report: &mut Report,
) -> Vec<Lookup> {
    if specs.len() > MAX_LOOKUPS {
        report.invalid(field, format!("there may be at most {MAX_LOOKUPS}"));
    }
    let mut lookups = Vec::new();
    for (name, v1::Lookup { tool, arguments }) in specs {
        let field = format!("{field}.{name}");
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            report.invalid(
                &field,
                "must have a name of letters, digits and `_`, as a rule can spell it",
            );
        }
        lookups.extend(Lookup::compile(&field, name, tool, arguments, &[], report));
    }
    lookups.sort_by(|a, b| a.name.cmp(&b.name));
    lookups
}

/// Why a tool cannot serve as a lookup, if it cannot.
pub fn unfitness(tool: &Tool) -> Option<String> {
    let is_fit = tool.effect == Effect::Read && matches!(tool.performer, Performer::Pool { .. });
    (!is_fit).then(|| {
        format!("`{}` must have `effect: read`, and be neither an agent nor built in", tool.name)
    })
}

/// What a write must have to itself while it is decided on and sent: its conversation, and each thing
/// that it looks up. A lookup whose arguments never vary is taken to be about the user.
pub fn subjects(caller: &Caller, conversation_id: &str, call: &ValidCall) -> Vec<String> {
    let read = |lookup: &Lookup| {
        let arguments = lookup.arguments(caller, call, &[]).ok()?;
        let user = if arguments == lookup.template { caller.user.as_str() } else { "" };
        Some(format!("lookup\0{user}\0{}\0{}", lookup.tool, canonical(&arguments.to_string())))
    };
    let conversation = (!conversation_id.is_empty())
        .then(|| format!("conversation\0{}\0{conversation_id}", caller.user));
    call.tool.lookups.iter().filter_map(read).chain(conversation).collect()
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

impl Lookup {
    /// Checks a read that a definition has under `field`. Its arguments may hold the placeholders
    /// of `extras` besides the usual ones.
    pub fn compile(
        field: &str,
        name: &str,
        tool: &str,
        arguments: &str,
        extras: &[&str],
        report: &mut Report,
    ) -> Option<Self> {
        report.may_refer_to(v1::ResourceKind::Tool, tool);
        let field = format!("{field}.arguments");
        let Ok(template) =
            serde_json::from_str::<Map<_, _>>(crate::arguments::text(arguments)).map(Value::from)
        else {
            report.invalid(field, "must be a mapping");
            return None;
        };
        let mut keys = Vec::new();
        let found = strings(&template).into_iter().flat_map(placeholders);
        for found in found.filter(|it| it.starts_with('$') || it.starts_with("{{")) {
            match argument_path(found) {
                Some(path) => keys.extend(path.split('.').map(String::from)),
                None if sole_reference(found).is_some() => {}
                None if inside(found).is_some_and(|name| extras.contains(&name)) => {}
                None => {
                    let usual = ["args.NAME", "vars.NAME", "caller.user", "caller.tenant"];
                    let known = extras.iter().chain(&usual).map(|it| format!("`{{{{{it}}}}}`"));
                    let known = Vec::from_iter(known).join(", ");
                    report.invalid(&field, format!("`{found:.80}` is none of {known}"));
                }
            }
        }
        Some(Self { name: name.into(), tool: tool.into(), template, keys })
    }

    pub fn named_keys(&self) -> impl Iterator<Item = &str> {
        self.keys.iter().map(String::as_str)
    }

    /// The placeholders in its arguments, without their braces.
    pub fn references(&self) -> impl Iterator<Item = &str> {
        strings(&self.template).into_iter().flat_map(placeholders).filter_map(inside)
    }

    /// The names of its arguments.
    pub fn argument_names(&self) -> impl Iterator<Item = &String> {
        self.template.as_object().into_iter().flat_map(Map::keys)
    }

    pub fn arguments(
        &self,
        caller: &Caller,
        call: &ValidCall,
        extras: &[(&str, &str)],
    ) -> Result<Value, String> {
        let resolve =
            |placeholder: &str| match (argument_path(placeholder), sole_reference(placeholder)) {
                (Some(path), _) => {
                    match path.split('.').fold(&call.arguments, |value, key| &value[key]) {
                        // Parsing has rounded it, so it might name another thing than the call does.
                        Value::Number(number)
                            if number.is_f64()
                                && number.as_f64().is_some_and(|it| it.abs() >= 1e15) =>
                        {
                            Err(format!("`{path}` has too many digits for a number"))
                        }
                        value => Ok(value.clone()),
                    }
                }
                (_, Some(path)) => Values { caller, variables: &call.variables }.get(path),
                _ => {
                    let extra = extras.iter().find(|(name, _)| inside(placeholder) == Some(name));
                    Ok(extra.map_or(placeholder, |(_, value)| value).into())
                }
            };
        fill(&self.template, &resolve)
    }

    /// The result that `source` has for this lookup of a call.
    pub fn recorded<'a>(
        &self,
        caller: &Caller,
        call: &ValidCall,
        source: &'a LookupSource,
    ) -> Option<&'a CannedResult> {
        let arguments = canonical(&self.arguments(caller, call, &[]).ok()?.to_string());
        source.results.iter().find(|it| {
            it.tool == self.tool
                && (it.arguments.is_empty() || canonical(&it.arguments) == arguments)
        })
    }
}

/// A string that is one placeholder takes its value's type. A member whose value is absent is left out.
fn fill(
    template: &Value,
    resolve: &impl Fn(&str) -> Result<Value, String>,
) -> Result<Value, String> {
    Ok(match template {
        Value::String(text) if placeholders(text).next() == Some(text) => resolve(text)?,
        Value::String(text) => {
            let (mut filled, mut rest) = (String::new(), text.as_str());
            for found in placeholders(text) {
                let (before, after) = rest.split_once(found).unwrap_or((rest, ""));
                filled += before;
                match resolve(found)? {
                    Value::Null => return Err(format!("`{found}` has no value")),
                    Value::String(value) => filled += &value,
                    value => filled += &value.to_string(),
                }
                rest = after;
            }
            (filled + rest).into()
        }
        Value::Array(items) => {
            items.iter().map(|item| fill(item, resolve)).collect::<Result<_, _>>()?
        }
        Value::Object(members) => {
            let mut filled = Map::new();
            for (name, member) in members {
                let value = fill(member, resolve)?;
                filled
                    .extend((!value.is_null() || member.is_null()).then(|| (name.clone(), value)));
            }
            filled.into()
        }
        other => other.clone(),
    })
}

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
        results.retain(|_| may_record);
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
        let schema: Value = serde_json::from_str(&tool.offer.parameters).unwrap_or_default();
        for (name, value) in arguments.as_object_mut().into_iter().flatten() {
            *value = as_declared(value.take(), &schema["properties"][name]);
        }
        let caller = tool_set.caller;
        let Ok(read) = bind(caller, tool, &arguments.to_string(), valid.variables.clone()) else {
            return Ok(Err("its tool does not take the arguments, or lacks a variable".into()));
        };
        let order = ExecuteToolRequest {
            // With the key of the read before it, an API could repeat its answer.
            idempotency_key: random_token(),
            deadline: Some(time::timestamp(time::now() + TIMEOUT.as_millis() as i64)),
            ..order
        };
        let answer = self.execute(caller, &read, &[], order).await?;
        Ok(answer.map_err(|_| "the tool gave no answer".into()))
    }
}

/// What a failed read may be quoted with, which is only its status.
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
