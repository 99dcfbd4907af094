//! The runtime's storage, on both databases.

use std::time::Duration;

use reins_proto::time;
use reins_proto::v1::run_event::Kind;
use reins_proto::v1::*;
use reins_store::testing::TestDb;
use reins_store::{Error, on_both_databases};

use super::*;
use crate::budget::ledger::Amount;
use crate::budget::tenant::Spending;
use crate::metadata;

on_both_databases!(
    a_former_owner_is_fenced,
    of_two_writers_that_continue_from_one_event_only_one_succeeds,
    a_cursor_may_fall_inside_a_commit,
    a_search_from_the_end_finds_the_latest_match_on_any_page,
    a_wake_up_that_comes_while_a_run_is_pausing_is_not_lost,
    a_queued_turn_is_due_only_when_it_is_first_or_interrupted,
    only_a_lapsed_lease_is_reported,
    lists_show_each_caller_only_what_is_theirs,
    retention_spares_live_runs_and_whatever_is_unacknowledged,
    replicas_share_a_tenants_spending,
    lost_commits_rewind_every_unfinished_run_once,
    other_storage_is_trusted_only_if_a_witness_vouches_for_it,
    a_declared_restore_rewinds_once,
    a_summary_leaves_out_experiments,
);

struct Stored {
    journal: Journal,
    metadata: RunMetadata,
    state: State,
}

fn fence(owner: &str, epoch: i64) -> Fence {
    Fence { owner: owner.into(), epoch }
}

fn caller(tenant: &str, user: &str, role: &str) -> Caller {
    Caller {
        tenant: tenant.into(),
        user: user.into(),
        roles: vec![role.into()],
        ..Caller::default()
    }
}

fn note() -> Kind {
    Kind::AnswerRejected(AnswerRejected::default())
}

async fn open(db: &TestDb) -> Journal {
    start(db, None).await
}

/// A new replica, which gives others no time to answer a roll call.
async fn start(db: &TestDb, restored: Option<&str>) -> Journal {
    let db = db.open(&[MIGRATIONS]).await;
    Journal::new(db.clone(), Timeline::new(db, Duration::ZERO, restored.map(Into::into), || {}))
}

impl Stored {
    /// A run that the replica `a` owns.
    async fn accept(journal: &Journal, user: &str) -> Self {
        Self::turn(journal, user, "", 1).await
    }

    async fn turn(journal: &Journal, user: &str, conversation: &str, turn: i64) -> Self {
        let metadata = RunMetadata {
            id: metadata::new_id(),
            turn,
            caller: caller("acme", user, "user"),
            ..RunMetadata::default()
        };
        let mut state = State::new(&metadata);
        let spec = Some(RunSpec { conversation_id: conversation.into(), ..RunSpec::default() });
        let accepted = Kind::RunAccepted(RunAccepted { spec, ..RunAccepted::default() });
        let events = &[state.record(accepted, time::now())];
        journal
            .accept(
                Commit { metadata: &metadata, state: &state, events },
                "",
                &fence("a", 0),
                &Default::default(),
            )
            .await
            .unwrap();
        Self { journal: journal.clone(), metadata, state }
    }

    /// Appends as an owner, or without a fence as a person.
    async fn append(&mut self, kinds: Vec<Kind>, fence: Option<Fence>) -> Result<()> {
        let mut state = self.state.clone();
        let events: Vec<_> =
            kinds.into_iter().map(|kind| state.record(kind, time::now())).collect();
        let commit = Commit { metadata: &self.metadata, state: &state, events: &events };
        match fence {
            Some(fence) => self.journal.append(commit, &fence).await?,
            None => {
                self.journal
                    .interrupt(&[commit], &self.metadata.caller, &Default::default())
                    .await?
            }
        }
        self.state = state;
        Ok(())
    }

    async fn end(&mut self) {
        let ended = RunEnded { state: RunState::Succeeded.into(), ..RunEnded::default() };
        self.append(vec![Kind::RunEnded(ended)], Some(fence("a", 0))).await.unwrap();
    }

