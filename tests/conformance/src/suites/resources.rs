//! `ResourceService`, with a kind that the service under test keeps.

use tonic_types::StatusExt;

use super::prelude::*;

pub const CHECKS: Group = Group::required(
    "resources",
    checks![
        only_a_change_makes_a_version_and_old_versions_stay,
        validating_stores_nothing,
        one_invalid_resource_is_named_and_none_is_applied,
        a_list_is_by_name_and_lacks_what_was_deleted,
        a_tenant_sees_only_its_own,
    ],
);

/// A resource whose settings depend on `size`, and are invalid if that is negative.
fn sample(cx: &Session, name: &str, size: i32) -> Value {
    match cx.server {
        Service::Runtime => {
            let mut model = model(name, json!([{"replies": [{"text": "yes"}]}]));
            model["model"]["context_window"] = json!(size * 10_000);
            model
        }
        Service::ToolRegistry => {
            tool(cx, name, Tool::Echo, json!({"max_output_bytes": size * 1000}))
        }
        _ => json!({"name": name, "monitor": {"sample_rate": f64::from(size) / 4.0}}),
    }
}

fn of_kind(cx: &Session, request: Value) -> Value {
    let kind = match cx.server {
        Service::Runtime => "RESOURCE_KIND_MODEL",
        Service::ToolRegistry => "RESOURCE_KIND_TOOL",
        _ => "RESOURCE_KIND_MONITOR",
    };
    with(request, json!({"kind": kind}))
}

async fn only_a_change_makes_a_version_and_old_versions_stay(cx: Session) -> Result<()> {
    let cx = cx.with_role("admin");
    for (size, version, change) in
        [(1, 1, "CHANGE_CREATED"), (1, 1, "CHANGE_UNCHANGED"), (2, 2, "CHANGE_UPDATED")]
    {
        let applied = apply(&cx, json!([sample(&cx, "a", size)])).await?;
        applied.has(json!({"results": [{"name": "a", "version": version, "change": change}]}))?;
    }
    for (asked, version) in [(0, 2), (1, 1)] {
        let got = cx.call("GetResource", of_kind(&cx, json!({"name": "a", "version": asked})));
        got.await?
            .at("resource")
            .has(with(sample(&cx, "a", version), json!({"version": version})))?;
    }
    Ok(())
}

async fn validating_stores_nothing(cx: Session) -> Result<()> {
    let cx = cx.with_role("admin");
    let request = json!({"resources": [sample(&cx, "a", 1)], "validate_only": true});
    let checked = cx.call("ApplyResources", request).await?;
    checked.has(json!({"results": [{"change": "CHANGE_CREATED"}]}))?;
    cx.refuses("GetResource", of_kind(&cx, json!({"name": "a"})), Code::NotFound).await.map(drop)
}

async fn one_invalid_resource_is_named_and_none_is_applied(cx: Session) -> Result<()> {
    let cx = cx.with_role("admin");
    let request = json!({"resources": [sample(&cx, "a", 1), sample(&cx, "b", -1)]});
    let status = cx.refuses("ApplyResources", request, Code::InvalidArgument).await?;
    let detail = status.get_details_bad_request().context("the error has no BadRequest detail")?;
    let fields: Vec<_> = detail.field_violations.iter().map(|wrong| &wrong.field).collect();
    Answer::new("the BadRequest's fields", json!(fields)).mentions("resources[1]")?;
    cx.refuses("GetResource", of_kind(&cx, json!({"name": "a"})), Code::NotFound).await.map(drop)
}

async fn a_list_is_by_name_and_lacks_what_was_deleted(cx: Session) -> Result<()> {
    let cx = cx.with_role("admin");
    apply(&cx, ["d", "b", "a", "c"].map(|name| sample(&cx, name, 1)).to_vec().into()).await?;
    cx.call("DeleteResource", of_kind(&cx, json!({"name": "b"}))).await?;
    let listed = cx.list("ListResources", of_kind(&cx, json!({})), "resources").await?;
    listed.has(json!([{"name": "a"}, {"name": "c"}, {"name": "d"}]))?;
    cx.refuses("GetResource", of_kind(&cx, json!({"name": "b"})), Code::NotFound).await.map(drop)
}

async fn a_tenant_sees_only_its_own(cx: Session) -> Result<()> {
    apply(&cx, json!([sample(&cx, "a", 1)])).await?;
    let (other, named) = (cx.elsewhere().with_role("admin"), of_kind(&cx, json!({"name": "a"})));
    other.call("ListResources", of_kind(&cx, json!({}))).await?.has(json!({"resources": []}))?;
    other.refuses("GetResource", named.clone(), Code::NotFound).await?;
    other.refuses("DeleteResource", named, Code::NotFound).await.map(drop)
}
