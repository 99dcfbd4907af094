use futures::future::try_join_all;
use reins_proto::v1::{Change, CreateDatasetRequest, Recording};
use reins_store::on_both_databases;
use reins_store::testing::TestDb;

use super::*;
use crate::{MIGRATIONS, erasure};

fn case(input: &str) -> Case {
    Case { input: vec![input.into()], ..Default::default() }
}

async fn put(db: &Db, cases: &[Case], append: bool) -> Result<(i64, Change), Status> {
    let upload_id = crate::text::new_id("upload");
    for (offset, case) in (0..).zip(cases) {
        upload::stage(db, "acme", &upload_id, offset, vec![Some(case.clone())]).await?;
    }
    let request = CreateDatasetRequest { name: "订单".into(), upload_id, append };
    let response = upload::commit(db, "acme", &request).await?;
    assert_eq!(upload::commit(db, "acme", &request).await?, response);
    Ok((response.dataset.as_ref().unwrap().version, response.change()))
}

/// Each page of the current version.
async fn pages(db: &Db, page_size: i32) -> Vec<Vec<Case>> {
    let mut request =
        ListCasesRequest { dataset: "订单".into(), page_size, ..Default::default() };
    let mut pages = Vec::new();
    loop {
        let page = list_cases(db, "acme", request.clone()).await.unwrap();
        pages.push(page.cases);
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            return pages;
        }
    }
}

async fn only_a_change_makes_a_version(db: TestDb) {
    let db = db.open(&[MIGRATIONS]).await;
    assert_eq!(put(&db, &[case("a")], false).await.unwrap(), (1, Change::Created));
    assert_eq!(put(&db, &[case("a")], false).await.unwrap(), (1, Change::Unchanged));
    assert_eq!(put(&db, &[case("b")], true).await.unwrap(), (2, Change::Updated));
    assert_eq!(put(&db, &[case("a"), case("b")], false).await.unwrap(), (2, Change::Unchanged));
    assert_eq!(get(&db, "acme", "订单", 1).await.unwrap().dataset.cases, 1);
    assert_eq!(list(&db, "acme", Default::default()).await.unwrap().datasets[0].cases, 2);
    assert!(get(&db, "other", "订单", 0).await.is_err());

    delete(&db, "acme", "订单").await.unwrap();
    assert_eq!(db.query("SELECT 1 FROM cases", params![]).await.unwrap(), []);
}

async fn uploads_that_race_are_all_stored(db: TestDb) {
    let db = db.open(&[MIGRATIONS]).await;
    let cases = ["a", "b", "c", "d"].map(|input| [case(input)]);
    let same = try_join_all((0..4).map(|_| put(&db, &cases[0], false))).await.unwrap();
    assert!(same.iter().all(|(version, _)| *version == 1), "{same:?}");
    try_join_all(cases[1..].iter().map(|more| put(&db, more, true))).await.unwrap();
    assert_eq!(pages(&db, 0).await[0].len(), 4);
}

async fn equal_inputs_get_different_ids_and_equal_ids_are_refused(db: TestDb) {
    let db = db.open(&[MIGRATIONS]).await;
    put(&db, &[case("a"), case("a")], false).await.unwrap();
    put(&db, &[case("a")], true).await.unwrap();
    let ids: Vec<_> = pages(&db, 2).await.concat().into_iter().map(|case| case.id).collect();
    assert_eq!(ids[1..], [format!("{}-2", ids[0]), format!("{}-3", ids[0])]);

    let named = Case { id: "same".into(), ..case("a") };
    let refused = put(&db, &[named.clone(), named], false).await.unwrap_err();
    assert!(refused.message().contains("same"), "{refused}");
}

async fn pages_of_large_cases_fit_a_message(db: TestDb) {
    let db = db.open(&[MIGRATIONS]).await;
    put(&db, &vec![case(&"x".repeat(1_000_000)); 5], false).await.unwrap();
    assert_eq!(pages(&db, 1000).await.iter().map(Vec::len).collect::<Vec<_>>(), [3, 2]);
}

async fn erasure_removes_a_users_cases_from_every_version(db: TestDb) {
    let db = db.open(&[MIGRATIONS]).await;
    let of = |user: &str| {
        let recording = Some(Recording { user: user.into(), ..Default::default() });
        Case { recording, ..case(user) }
    };
    put(&db, &[of("ann")], false).await.unwrap();
    put(&db, &[of("bo")], true).await.unwrap();
    assert!(erasure::erase(&db, "acme", "ann").await.unwrap());
    assert_eq!(db.query("SELECT 1 FROM cases", params![]).await.unwrap().len(), 1);
    assert_eq!(pages(&db, 0).await[0][0].input, ["bo"]);
}

on_both_databases!(
    only_a_change_makes_a_version,
    uploads_that_race_are_all_stored,
    equal_inputs_get_different_ids_and_equal_ids_are_refused,
    pages_of_large_cases_fit_a_message,
    erasure_removes_a_users_cases_from_every_version,
);
