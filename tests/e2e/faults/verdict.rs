//! Holds what people saw, what the tools counted and what the audit log says against each other.

use std::collections::{BTreeMap, HashSet};

use reins_proto::v1::audit_service_client::AuditServiceClient;
use reins_proto::v1::run_event::Kind;
use reins_proto::v1::run_service_client::RunServiceClient;
use reins_proto::v1::*;

use super::outside::{Outside, TOOLS};
use super::person::{Account, Habit};
use crate::support::*;

const SETTLING: &str = "writes to settle";
const FOUND: &str = "settled as done";
const NOT_FOUND: &str = "settled as failed";

/// Panics unless every guarantee held, and returns the figures.
pub async fn judge(
    mesh: &Mesh,
    keys: &[String],
    outside: &Outside,
    accounts: &[Account],
    has_settle: bool,
) -> String {
    let (mut clients, mut accepted) = (Vec::new(), 0);
    for key in keys {
        let mut client = RunServiceClient::new(mesh.connect_as(key).await);
        let counts = client.summarize_runs(SummarizeRunsRequest::default()).await.unwrap();
        accepted += counts.into_inner().counts.iter().map(|count| count.runs).sum::<i64>();
        clients.push(client);
    }
    assert_eq!(accepted, accounts.len() as i64, "a request made no run, or two");

    let (mut figures, mut executed) =
        (BTreeMap::<String, usize>::new(), vec![HashSet::new(); keys.len()]);
    for account in accounts {
        let request = GetRunRequest { run_id: account.run_id.clone(), ..Default::default() };
        let client = &mut clients[account.number % keys.len()];
        let run = client.get_run(request).await.unwrap().into_inner().run.unwrap();
        let is_waiting = run.state() == RunState::Waiting && account.habit == Habit::WalksAway;
        assert!(run.state().is_final() || is_waiting, "{run:#?}");
        let streamed: Vec<_> = account.events.iter().map(|event| event.sequence).collect();
        // Whoever walks away stops reading, and a failover may still add an event to their run.
        let last = if is_waiting { streamed.len() as i64 } else { run.last_sequence };
        assert_eq!(streamed, Vec::from_iter(1..=last), "the stream of {}", run.id);

        for (step, (tool, effect, approval)) in TOOLS.into_iter().enumerate() {
            let executed = &mut executed[account.number % keys.len()];
            let (keys, call) = (outside.keys(&account.input, tool), run.calls.get(step));
            let status = call.map_or(CallStatus::Cancelled, CallSummary::status);
            let story = || format!("{tool} got {keys:?} from {account:#?}");
            assert!(keys.iter().all(|key| *key == keys[0]), "{}", story());
            assert!(status != CallStatus::Succeeded || !keys.is_empty(), "{}", story());
            if effect == "write" {
                let may_have_run = matches!(status, CallStatus::Succeeded | CallStatus::Unknown);
                assert!(keys.len() <= usize::from(may_have_run), "{}", story());
            }
            if call.is_some_and(|call| is_settled(account, &call.id)) {
                assert_eq!(status == CallStatus::Succeeded, !keys.is_empty(), "{}", story());
            }
            if approval == "always" {
                assert!(keys.is_empty() || account.habit == Habit::Approves, "{}", story());
            }
            if !keys.is_empty() {
                executed.insert((run.id.clone(), call.unwrap().id.clone()));
            }
        }

        let ending = if is_waiting { "WAITING" } else { run.ending().as_str_name() };
        let troubles = account.events.iter().filter_map(|event| trouble(event.kind.as_ref()?));
        for name in troubles.chain([ending]) {
            *figures.entry(name.into()).or_default() += 1;
        }
        *figures.entry("client retries".into()).or_default() += account.retries;
    }
    let count = |name| figures.get(name).copied().unwrap_or_default();
    // A rare run meets a fault at each of its attempts, and fails for that.
    let failed = accounts.len() - count("ENDING_ANSWERED") - count("WAITING");
    assert!(failed * 50 <= accounts.len(), "{figures:?}");
    // Faults that hit no run would prove nothing.
    let findings = if has_settle { vec![FOUND, NOT_FOUND] } else { Vec::new() };
    for name in ["client retries", "model retries", "takeovers", "unknown outcomes"]
        .into_iter()
        .chain(findings)
    {
        assert!(count(name) > 0, "no {name}: {figures:?}");
    }

    assert!((count(FOUND) + count(NOT_FOUND)) * 100 >= count(SETTLING) * 95, "{figures:?}");

    for (key, executed) in keys.iter().zip(&executed) {
        let all_there = async || audited_calls(mesh, key).await.is_superset(executed).then_some(());
        eventually("every executed call to be in the audit log", all_there).await;
        mesh.cli(["audit", "verify"]).key(key).await.ok();
    }
    format!(
        "{accepted} runs, {} executed calls, {figures:?}",
        executed.iter().map(HashSet::len).sum::<usize>()
    )
}

fn is_settled(account: &Account, call_id: &str) -> bool {
    account.events.iter().any(|event| {
        matches!(&event.kind, Some(Kind::CallFinished(it)) if it.call_id == call_id && !it.settled_by.is_empty())
    })
}

fn trouble(event: &Kind) -> Option<&'static str> {
    match event {
        Kind::RunResumed(resumed) if resumed.taken_over => Some("takeovers"),
        Kind::OutcomeLost(_) => Some("unknown outcomes"),
        Kind::SettlingStarted(_) => Some(SETTLING),
        Kind::SettlingRead(read) if read.finding() == Finding::Happened => Some(FOUND),
        Kind::SettlingRead(read) if read.finding() == Finding::NotHappened => Some(NOT_FOUND),
        Kind::ModelReplied(reply) if !reply.failed_attempts.is_empty() => Some("model retries"),
        Kind::CallFinished(call) if call.status() == CallStatus::Failed => Some("failed calls"),
        _ => None,
    }
}

/// The run and the id of each call whose result is in the log.
async fn audited_calls(mesh: &Mesh, key: &str) -> HashSet<(String, String)> {
    let (mut client, mut calls) =
        (AuditServiceClient::new(mesh.connect_as(key).await), HashSet::new());
    let mut request =
        ListAuditEntriesRequest { action: "tool".into(), page_size: 1000, ..Default::default() };
    loop {
        let page = client.list_audit_entries(request.clone()).await.unwrap().into_inner();
        let is_result =
            |entry: &AuditEntry| ["tool.call", "tool.resolve"].contains(&&*entry.action);
        let results = page.entries.into_iter().filter(is_result);
        calls.extend(results.map(|entry| (entry.run_id, entry.call_id)));
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            return calls;
        }
    }
}
