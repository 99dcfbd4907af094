//! `SecretService`

use super::prelude::*;

pub const CHECKS: Group = Group::required(
    "secrets",
    checks![
        a_secret_is_listed_for_its_tenant_until_it_is_deleted,
        only_an_operator_may_name_a_variable_as_the_source,
        a_resource_cannot_send_a_secret_to_another_host,
    ],
);

async fn a_secret_is_listed_for_its_tenant_until_it_is_deleted(cx: Session) -> Result<()> {
    let cx = cx.with_role("admin");
    cx.call("SetSecret", json!({"name": "crm", "hosts": ["crm.invalid"], "value": "one"})).await?;
    cx.call("SetSecret", json!({"name": "crm", "value": "two"})).await?;
    let listed = cx.call("ListSecrets", json!({})).await?;
    listed.has(json!({"secrets": [{"name": "crm", "hosts": ["crm.invalid"]}]}))?;
    cx.elsewhere().call("ListSecrets", json!({})).await?.has(json!({"secrets": []}))?;
    cx.call("DeleteSecret", json!({"name": "crm"})).await?;
    cx.call("ListSecrets", json!({})).await?.has(json!({"secrets": []})).map(drop)
}

async fn only_an_operator_may_name_a_variable_as_the_source(cx: Session) -> Result<()> {
    let request =
        json!({"name": "crm", "hosts": ["crm.invalid"], "env": "REINS_CONFORMANCE_UNSET"});
    cx.with_role("admin").refuses("SetSecret", request, Code::PermissionDenied).await.map(drop)
}

async fn a_resource_cannot_send_a_secret_to_another_host(cx: Session) -> Result<()> {
    let (cx, url) = (cx.with_role("admin").with_role("operator"), cx.tools.url(Tool::Echo));
    let resource = match cx.server {
        Service::Runtime => {
            let api = "MODEL_API_OPENAI_CHAT";
            json!({"name": "a", "model": {"api": api, "base_url": url, "model": "m", "secret": "crm"}})
        }
        _ => tool(&cx, "a", Tool::Echo, json!({"http": {"url": url, "secret": "crm"}})),
    };
    let request = json!({"resources": [resource]});
    cx.call("SetSecret", json!({"name": "crm", "hosts": ["crm.invalid"], "value": "sesame"}))
        .await?;
    cx.refuses("ApplyResources", request.clone(), Code::InvalidArgument).await?;
    let hosts = [cx.tools.address.to_string()];
    cx.call("SetSecret", json!({"name": "crm", "hosts": hosts, "value": "sesame"})).await?;
    cx.call("ApplyResources", request).await.map(drop)
}
