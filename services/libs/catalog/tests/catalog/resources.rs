//! Applying, reading and deleting.

use reins_proto::v1::Change::{Created, Unchanged, Updated};
use reins_proto::v1::resource::Spec;
use reins_proto::v1::*;
use reins_store::testing::TestDb;
use tonic::Code;

use crate::support::*;

reins_store::on_both_databases!(
    only_a_change_makes_a_version,
    a_bad_batch_reports_everything_and_applies_nothing,
    a_dry_run_reports_and_stores_nothing,
    a_change_may_not_break_what_refers_to_it,
    what_is_needed_cannot_be_deleted,
    versions_outlive_deletion_and_count_on,
    pages_cover_every_name_of_one_tenant,
    a_page_of_large_resources_fits_in_a_message,
);

fn get(name: &str, version: i64) -> GetResourceRequest {
    GetResourceRequest { kind: MODEL.into(), name: name.into(), version }
}

fn list(page_size: i32, page_token: String) -> ListResourcesRequest {
    ListResourcesRequest { kind: MODEL.into(), page_size, page_token, drafts: false }
}

async fn only_a_change_makes_a_version(db: TestDb) {
    let with_headers = |model: &str| {
        let headers = (0..20).map(|n| (format!("x-{n}"), n.to_string())).collect();
        named("main", Spec::Model(Model { model: model.into(), headers, ..Default::default() }))
    };
    let (a, b) = (replica(&db).await, replica(&db).await);
    assert_eq!(apply(&a, [with_headers("small")]).await.unwrap(), [(Created, 1)]);
    let revision = a.current(TENANT).await.unwrap().revision();
    assert_eq!(apply(&b, [with_headers("small")]).await.unwrap(), [(Unchanged, 1)]);
    assert_eq!(a.current(TENANT).await.unwrap().revision(), revision);
    assert_eq!(apply(&b, [with_headers("large")]).await.unwrap(), [(Updated, 2)]);
}

async fn a_bad_batch_reports_everything_and_applies_nothing(db: TestDb) {
    let catalog = replica(&db).await;
    let batch = [
        model("main", "small"),
        model("nameless", ""),
        agent("typo", "mian"),
        agent("innocent", "nameless"),
        model("main", "again"),
        model("two\nlines", "small"),
        named("elsewhere", Spec::Tool(Default::default())),
        model("huge", &"x".repeat(2 << 20)),
    ];
    let status = apply(&catalog, batch).await.unwrap_err();
    let expected = ["[1].model", "[2].model", "[4].name", "[5].name", "[6].kind", "[7]"];
    assert_eq!(fields(&status), expected.map(|path| format!("resources{path}")));
    assert!(status.message().contains("did you mean `main`?"), "{status}");
    assert!(catalog.current(TENANT).await.unwrap().entries().is_empty());
}

async fn a_dry_run_reports_and_stores_nothing(db: TestDb) {
    let catalog = replica(&db).await;
    let resources = vec![agent("helper", "main"), model("main", "small")];
    let request = ApplyResourcesRequest { resources, validate_only: true, draft: false };
    let results = catalog.apply(&admin(), request.clone()).await.unwrap().results;
    assert_eq!(results[0].change(), Created);
    assert_eq!(results[0].warnings, ["it has no instructions"]);
    assert!(catalog.current(TENANT).await.unwrap().entries().is_empty());

    apply(&catalog, request.resources.clone()).await.unwrap();
    let again = catalog.apply(&admin(), request).await.unwrap().results;
    assert_eq!((again[0].change(), &again[0].warnings), (Unchanged, &results[0].warnings));
}

async fn a_change_may_not_break_what_refers_to_it(db: TestDb) {
    let catalog = replica(&db).await;
    apply(&catalog, [model("main", "small"), agent("helper", "main")]).await.unwrap();
    let alone = apply(&catalog, [model("main", "embedder")]).await;
    assert_refused(alone, Code::InvalidArgument, "it breaks `model` of Agent `helper`");
    let together = [model("main", "embedder"), model("chat", "small"), agent("helper", "chat")];
    apply(&catalog, together).await.unwrap();
}

async fn what_is_needed_cannot_be_deleted(db: TestDb) {
    let catalog = replica(&db).await;
    apply(&catalog, [model("main", "small"), agent("助手", "main")]).await.unwrap();
    let needed = delete(&catalog, MODEL, "main").await;
    assert_refused(needed, Code::FailedPrecondition, "needed by Agent `助手`");
    assert_refused(delete(&catalog, MODEL, "mian").await, Code::NotFound, "did you mean `main`?");
    delete(&catalog, AGENT, "助手").await.unwrap();
    delete(&catalog, MODEL, "main").await.unwrap();
    assert!(catalog.current(TENANT).await.unwrap().entries().is_empty());
}

async fn versions_outlive_deletion_and_count_on(db: TestDb) {
    let catalog = replica(&db).await;
    apply(&catalog, [model("main", "small")]).await.unwrap();
    delete(&catalog, MODEL, "main").await.unwrap();
    assert_refused(catalog.get(TENANT, get("main", 0)).await, Code::NotFound, "no Model named");
    let first = catalog.get(TENANT, get("main", 1)).await.unwrap().resource.unwrap();
    assert_eq!(first.spec, model("main", "small").spec);
    assert_eq!(apply(&catalog, [model("main", "small")]).await.unwrap(), [(Created, 2)]);
    assert_refused(catalog.get(TENANT, get("main", 3)).await, Code::NotFound, "choose 1 to 2");
}

async fn pages_cover_every_name_of_one_tenant(db: TestDb) {
    let catalog = replica(&db).await;
    let names = ["PDF&URL Tool", "Zeta", "it's", "math.hypot", "查询日历"];
    apply(&catalog, names.map(|name| model(name, "small"))).await.unwrap();
    apply(&catalog, [model("Zeta", "large"), agent("helper", "Zeta")]).await.unwrap();

    let (mut listed, mut token) = (Vec::new(), String::new());
    for _ in 0..3 {
        let page = catalog.list(TENANT, list(2, token)).await.unwrap();
        listed.extend(page.resources.into_iter().map(|resource| resource.name));
        token = page.next_page_token;
    }
    assert_eq!((listed, token), (names.map(String::from).to_vec(), String::new()));

    assert!(catalog.list("other", list(0, String::new())).await.unwrap().resources.is_empty());
    assert_refused(catalog.get("other", get("Zeta", 1)).await, Code::NotFound, "no Model named");
}

async fn a_page_of_large_resources_fits_in_a_message(db: TestDb) {
    let catalog = replica(&db).await;
    let large = "x".repeat(1_000_000);
    apply(&catalog, ["a", "b", "c", "d", "e"].map(|name| model(name, &large))).await.unwrap();
    let first = catalog.list(TENANT, list(0, String::new())).await.unwrap();
    let second = catalog.list(TENANT, list(0, first.next_page_token)).await.unwrap();
    assert_eq!((first.resources.len(), second.resources.len()), (3, 2));
}
