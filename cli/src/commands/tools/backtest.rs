//! `reins tools backtest`

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, bail};
use reins_proto::v1::{
    BacktestRulesRequest, BacktestRulesResponse, BacktestedCall, PastDecision, ResourceKind,
    RuleDecisionKind,
};

use crate::client::{Context, pages};
use crate::commands::flags::ago;
use crate::document::resource::Files;
use crate::error::BadInput;
use crate::follow;
use crate::output::{self, Table, enum_word};

const SHOWN_DIFFERENCES: usize = 50;
const DECISIONS: [RuleDecisionKind; 3] =
    [RuleDecisionKind::Allow, RuleDecisionKind::Ask, RuleDecisionKind::Deny];

#[derive(clap::Args)]
pub struct Args {
    /// A file with the Tools or McpServers to try, as for `apply`. Other resources are ignored
    #[arg(long, short = 'f', required = true, value_name = "FILE")]
    file: Vec<PathBuf>,
    /// Only the runs that began within this time
    #[arg(long, default_value = "30d", value_name = "DURATION")]
    since: humantime::Duration,
    /// Only the runs that began at least this long ago
    #[arg(long, value_name = "DURATION")]
    until: Option<humantime::Duration>,
}

pub async fn run(args: Args, cx: &Context) -> Result<()> {
    let mut resources = Files::read(&args.file)?.resources;
    resources
        .retain(|resource| matches!(resource.kind(), ResourceKind::Tool | ResourceKind::McpServer));
    if resources.is_empty() {
        bail!(BadInput("found no Tool and no McpServer".into()));
    }
    let (mut client, mut calls) = (follow::client(cx.connect().await?), Vec::new());
    let (start_time, end_time) = (Some(ago(args.since)), args.until.map(ago));
    for resource in resources {
        let page = async |page_token| {
            let request = BacktestRulesRequest {
                resource: Some(resource.clone()),
                start_time,
                end_time,
                page_token,
            };
            let page = client.backtest_rules(request).await?.into_inner();
            Ok((page.calls, page.next_page_token))
        };
        calls.extend(pages(usize::MAX, page).await?);
    }
    if cx.json {
        return output::json(&BacktestRulesResponse { calls, next_page_token: String::new() });
    }
    summarize(&calls);
    list_differences(&calls);
    Ok(())
}

fn decision(call: &BacktestedCall) -> RuleDecisionKind {
    call.decision.as_ref().map(|decision| decision.kind()).unwrap_or_default()
}

fn summarize(calls: &[BacktestedCall]) {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    calls
        .iter()
        .for_each(|call| groups.entry((&call.tool, call.past())).or_default().push(decision(call)));
    let mut table =
        Table::new(["TOOL", "WAS", "WOULD ALLOW", "WOULD ASK", "WOULD DENY", "NOT RECORDED"]);
    for ((tool, past), decisions) in groups {
        let count = |kind| decisions.iter().filter(|it| **it == kind).count().to_string();
        let [allow, ask, deny] = DECISIONS.map(count);
        table.row([
            tool,
            &enum_word(past),
            &allow,
            &ask,
            &deny,
            &count(RuleDecisionKind::NotRecorded),
        ]);
    }
    table.print("No calls in that period.");
}

/// Lists the calls that the rules would decide differently, first those that a person decided.
fn list_differences(calls: &[BacktestedCall]) {
    let rank = |call: &BacktestedCall| match (call.past(), decision(call)) {
        (PastDecision::Denied, RuleDecisionKind::Allow) => Some(0),
        (PastDecision::Approved, RuleDecisionKind::Deny) => Some(1),
        (PastDecision::Refused, RuleDecisionKind::Allow | RuleDecisionKind::Ask)
        | (PastDecision::Allowed, RuleDecisionKind::Ask | RuleDecisionKind::Deny) => Some(2),
        _ => None,
    };
    let mut differences = Vec::from_iter(calls.iter().filter(|call| rank(call).is_some()));
    differences.sort_by_key(|call| rank(call));
    let mut table = Table::new(["RUN", "TOOL", "WAS", "BY", "WOULD", "ARGUMENTS", "REASON"]);
    for call in differences.iter().take(SHOWN_DIFFERENCES) {
        let reason = output::line(call.decision.as_ref().map_or("", |it| &it.reason), 40);
        let (past, would) = (enum_word(call.past()), enum_word(decision(call)));
        table.row([
            &call.run_id,
            &call.tool,
            &past,
            &call.decided_by,
            &would,
            &output::line(&call.arguments, 50),
            &reason,
        ]);
    }
    if !differences.is_empty() {
        let against_people = differences.iter().filter(|call| rank(call) < Some(2)).count();
        outln!(
            "\nDecisions that would differ: {}. Of those, against what a person decided: {against_people}.",
            differences.len()
        );
        table.print("");
    }
    if differences.len() > SHOWN_DIFFERENCES {
        outln!("--json has the rest.");
    }
}