    async fn exists(&self) -> bool {
        let has_record = self.journal.record("acme", &self.metadata.id).await.unwrap().is_some();
        assert_eq!(
            has_record,
            !self.journal.events(&self.metadata.id, 0).await.unwrap().is_empty()
        );
        has_record
    }
}

async fn a_former_owner_is_fenced(db: TestDb) {
    let journal = open(&db).await;
    let mut run = Stored::accept(&journal, "ada").await;
    let id = run.metadata.id.clone();
    assert!(journal.acquire(&id, &"b".into()).await.unwrap().is_none());
    journal.orphan(&id, &fence("a", 0)).await.unwrap();
    let claim = journal.acquire(&id, &"b".into()).await.unwrap().unwrap();
    assert!(claim.orphaned && journal.acquire(&id, &"c".into()).await.unwrap().is_none());

    assert_eq!(run.append(vec![note()], Some(fence("a", 0))).await, Err(Error::Conflict));
    journal.disown(&id, &fence("a", 0), Some(0)).await.unwrap();
    assert_eq!(run.append(vec![note()], Some(claim.fence)).await, Ok(()));
}

async fn of_two_writers_that_continue_from_one_event_only_one_succeeds(db: TestDb) {
    let mut run = Stored::accept(&open(&db).await, "ada").await;
    let stale = run.state.clone();
    run.append(vec![note(), note()], None).await.unwrap();
    run.state = stale;
    assert_eq!(run.append(vec![note()], Some(fence("a", 0))).await, Err(Error::Conflict));
}

async fn a_search_from_the_end_finds_the_latest_match_on_any_page(db: TestDb) {
    let journal = open(&db).await;
    let mut run = Stored::accept(&journal, "ann").await;
    for _ in 0..20 {
        run.append(vec![note(), note()], Some(fence("a", 0))).await.unwrap();
    }
    for (most, expected) in [(99, Some(41)), (3, Some(3)), (0, None)] {
        let find = move |event: RunEvent| (event.sequence <= most).then_some(event.sequence);
        assert_eq!(journal.find_last(&run.metadata.id, find).await.unwrap(), expected);
    }
}

async fn a_cursor_may_fall_inside_a_commit(db: TestDb) {
    let journal = open(&db).await;
    let mut run = Stored::accept(&journal, "ada").await;
    for _ in 0..2 {
        run.append(vec![note(); 3], Some(fence("a", 0))).await.unwrap();
    }
    let id = run.metadata.id;
    for cursor in 0..=8 {
        let events = journal.events(&id, cursor).await.unwrap();
        assert_eq!(
            Vec::from_iter(events.iter().map(|it| it.sequence)),
            Vec::from_iter(cursor + 1..=7)
        );
    }
    let asked = [id.clone(), "unknown".into(), "other".into()];
    assert_eq!(journal.heads(&asked).await.unwrap(), [(id, 7)]);
}

async fn a_wake_up_that_comes_while_a_run_is_pausing_is_not_lost(db: TestDb) {
    let journal = open(&db).await;
    let (mut woken, asleep) =
        (Stored::accept(&journal, "ada").await, Stored::accept(&journal, "ada").await);
    woken.append(vec![note()], None).await.unwrap();
    for run in [&woken, &asleep] {
        journal.disown(&run.metadata.id, &fence("a", 0), Some(i64::MAX)).await.unwrap();
    }
    let due = journal.due("b").await.unwrap();
    assert_eq!(Vec::from_iter(due.iter().map(|run| &run.id)), [&woken.metadata.id]);
    assert_eq!(journal.count_queued().await, Ok(1));
}

async fn a_queued_turn_is_due_only_when_it_is_first_or_interrupted(db: TestDb) {
    let journal = open(&db).await;
    let first = Stored::turn(&journal, "ada", "chat", 1).await;
    let second = Stored::turn(&journal, "ada", "chat", 2).await;
    let mut third = Stored::turn(&journal, "ada", "chat", 3).await;
    let unrelated = Stored::turn(&journal, "bob", "chat", 2).await;
    for run in [&second, &third, &unrelated] {
        journal.disown(&run.metadata.id, &fence("a", 0), Some(0)).await.unwrap();
    }
    let only_due = async || {
        let [due] = &journal.due("b").await.unwrap()[..] else { panic!("not one run is due") };
        journal.acquire(&due.id, &"c".into()).await.unwrap();
        due.id.clone()
    };

    assert_eq!(only_due().await, unrelated.metadata.id);
    third.append(vec![note()], None).await.unwrap();
    assert_eq!(only_due().await, third.metadata.id);
    journal.retire(&first.metadata.id).await.unwrap();
    assert_eq!(only_due().await, second.metadata.id);
}

