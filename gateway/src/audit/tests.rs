use reins_proto::v1::{AuditEntry, FilterHit, ListAuditEntriesRequest};
use reins_store::testing::TestDb;
use reins_store::{on_both_databases, params};

use super::floods::Floods;
use super::*;

const TENANT: &str = "acme";

async fn open(db: &TestDb) -> Log {
    Log::open(db.open(&[TABLES]).await, Signer::new(b"secret").unwrap(), None).await.unwrap()
}

fn entry(action: &str) -> AuditEntry {
    AuditEntry { tenant: TENANT.into(), action: action.into(), ..Default::default() }
}

async fn entries(log: &Log, filter: ListAuditEntriesRequest) -> Vec<AuditEntry> {
    let request = ListAuditEntriesRequest { page_size: 1000, oldest_first: true, ..filter };
    log.list(TENANT, request).await.unwrap().entries
}

async fn verify(log: &Log, entries: Vec<AuditEntry>) -> Result<i64, Break> {
    let mut verifier = Verifier::new(log.checkpoint(TENANT).await.unwrap(), None);
    entries.into_iter().for_each(|entry| verifier.push(entry));
    verifier.finish()
}

on_both_databases!(
    replicas_share_one_chain_and_keep_each_event_once,
    entries_are_filtered_by_time_actor_run_and_action,
    a_second_signing_key_is_refused,
    a_pruned_log_verifies_and_a_deletion_does_not_pass_for_pruning,
    a_log_verifies_across_a_change_of_key_while_an_old_replica_works_on,
    a_rewritten_tail_is_not_vouched_for_by_the_next_signature,
);

async fn replicas_share_one_chain_and_keep_each_event_once(db: TestDb) {
    let (first, second) = (open(&db).await, open(&db).await);
    let write = async |log: &Log| {
        for round in 0..20 {
            log.record(entry("own"));
            log.record(AuditEntry { tenant: "other".into(), ..entry("own") });
            log.record_once(format!("event-{round}"), entry("delivered"));
            log.record_once(format!("event-{round}"), entry("delivered"));
            log.flush().await.unwrap();
        }
    };
    tokio::join!(write(&first), write(&second));
    assert_eq!(verify(&first, entries(&second, Default::default()).await).await, Ok(60));
}

async fn entries_are_filtered_by_time_actor_run_and_action(db: TestDb) {
    let log = open(&db).await;
    let at = |millis| Some(time::timestamp(millis));
    log.record(AuditEntry { time: at(10), actor: "张三".into(), ..entry("tool.call") });
    log.record(AuditEntry { time: at(20), delegate: "张三".into(), ..entry("toolbox.open") });
    log.record(AuditEntry { time: at(30), run_id: "r".into(), ..entry("tool.ask") });
    log.flush().await.unwrap();
    type Filter = ListAuditEntriesRequest;
    for (filter, expected) in [
        (Filter { start_time: at(20), end_time: at(30), ..Default::default() }, vec![2]),
        (Filter { actor: "张三".into(), ..Default::default() }, vec![1, 2]),
        (Filter { run_id: "r".into(), ..Default::default() }, vec![3]),
        (Filter { action: "tool".into(), ..Default::default() }, vec![1, 3]),
        (Filter { action: "tool.ask".into(), ..Default::default() }, vec![3]),
    ] {
        let found = entries(&log, filter).await;
        assert_eq!(found.iter().map(|entry| entry.sequence).collect::<Vec<_>>(), expected);
    }
}

async fn record_at(log: &Log, times: impl IntoIterator<Item = i64>) {
    for millis in times {
        log.record(AuditEntry { time: Some(time::timestamp(millis)), ..entry("own") });
        log.flush().await.unwrap();
    }
}

async fn verify_all(log: &Log) -> Result<i64, Break> {
    verify(log, entries(log, Default::default()).await).await
}

async fn a_pruned_log_verifies_and_a_deletion_does_not_pass_for_pruning(db: TestDb) {
    let log = open(&db).await;
    record_at(&log, [10, 20, 30, 40, 50, 60]).await;
    log.prune(25).await.unwrap();
    assert_eq!(verify_all(&log).await, Ok(4));

    // An entry that was made to look old is kept, as the evidence that it is.
    let sql = async |sql: &'static str| log.0.db.execute(sql, vec![]).await.unwrap();
    sql("UPDATE audit_entries SET time = 1 WHERE sequence = 3").await;
    log.prune(25).await.unwrap();
    assert_eq!(verify_all(&log).await, Err(Break::Altered(3)));

    let third = entries(&log, Default::default()).await.remove(0);
    sql("DELETE FROM audit_entries WHERE sequence = 3").await;
    assert_eq!(verify_all(&log).await, Err(Break::Removed(3)));
    let mut end = log.checkpoint(TENANT).await.unwrap();
    end.start = end.start.map(|start| reins_proto::v1::AuditStart {
        sequence: 3,
        hash: third.hash,
        ..start
    });
    assert_eq!(Verifier::new(end, None).finish(), Err(Break::ForgedStart));
}

