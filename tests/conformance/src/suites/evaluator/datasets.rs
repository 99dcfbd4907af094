//! Uploading and reading cases.

use super::*;

pub const CHECKS: Group = Group::required(
    "datasets",
    checks![
        only_other_cases_make_a_version_and_old_versions_stay,
        a_batch_can_be_staged_again,
        one_invalid_case_refuses_its_batch,
        only_the_admins_of_the_tenant_read_or_delete_one,
    ],
);

async fn only_other_cases_make_a_version_and_old_versions_stay(cx: Session) -> Result<()> {
    let cx = cx.with_role("admin");
    for (answer, version, change) in
        [("yes", 1, "CHANGE_CREATED"), ("yes", 1, "CHANGE_UNCHANGED"), ("no", 2, "CHANGE_UPDATED")]
    {
        let stored = upload(&cx, json!([case("a", "hello", answer)])).await?;
        stored.has(json!({"dataset": {"version": version, "cases": 1}, "change": change}))?;
    }
    let first = cx.call("ListCases", json!({"dataset": "orders", "version": 1})).await?;
    first.has(json!({"cases": [case("a", "hello", "yes")]})).map(drop)
}

async fn a_batch_can_be_staged_again(cx: Session) -> Result<()> {
    let (cx, cases) = (cx.with_role("admin"), ["c", "a", "b"].map(|id| case(id, id, "yes")));
    for (offset, batch) in [(0, &cases[..2]), (0, &cases[..2]), (2, &cases[2..])] {
        cx.call("StageCases", json!({"upload_id": "u", "offset": offset, "cases": batch})).await?;
    }
    cx.call("CreateDataset", json!({"name": "orders", "upload_id": "u"})).await?;
    cx.list("ListCases", json!({"dataset": "orders"}), "cases").await?.has(json!(cases)).map(drop)
}

async fn one_invalid_case_refuses_its_batch(cx: Session) -> Result<()> {
    let batch = json!({"upload_id": "u", "cases": [case("a", "hello", "yes"), {"id": "no input"}]});
    cx.with_role("admin").refuses("StageCases", batch, Code::InvalidArgument).await.map(drop)
}

async fn only_the_admins_of_the_tenant_read_or_delete_one(cx: Session) -> Result<()> {
    let (admin, other) = (cx.with_role("admin"), cx.elsewhere().with_role("admin"));
    upload(&admin, json!([case("a", "hello", "yes")])).await?;
    let (cases, named) = (json!({"dataset": "orders"}), json!({"name": "orders"}));
    for (stranger, code) in [(&cx, Code::PermissionDenied), (&other, Code::NotFound)] {
        stranger.refuses("ListCases", cases.clone(), code).await?;
        stranger.refuses("DeleteDataset", named.clone(), code).await?;
    }
    admin.call("DeleteDataset", named).await?;
    admin.call("ListDatasets", json!({})).await?.has(json!({"datasets": []})).map(drop)
}