async fn only_a_lapsed_lease_is_reported(db: TestDb) {
    let journal = open(&db).await;
    Stored::accept(&journal, "ada").await;
    journal.renew_lease("a", Duration::from_secs(3600)).await.unwrap();
    assert!(journal.owned().await.unwrap()[0].leased);
    journal.renew_lease("a", Duration::ZERO).await.unwrap();
    tokio::time::sleep(Duration::from_millis(5)).await;
    assert!(!journal.owned().await.unwrap()[0].leased);
}

async fn lists_show_each_caller_only_what_is_theirs(db: TestDb) {
    let journal = open(&db).await;
    Stored::accept(&journal, "bob").await.end().await;
    let mut run = Stored::accept(&journal, "ada").await;
    for (id, approver_role) in [("1", ""), ("2", "finance")] {
        let pending = PendingCall {
            idempotency_key: id.into(),
            user: "ada".into(),
            approver_role: approver_role.into(),
            ..PendingCall::default()
        };
        let request =
            ApprovalRequested { pending: Some(pending), tool_version: 1, lookups: Vec::new() };
        run.append(vec![Kind::ApprovalRequested(request)], Some(fence("a", 0))).await.unwrap();
    }

    let cases = [
        (caller("acme", "root", "admin"), 2, 2),
        (caller("acme", "ada", "user"), 1, 2),
        (caller("acme", "bob", "user"), 1, 0),
        (caller("acme", "eve", "approver"), 0, 1),
        (caller("acme", "fay", "finance"), 0, 1),
        (caller("other", "ada", "admin"), 0, 0),
    ];
    for (caller, runs, pending) in cases {
        let listed = journal.list(&caller, &ListRunsRequest::default(), None, 10).await.unwrap();
        let counted: i64 = journal
            .summarize(&caller, 0, Origin::User)
            .await
            .unwrap()
            .iter()
            .map(|it| it.runs)
            .sum();
        let waiting = journal.pending_calls(&caller, "", 10).await.unwrap();
        assert_eq!(
            (listed.len(), counted as usize, waiting.len()),
            (runs, runs, pending),
            "{caller:?}"
        );
    }
    let running = ListRunsRequest { state: RunState::Running.into(), ..ListRunsRequest::default() };
    let listed = journal.list(&caller("acme", "root", "admin"), &running, None, 10).await.unwrap();
    assert_eq!(Vec::from_iter(listed.iter().map(|run| &run.user)), ["ada"]);
}

async fn retention_spares_live_runs_and_whatever_is_unacknowledged(db: TestDb) {
    let journal = open(&db).await;
    let (live, mut over) =
        (Stored::accept(&journal, "ada").await, Stored::accept(&journal, "ada").await);
    over.end().await;
    journal.retire(&over.metadata.id).await.unwrap();
    let tomorrow = time::now() + 86_400_000;

    for consumer in [Consumer::Audit, Consumer::Evaluation] {
        assert_eq!(journal.remove_ended_before(tomorrow).await, Ok(0));
        let ids: Vec<_> =
            journal.feed(consumer, 10).await.unwrap().into_iter().map(|it| it.id).collect();
        let backlog = journal.backlog_by_tenant(consumer, 100).await.unwrap();
        assert_eq!(backlog.iter().map(|(_, count)| count).sum::<i64>(), ids.len() as i64);
        journal.acknowledge(consumer, &ids).await.unwrap();
    }
    assert_eq!(journal.remove_ended_before(time::now() - 86_400_000).await, Ok(0));
    assert_eq!(journal.remove_ended_before(tomorrow).await, Ok(1));
    assert_eq!((live.exists().await, over.exists().await), (true, false));
}

