//! The read that finds out what became of a write in doubt.

use std::time::Duration;

use reins_catalog::Report;
use reins_condition::Condition;
use reins_proto::time;
use reins_proto::v1::{
    self, CallStatus, Caller, ExecuteToolRequest, FilterStage, Finding, SettleCallRequest,
    SettlingRead,
};
use serde_json::Value;

use crate::Registry;
use crate::decision::Held;
use crate::lookup::{self, Lookup};
use crate::result::{self, Answer};
use crate::tool::Tool;

const KEY: &str = "idempotency_key";
/// What a condition can refer to.
const VARIABLES: [&str; 4] = ["result", "args", "vars", KEY];
const DEFAULT_GRACE: Duration = Duration::from_secs(10);
const MAX_GRACE: Duration = Duration::from_secs(3600);
/// How much of the read's result the journal keeps.
const MAX_RECORDED_BYTES: usize = 4 << 10;

pub struct Settle {
    pub read: Lookup,
    pub grace: Duration,
    happened: Condition,
    not_happened: Option<Condition>,
}

impl Settle {
    /// Checks the `settle` that a definition has under `field`.
    pub fn compile(field: &str, spec: &v1::Settle, report: &mut Report) -> Option<Self> {
        let read = Lookup::compile(field, "settle", &spec.tool, &spec.arguments, &[KEY], report);
        let mut condition = |name: &str, source: &str| {
            compile_condition(source)
                .map_err(|why| report.invalid(format!("{field}.{name}"), why))
                .ok()
        };
        let happened = condition("happened", &spec.happened);
        let not_happened = Some(&spec.not_happened).filter(|source| !source.is_empty());
        let not_happened = not_happened.and_then(|source| condition("not_happened", source));
        let grace = spec.grace.map_or(Some(DEFAULT_GRACE), |_| time::duration(spec.grace));
        let grace = grace.filter(|grace| *grace <= MAX_GRACE);
        if grace.is_none() {
            report.invalid(format!("{field}.grace"), "must be from zero to 1 hour");
        }
        let (read, happened) = (read?, happened?);
        let sources = || read.references().chain(happened.variables().iter().map(String::as_str));
        if !sources().any(|it| it == KEY) {
            if sources().any(|it| it == "args" || it.starts_with("args.")) {
                report.warn(format!(
                    "`{field}` does not use `{{{{{KEY}}}}}`, so it takes an earlier write that its read \
                     finds for the one in doubt; have it use an argument that no two writes share"
                ));
            } else {
                let problem =
                    "must tell this write from others, by `{{idempotency_key}}` or `{{args.NAME}}`";
                report.invalid(format!("{field}.arguments"), problem);
            }
        }
        Some(Self { read, grace: grace?, happened, not_happened })
    }

    /// Refuses a misspelt name, with which the read would ask for more than this one write.
    pub fn review(&self, write: &Tool, read: &Tool, report: &mut Report) {
        let of_write = self
            .named_arguments()
            .filter_map(|path| path.split('.').next())
            .map(|name| (write, name));
        for (tool, name) in of_write.chain(self.read.argument_names().map(|name| (read, &**name))) {
            let schema = tool.parameters();
            let declared = schema["properties"].as_object().filter(|all| !all.is_empty());
            if declared.is_some_and(|all| !all.contains_key(name))
                && tool.binding.names().all(|it| it != name)
            {
                report.invalid(
                    "settle.arguments",
                    format!("`{name}` is none of the parameters of `{}`", tool.name),
                );
            }
        }
    }

    /// The paths of the write's arguments that the read is given.
    fn named_arguments(&self) -> impl Iterator<Item = &str> {
        self.read.references().filter_map(|it| it.strip_prefix("args."))
    }

    /// What an answer says of the write, or why it says nothing. `facts` are the other variables.
    fn judge(&self, answer: &Answer, facts: [&Value; 3]) -> Result<Finding, String> {
        let result = match (answer.status, lookup::error_of(answer)) {
            (CallStatus::Succeeded, _) if answer.truncated => return Err(lookup::PARTIAL.into()),
            (CallStatus::Succeeded, _) => {
                serde_json::from_str(&answer.text).map_err(|_| "its result is not JSON")?
            }
            (_, "HTTP 404") => Value::Null,
            (_, error) => return Err(error.into()),
        };
        let variables =
            Vec::from_iter(VARIABLES.into_iter().zip([&result].into_iter().chain(facts)));
        let holds = |condition: &Condition| condition.evaluate(&variables) == Ok(true);
        match (holds(&self.happened), self.not_happened.as_ref().is_some_and(holds)) {
            (true, false) => Ok(Finding::Happened),
            // The write may be on another page.
            (false, true) if answer.has_more || lookup::is_one_page(&result) => {
                Err(lookup::PARTIAL.into())
            }
            (false, true) => Ok(Finding::NotHappened),
            (true, true) => Err("both `happened` and `not_happened` hold".into()),
            (false, false) => Err("neither `happened` nor `not_happened` holds".into()),
        }
    }
}

fn compile_condition(source: &str) -> Result<Condition, String> {
    if source.is_empty() {
        return Err("is required, as in `result.found`".into());
    }
    let condition = Condition::compile(source)?;
    let names = condition.variables();
    if let Some(name) = names.iter().find(|name| !VARIABLES.contains(&name.as_str())) {
        return Err(format!("`{name}` is none of the variables {}", VARIABLES.join(", ")));
    }
    if !names.iter().any(|name| name == "result") {
        return Err("must look at the read's `result`".into());
    }
    Ok(condition)
}