async fn a_log_verifies_across_a_change_of_key_while_an_old_replica_works_on(db: TestDb) {
    let with_keys = async |own: &[u8], other: &[u8]| {
        let [own, other] = [own, other].map(|secret| Signer::new(secret).unwrap());
        Log::open(db.open(&[TABLES]).await, own, Some(other)).await.unwrap()
    };
    let (unprepared, prepared) = (open(&db).await, with_keys(b"secret", b"next").await);
    record_at(&prepared, [10, 20, 30]).await;
    prepared.prune(15).await.unwrap();
    let kept = prepared.checkpoint(TENANT).await.unwrap();

    let new = with_keys(b"next", b"secret").await;
    record_at(&prepared, [40]).await;
    record_at(&with_keys(b"secret", b"next").await, [50]).await;
    unprepared.record(entry("own"));
    assert!(unprepared.flush().await.is_err());

    let end = new.checkpoint(TENANT).await.unwrap();
    assert_eq!(end.public_key, Signer::new(b"next").unwrap().public_key());
    let mut verifier = Verifier::new(end, Some(kept));
    entries(&new, Default::default()).await.into_iter().for_each(|entry| verifier.push(entry));
    assert_eq!(verifier.finish(), Ok(6));
    new.prune(i64::MAX).await.unwrap();
    assert_eq!(verify_all(&new).await, Ok(1));
}

async fn a_second_signing_key_is_refused(db: TestDb) {
    open(&db).await;
    let second = Log::open(db.open(&[TABLES]).await, Signer::new(b"other").unwrap(), None).await;
    assert!(second.err().unwrap().to_string().contains("--audit-key-file"));
}

async fn a_rewritten_tail_is_not_vouched_for_by_the_next_signature(db: TestDb) {
    let log = open(&db).await;
    for action in ["first", "second", "third"] {
        log.record(entry(action));
        log.flush().await.unwrap();
    }
    let sound = entries(&log, Default::default()).await;
    let mut hash = sound[0].hash.clone();
    for entry in &sound[1..] {
        let (actor, blank) = ("framed".to_owned(), Vec::new());
        let forged = AuditEntry { actor, hash: blank.clone(), signature: blank, ..entry.clone() };
        hash = chain::hash(&hash, &forged);
        let sql =
            "UPDATE audit_entries SET actor = $1, hash = $2, signature = $3 WHERE sequence = $4";
        let values = params![forged.actor, hash.clone(), forged.signature, forged.sequence];
        log.0.db.execute(sql, values).await.unwrap();
    }

    let restarted = open(&db).await;
    restarted.record(entry("fourth"));
    restarted.flush().await.unwrap();
    let verdict = verify(&restarted, entries(&restarted, Default::default()).await).await;
    assert_eq!(verdict, Err(Break::Unsigned { first: 2, last: 3 }));
}

#[tokio::test]
async fn verification_names_the_first_entry_that_was_tampered_with() {
    let db = TestDb::sqlite();
    let log = open(&db).await;
    for _ in 0..3 {
        let filter_hits = vec![FilterHit { rule: "机密".into(), action: 2 }];
        log.record(AuditEntry { filter_hits, resource: "a\0b".into(), ..entry("first") });
        log.record(entry("second"));
        log.flush().await.unwrap();
    }
    let sound = entries(&log, Default::default()).await;
    let after = async |tamper: fn(&mut Vec<AuditEntry>)| {
        let mut entries = sound.clone();
        tamper(&mut entries);
        verify(&log, entries).await
    };
    assert_eq!(after(|_| ()).await, Ok(6));
    assert_eq!(after(|log| log[2].actor = "x".into()).await, Err(Break::Altered(3)));
    assert_eq!(after(|log| log[2].sequence = 9).await, Err(Break::Altered(3)));
    assert_eq!(after(|log| drop(log.remove(0))).await, Err(Break::Removed(1)));
    assert_eq!(after(|log| log.swap(1, 4)).await, Err(Break::Reordered(2)));
    assert_eq!(after(|log| log.insert(2, log[1].clone())).await, Err(Break::Repeated(2)));
    assert_eq!(after(|log| log.truncate(4)).await, Err(Break::Cut { first: 5, last: 6 }));

    // Someone who can write the table can compute hashes, but not signatures.
    let rehashed = after(|log| {
        log[2].actor = "x".into();
        for index in 2..log.len() {
            let bare = AuditEntry { hash: Vec::new(), signature: Vec::new(), ..log[index].clone() };
            log[index].hash = chain::hash(&log[index - 1].hash, &bare);
        }
    });
    assert_eq!(rehashed.await, Err(Break::Unsigned { first: 3, last: 4 }));
}

#[test]
fn a_flood_of_refusals_makes_few_entries_that_count_them_all() {
    let mut floods = Floods::default();
    let mut entries: Vec<_> = (0..100_000).flat_map(|_| floods.count(entry("refused"))).collect();
    entries.extend(floods.drain());
    assert_eq!(entries.len(), 75);
    assert_eq!(entries.iter().map(|entry| 1 + entry.repeats).sum::<i64>(), 100_000);
}