async fn replicas_share_a_tenants_spending(db: TestDb) {
    let (first, second) =
        (Spending::new(db.open(&[MIGRATIONS]).await), Spending::new(db.open(&[MIGRATIONS]).await));
    for _ in 0..2 {
        first.add("acme", Amount { tokens: 30, cost: 0.5 });
        first.save(true).await.unwrap();
    }
    let call = |tokens| second.reserve("acme", Amount { tokens, cost: 0.0 });
    call(1000).spent = Amount { tokens: 20, cost: 0.5 };
    let _in_progress = call(10);

    let budget =
        &[Budget { max_tokens_per_day: Some(100), max_cost_per_day: None, ..Budget::default() }];
    let passes = async |tenant, tokens| {
        second.check(tenant, budget, Amount { tokens, cost: 0.0 }).await.unwrap().is_some()
    };
    assert_eq!(
        (passes("acme", 10).await, passes("acme", 11).await, passes("other", 11).await),
        (false, true, false)
    );
}

/// How often a run has been rewound, if it has no owner.
async fn rewinds(run: &Stored) -> Option<i64> {
    let claim = run.journal.acquire(&run.metadata.id, &"b".into()).await.unwrap();
    claim.map(|claim| claim.rewinds)
}

async fn lost_commits_rewind_every_unfinished_run_once(db: TestDb) {
    let (first, second) = (open(&db).await, open(&db).await);
    let mut run = Stored::accept(&first, "ada").await;
    let bystander = Stored::accept(&second, "bob").await;
    run.append(vec![note()], Some(fence("a", 0))).await.unwrap();
    for loss in ["DELETE FROM entries WHERE first_sequence = 2", "UPDATE witnesses SET commits = 1"]
    {
        first.db.execute(loss, vec![]).await.unwrap();
    }

    // Neither the owner nor a person can continue from the lost event, and leave a hole.
    for fence in [Some(fence("a", 0)), None] {
        assert_eq!(run.append(vec![note()], fence).await, Err(Error::Conflict));
    }
    let later = Stored::accept(&second, "bob").await;
    assert_eq!(rewinds(&run).await, Some(1));
    assert_eq!(rewinds(&bystander).await, Some(1));
    assert_eq!(rewinds(&later).await, None);
}

async fn other_storage_is_trusted_only_if_a_witness_vouches_for_it(db: TestDb) {
    let run = Stored::accept(&open(&db).await, "ada").await;
    let renew = async |journal: &Journal| journal.renew_lease("a", Duration::ZERO).await.unwrap();
    let fail_over = async || {
        let sql = "UPDATE timeline SET incarnation = 'another', storage = 'another'";
        run.journal.db.execute(sql, vec![]).await.unwrap();
        run.journal.db.execute("UPDATE witnesses SET vouches_for = ''", vec![]).await.unwrap();
    };
    fail_over().await;
    renew(&run.journal).await;
    renew(&open(&db).await).await;
    assert_eq!(rewinds(&run).await, None);

    fail_over().await;
    renew(&open(&db).await).await;
    assert_eq!(rewinds(&run).await, Some(1));
}

async fn a_declared_restore_rewinds_once(db: TestDb) {
    let run = Stored::accept(&open(&db).await, "ada").await;
    for _ in 0..2 {
        start(&db, Some("monday")).await.renew_lease("b", Duration::ZERO).await.unwrap();
    }
    assert_eq!(rewinds(&run).await, Some(1));
}

async fn a_summary_leaves_out_experiments(db: TestDb) {
    let journal = open(&db).await;
    for user in ["ada", "bob", "trial"] {
        Stored::accept(&journal, user).await;
    }
    let sql = "UPDATE runs SET origin = $1 WHERE user_id = 'trial'";
    journal.db.execute(sql, params![Origin::Experiment as i32]).await.unwrap();
    for (origin, runs) in [(Origin::User, 2), (Origin::Experiment, 1)] {
        let counts = journal.summarize(&caller("acme", "root", "admin"), 0, origin).await.unwrap();
        assert_eq!(counts[0].runs, runs);
    }
}