impl Registry {
    /// Makes the read for one write. Whatever keeps it from being made leaves it unclear.
    pub async fn settle(&self, caller: &Caller, request: SettleCallRequest) -> SettlingRead {
        let mut read = SettlingRead::default();
        let finding = match self.find_out(caller, request, &mut read).await {
            Ok(finding) => finding,
            Err(Held::NeedsConsent(need)) => Err(format!("it needs consent for {}", need.server)),
            Err(Held::Unavailable(cause)) => Err(cause),
            Err(Held::Failed(status)) => Err(status.message().into()),
            Err(Held::Refused(..) | Held::NeedsApproval(_)) => Err("it cannot be made".into()),
        };
        read.set_finding(finding.clone().unwrap_or(Finding::Unclear));
        SettlingRead { error: finding.err().unwrap_or_default(), ..read }
    }

    /// Notes the tool and its result in `read`.
    async fn find_out(
        &self,
        caller: &Caller,
        SettleCallRequest { invocation, idempotency_key, not_before }: SettleCallRequest,
        read: &mut SettlingRead,
    ) -> Result<Result<Finding, String>, Held> {
        let mut call = invocation.unwrap_or_default();
        let scope = call.scope.take().unwrap_or_default();
        let tool_set = self.inventory.tool_set(caller, scope.revision).await?;
        let write = self.admit(&tool_set, &scope, &call).await?;
        let Some(settle) = &write.tool.settle else {
            return Ok(Err("the tool no longer has `settle`".into()));
        };
        read.tool.clone_from(&settle.read.tool);
        // Without one of its filters, the read would find other writes.
        if let Some(path) = settle.named_arguments().find(|path| write.argument(path).is_null()) {
            return Ok(Err(format!("the write has no `{path}` to look for")));
        }
        let key = match write.tool.request().is_some_and(|it| it.spec.idempotency_uuid) {
            true => reins_address::idempotency_uuid(&idempotency_key),
            false => idempotency_key,
        };
        let order = ExecuteToolRequest { run_id: call.run_id, not_before, ..Default::default() };
        let answer = match settle.read.arguments(caller, &write, &[(KEY, &key)]) {
            Ok(arguments) => self.read_for(&tool_set, &write, &read.tool, arguments, order).await?,
            Err(cause) => Err(cause),
        };
        let answer = match answer {
            Ok(answer) => answer,
            Err(cause) => return Ok(Err(cause)),
        };
        let finding = settle.judge(&answer, [&write.arguments, &write.variables, &key.into()]);

        let rules = self.filters.of(caller).await?;
        let filter = rules.select(FilterStage::ToolResult, Some(&scope.agent));
        read.result = result::filtered(filter, answer).await.output;
        read.result.truncate(read.result.floor_char_boundary(MAX_RECORDED_BYTES));
        Ok(finding)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn spec(happened: &str, not_happened: &str) -> v1::Settle {
        v1::Settle {
            tool: "find".into(),
            arguments: r#"{"key": "{{idempotency_key}}"}"#.into(),
            happened: happened.into(),
            not_happened: not_happened.into(),
            grace: None,
        }
    }

    fn judge(spec: &v1::Settle, status: CallStatus, text: &str) -> Option<Finding> {
        let settle = Settle::compile("settle", spec, &mut Report::default()).unwrap();
        settle
            .judge(&Answer::whole(status, text.into()), [&json!({}), &json!({}), &json!("k")])
            .ok()
    }

    #[test]
    fn only_a_whole_result_for_which_one_condition_holds_is_clear() {
        let listed = spec("result.data.exists(it, it == idempotency_key)", "!('k' in result.data)");
        let read = |text| judge(&listed, CallStatus::Succeeded, text);
        assert_eq!(read(r#"{"data": ["k"], "has_more": true}"#), Some(Finding::Happened));
        assert_eq!(read(r#"{"data": ["j"]}"#), Some(Finding::NotHappened));
        for unclear in [r#"{"data": ["j"], "has_more": true}"#, r#"{"error": "busy"}"#, "<html>"] {
            assert_eq!(read(unclear), None, "{unclear}");
        }
        assert_eq!(judge(&listed, CallStatus::Failed, r#"HTTP 403: {"data": []}"#), None);
        assert_eq!(
            judge(&spec("result.a", "result.a"), CallStatus::Succeeded, r#"{"a": true}"#),
            None
        );
    }

    #[test]
    fn a_404_counts_only_for_a_condition_that_expects_it() {
        let after_404 = |spec| judge(&spec, CallStatus::Failed, r#"HTTP 404: {"found": false}"#);
        assert_eq!(after_404(spec("result != null", "result == null")), Some(Finding::NotHappened));
        assert_eq!(after_404(spec("result.found", "!result.found")), None);
    }

    #[test]
    fn a_read_that_could_find_another_write_is_refused() {
        let mut report = Report::default();
        let any_refund = v1::Settle { arguments: String::new(), ..spec("result.found", "found") };
        Settle::compile("settle", &any_refund, &mut report);
        let fields = Vec::from_iter(report.violations().iter().map(|it| it.field.as_str()));
        assert_eq!(fields, ["settle.not_happened", "settle.arguments"]);
    }
}
