//! Output review. It changes only the client's copy: what is stored and what executes stay exact.

use prost_reflect::{DynamicMessage, ReflectMessage, Value};
use reins_filter::{Filter, Rules};
use reins_proto::role;
use reins_proto::v1::{Caller, FilterException, FilterStage, PendingCall};
use tonic::Status;

use super::{apply, error, exceptions_of, internals};
use crate::audit::Record;
use crate::message::{text_at, values};

/// Messages whose `agent` wrote all of their text, unless they say otherwise.
const OF_ONE_AGENT: &[&str] = &["Run", "PendingCall", "Episode", "RunRecord"];

/// Fields that their service cuts to so many bytes, perhaps within a match. `Run`'s are whole
/// except in a list.
const EXCERPTS: &[(&str, &str, usize)] = &[
    ("Run", "input", 1000),
    ("Run", "output", 1000),
    ("Run", "error", 1000),
    ("CallSummary", "reason", 300),
    ("AgentSummary", "description", 1000),
    ("Conversation", "title", 200),
    ("Episode", "task", 2048),
];

/// Fields with quotations that the evaluator cuts short with an ellipsis, perhaps within a match.
const QUOTATIONS: &[(&str, &str)] = &[
    ("Score", "reason"),
    ("Trial", "input"),
    ("Trial", "output"),
    ("Trial", "departure"),
    ("CasePair", "input"),
    ("CaseOutcome", "failure"),
];

/// The review of one call's responses.
pub(crate) struct Output {
    rules: Rules,
    agent: Option<String>,
    caller: Caller,
}

/// The texts of a response, grouped by the filter that applies to them.
type Texts<'a> = Vec<(&'a Filter, Vec<&'a mut String>)>;

impl Output {
    pub fn new(rules: Rules, agent: Option<String>, caller: Caller) -> Self {
        Self { rules, agent, caller }
    }

    /// From here on, the rules of every agent apply.
    pub(super) fn forget_agent(&mut self) {
        self.agent = None;
    }

    pub(super) fn filter(&self) -> &Filter {
        self.rules.select(FilterStage::Output, self.agent.as_deref())
    }

    pub async fn review(&self, response: &mut DynamicMessage, record: &mut Record) {
        record.describe_response(response);
        let mut texts = Texts::new();
        self.collect(response, "", self.filter(), &mut texts);
        for (filter, texts) in texts {
            apply(filter, texts, record).await;
        }
    }

    pub fn error(&self, status: &Status, record: &mut Record) -> Status {
        let (status, hits) = error(self.filter(), status);
        record.add_filter_hits(hits);
        status
    }

    fn collect<'a>(
        &'a self,
        message: &'a mut DynamicMessage,
        parent: &str,
        outer: &'a Filter,
        texts: &mut Texts<'a>,
    ) {
        let descriptor = message.descriptor();
        let kind = descriptor.name();
        let exceptions = exceptions_of(&descriptor);
        for (number, _) in exceptions.iter().filter(|(_, it)| *it == FilterException::Internal) {
            message.clear_field_by_number(*number);
        }
        if !self.caller.has_role(role::ADMIN) {
            internals::withhold(kind, message);
        }
        let filter = if OF_ONE_AGENT.contains(&kind) {
            let agent = text_at(message, &["agent"]);
            let is_deferred = agent.is_none() && message.has_field_by_name("source_run_id");
            let has_many = is_deferred || message.has_field_by_name("earlier_agents");
            let only_agent = if has_many { None } else { Some(agent.unwrap_or_default()) };
            self.rules.select(FilterStage::Output, only_agent)
        } else {
            outer
        };
        if kind != "Run" || matches!(parent, "ListRunsResponse" | "UserRecord") {
            for (_, field, limit) in EXCERPTS.iter().filter(|(owner, ..)| *owner == kind) {
                if let Some(Value::String(text)) = message.get_field_by_name_mut(field)
                    && text.len() + char::MAX_LEN_UTF8 > *limit
                {
                    text.truncate(filter.safe_prefix_len(text));
                }
            }
        }
        for (_, field) in QUOTATIONS.iter().filter(|(owner, _)| *owner == kind) {
            if let Some(Value::String(text)) = message.get_field_by_name_mut(field) {
                trim_quotations(text, filter);
            }
        }
        let exact_arguments = kind == "PendingCall" && self.address_to_caller(message);

        for (field, value) in message.fields_mut() {
            let exempt = exact_arguments && field.name() == "arguments";
            if exceptions.contains(&(field.number(), FilterException::Never)) {
                continue;
            }
            for value in values(value) {
                match value {
                    Value::Message(inner) => self.collect(inner, kind, filter, texts),
                    Value::String(text) if !exempt => {
                        match texts.iter_mut().find(|(known, _)| known.is(filter)) {
                            Some((_, group)) => group.push(text),
                            None => texts.push((filter, vec![text])),
                        }
                    }
                    _ => {}
                }
            }
        }
    }

    /// Says in a pending call whether the caller may complete it. Returns whether they may approve it,
    /// and so must see exactly what it will do. Nobody else needs to.
    fn address_to_caller(&self, message: &mut DynamicMessage) -> bool {
        let Ok(pending) = message.transcode_to::<PendingCall>() else { return false };
        message.set_field_by_name("may_complete", Value::Bool(self.caller.may_complete(&pending)));
        !pending.kind().is_for_own_user()
            && self.caller.may_decide(&pending.user, &pending.approver_role)
    }
}

/// Removes whatever stands before an ellipsis and could be the beginning of a match.
fn trim_quotations(text: &mut String, filter: &Filter) {
    let trim = |piece: &str| match piece.strip_suffix('…') {
        Some(quoted) => format!("{}…", &quoted[..filter.safe_prefix_len(quoted)]),
        None => piece.to_owned(),
    };
    *text = text.split_inclusive('…').map(trim).collect();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quotation_that_ends_inside_a_secret_loses_its_start() {
        let rules = Rules::compile(&Default::default()).unwrap();
        let mut reason = r#"expected "Oslo, or…", got "The key is AKIAIOSFODNN7EX…""#.to_owned();
        trim_quotations(&mut reason, rules.select(FilterStage::Output, None));
        assert_eq!(reason, r#"expected "Oslo, or…", got "The key is …""#);
    }
}
