//! Snapshots, and replicas that change things at the same time.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::future::join_all;
use reins_store::params;
use reins_store::testing::TestDb;
use tonic::Code;

use crate::support::*;

reins_store::on_both_databases!(
    any_replica_sees_a_past_revision_as_it_was,
    a_new_revision_compiles_only_what_changed,
    no_replica_serves_a_revision_that_the_database_has_lost,
    concurrent_applies_each_get_their_own_version,
    a_deletion_and_a_new_reference_never_both_succeed,
    a_resource_that_no_longer_compiles_stops_use_until_repaired,
    a_tenant_is_unused_until_its_first_change,
);

async fn a_tenant_is_unused_until_its_first_change(db: TestDb) {
    let catalog = replica(&db).await;
    assert!(catalog.is_unused(TENANT).await.unwrap());
    apply(&catalog, [model("m", "small")]).await.unwrap();
    assert!(!catalog.is_unused(TENANT).await.unwrap());
    assert!(catalog.is_unused("invented").await.unwrap());
}

async fn any_replica_sees_a_past_revision_as_it_was(db: TestDb) {
    let writer = replica(&db).await;
    assert_eq!(writer.current(TENANT).await.unwrap().revision(), 1);
    // More revisions than are cached, of three names that come, change and go.
    let mut history = vec![std::collections::BTreeMap::new()];
    let mut revisions = vec![1];
    for step in 0..24 {
        let (name, mut state) = (format!("m{}", step % 3), history.last().unwrap().clone());
        if step % 5 == 4 && state.remove(&name).is_some() {
            delete(&writer, MODEL, &name).await.unwrap();
        } else {
            apply(&writer, [model(&name, &step.to_string())]).await.unwrap();
            state.insert(name, step.to_string());
        }
        history.push(state);
        revisions.push(writer.current(TENANT).await.unwrap().revision());
    }

    for catalog in [replica(&db).await, writer] {
        // A stride that jumps both ways, and reaches every revision.
        for index in (0..history.len()).map(|n| n * 11 % history.len()) {
            let snapshot = catalog.at(TENANT, revisions[index]).await.unwrap();
            let entries = snapshot.entries().iter();
            let seen: Vec<_> = entries.map(|e| (e.name().to_owned(), e.compiled.clone())).collect();
            assert_eq!(seen, Vec::from_iter(history[index].clone()));
        }
        assert_refused(catalog.at(TENANT, i64::MAX).await, Code::FailedPrecondition, "no revision");
        assert_refused(catalog.at(TENANT, 0).await, Code::FailedPrecondition, "no revision 0");
    }
}

async fn a_new_revision_compiles_only_what_changed(db: TestDb) {
    let (writer, reader) = (replica(&db).await, replica(&db).await);
    let many: Vec<_> = (0..200).map(|n| model(&format!("m{n}"), "small")).collect();
    apply(&writer, many.clone()).await.unwrap();
    apply(&writer, many).await.unwrap();
    let before = join_all((0..8).map(|_| reader.current(TENANT))).await.remove(0).unwrap();
    apply(&writer, [model("m7", "large")]).await.unwrap();
    let after = reader.current(TENANT).await.unwrap();

    assert_eq!(after.get(MODEL, "m7").unwrap().compiled, "large");
    assert!(Arc::ptr_eq(before.get(MODEL, "m8").unwrap(), after.get(MODEL, "m8").unwrap()));
    for catalog in [writer, reader] {
        assert_eq!(catalog.compiler().compiled.load(Ordering::Relaxed), 201);
    }
}

async fn no_replica_serves_a_revision_that_the_database_has_lost(db: TestDb) {
    let (writer, reader) = (replica(&db).await, replica(&db).await);
    apply(&writer, [model("kept", "small")]).await.unwrap();
    let kept = writer.current(TENANT).await.unwrap().revision();
    apply(&writer, [model("lost", "small")]).await.unwrap();
    assert!(reader.current(TENANT).await.unwrap().get(MODEL, "lost").is_some());

    let tables = db.open(&[reins_catalog::MIGRATIONS]).await;
    tables.execute("DELETE FROM resources WHERE added > $1", params![kept]).await.unwrap();
    tables.execute("UPDATE catalog_revisions SET revision = $1", params![kept]).await.unwrap();
    apply(&writer, [model("new", "small")]).await.unwrap();

    for catalog in [writer, reader] {
        let now = catalog.current(TENANT).await.unwrap();
        assert_eq!(Vec::from_iter(now.entries().iter().map(|it| it.name())), ["kept", "new"]);
    }
}

async fn concurrent_applies_each_get_their_own_version(db: TestDb) {
    let replicas = [replica(&db).await, replica(&db).await];
    let applies = (0..12).map(|n| apply(&replicas[n % 2], [model("main", &n.to_string())]));
    let mut versions: Vec<_> =
        join_all(applies).await.into_iter().map(|r| r.unwrap()[0].1).collect();
    versions.sort_unstable();
    assert_eq!(versions, Vec::from_iter(1..=12));
}

async fn a_deletion_and_a_new_reference_never_both_succeed(db: TestDb) {
    let (a, b) = (replica(&db).await, replica(&db).await);
    for round in 0..10 {
        let name = round.to_string();
        apply(&a, [model(&name, "small")]).await.unwrap();
        let (referred, deleted) =
            tokio::join!(apply(&a, [agent(&name, &name)]), delete(&b, MODEL, &name));
        assert_ne!(referred.is_ok(), deleted.is_ok(), "{referred:?} {deleted:?}");
    }
}

async fn a_resource_that_no_longer_compiles_stops_use_until_repaired(db: TestDb) {
    apply(&replica(&db).await, [model("a", "legacy"), model("b", "legacy")]).await.unwrap();
    let strict = Rules { strict: true, ..Default::default() };
    let upgraded = replica_with(&db, strict, &"a".repeat(64)).await;
    assert_refused(upgraded.current(TENANT).await, Code::FailedPrecondition, "no longer valid");
    apply(&upgraded, [model("a", "small")]).await.unwrap();
    assert_refused(upgraded.current(TENANT).await, Code::FailedPrecondition, "Model `b`");
    delete(&upgraded, MODEL, "b").await.unwrap();
    assert_eq!(
        upgraded.current(TENANT).await.unwrap().get(MODEL, "a").unwrap().resource.version,
        2
    );
}
