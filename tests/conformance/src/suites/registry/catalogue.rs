//! `ResolveTools` and `ToolService`

use super::*;

pub const CHECKS: Group = Group::required(
    "catalogue",
    checks![
        a_run_is_offered_the_tools_that_its_agent_lists,
        a_revision_pins_the_versions_of_tools,
        a_caller_is_shown_only_the_tools_of_their_roles,
        an_agent_with_many_tools_is_offered_the_relevant_ones_and_a_search,
        no_other_tenant_sees_or_calls_a_tool,
    ],
);

pub const PINS: Group =
    Group::optional("pins", checks![a_draft_is_offered_only_under_a_revision_that_pins_it]);

async fn resolve(cx: &Session, scope: Value) -> Result<Answer> {
    cx.call("ResolveTools", json!({"scope": scope})).await
}

async fn a_run_is_offered_the_tools_that_its_agent_lists(cx: Session) -> Result<()> {
    let tools = [("crm_find", read()), ("crm_save", json!({})), ("other", read())];
    apply(&cx, tools.map(|(name, more)| tool(&cx, name, Tool::Echo, more)).to_vec().into()).await?;
    let resolved = resolve(&cx, json!({"patterns": ["crm_*", "remember"]})).await?;
    let expected = json!([
        {"name": "crm_find", "version": 1, "effect": "EFFECT_READ", "offer": {"name": "crm_find"}},
        {"name": "crm_save", "effect": "EFFECT_WRITE", "timeout": "30s"},
        {"name": "remember", "builtin": "BUILTIN_REMEMBER"},
        {"name": "read_result", "builtin": "BUILTIN_READ_RESULT"},
    ]);
    resolved.has(json!({"tools": expected, "searchable": false})).map(drop)
}

async fn a_revision_pins_the_versions_of_tools(cx: Session) -> Result<()> {
    define(&cx, Tool::Echo, read()).await?;
    let revision = resolve(&cx, json!({"patterns": ["t"]})).await?.at("revision").json;
    define(&cx, Tool::Refuse, read()).await?;

    let pinned = json!({"patterns": ["t"], "revision": revision});
    resolve(&cx, pinned.clone()).await?.at("tools.0").has(json!({"version": 1}))?;
    call(&cx, json!({"scope": pinned})).await?.has(finished("SUCCEEDED"))?;
    resolve(&cx, json!({"patterns": ["t"]}))
        .await?
        .at("tools.0")
        .has(json!({"version": 2}))
        .map(drop)
}

async fn a_caller_is_shown_only_the_tools_of_their_roles(cx: Session) -> Result<()> {
    let names = ["crm_a", "crm_b", "crm_c"];
    let mut tools = names.map(|name| tool(&cx, name, Tool::Echo, read())).to_vec();
    tools.push(tool(&cx, "crm_refund", Tool::Echo, json!({"roles": ["finance"]})));
    apply(&cx, tools.into()).await?;

    let all = json!({"patterns": ["crm_*"]});
    let listed = cx.list("ListTools", all.clone(), "tools").await?;
    listed.has(json!(names.map(|name| json!({"name": name}))))?;
    resolve(&cx, all.clone()).await?.at("tools").omits("crm_refund")?;
    cx.call("SearchTools", json!({"query": "refund"})).await?.omits("crm_refund")?;
    resolve(&cx.with_role("finance"), all).await?.at("tools").mentions("crm_refund")
}

async fn an_agent_with_many_tools_is_offered_the_relevant_ones_and_a_search(
    cx: Session,
) -> Result<()> {
    let described = |(name, description)| {
        tool(&cx, name, Tool::Echo, with(read(), json!({"description": description})))
    };
    let tools = [
        ("crm_a", "Books a table at a restaurant"),
        ("crm_b", "Gives the weather forecast for a city"),
        ("crm_c", "Translates a document"),
    ];
    apply(&cx, tools.map(described).to_vec().into()).await?;
    let query = "the weather forecast for Paris";
    let search = json!({"query": query, "patterns": ["crm_*"], "limit": 1});
    cx.call("SearchTools", search).await?.has(json!({"hits": [{"name": "crm_b"}]}))?;

    let (scope, discovery) =
        (json!({"patterns": ["crm_*"]}), json!({"threshold": 2, "offered": 1}));
    let request = json!({"scope": scope, "discovery": discovery, "query": query});
    let names = ["crm_b", "search_tools", "call_tool", "read_result"].map(|it| json!({"name": it}));
    cx.call("ResolveTools", request).await?.has(json!({"searchable": true, "tools": names}))?;
    let arguments = json!({"query": "translate a document"}).to_string();
    let found = call(&cx, json!({"tool": "search_tools", "arguments": arguments, "scope": scope}));
    found.await?.has(finished("SUCCEEDED"))?.mentions("crm_c")
}

async fn no_other_tenant_sees_or_calls_a_tool(cx: Session) -> Result<()> {
    define(&cx, Tool::Echo, read()).await?;
    let other = cx.elsewhere().with_role("admin");
    other.call("ListTools", json!({"patterns": ["t"]})).await?.has(json!({"tools": []}))?;
    call(&other, json!({})).await?.has(finished("INVALID"))?;
    cx.tools.requests().has(json!([])).map(drop)
}

async fn a_draft_is_offered_only_under_a_revision_that_pins_it(cx: Session) -> Result<()> {
    define(&cx, Tool::Echo, read()).await?;
    let pin = async |drafts: bool| {
        anyhow::Ok(
            cx.call("PinTools", json!({"patterns": ["t"], "drafts": drafts}))
                .await?
                .at("revision")
                .json,
        )
    };
    let applied = pin(false).await?;
    let draft = json!({"resources": [tool(&cx, "t", Tool::Refuse, read())], "draft": true});
    cx.with_role("admin").with_role("operator").call("ApplyResources", draft).await?;
    ensure!(pin(false).await? == applied, "the same versions got another revision");
    for (revision, version) in [(json!(0), 1), (applied, 1), (pin(true).await?, 2)] {
        let scope = json!({"patterns": ["t"], "pinned": revision != 0, "revision": revision});
        resolve(&cx, scope).await?.at("tools.0").has(json!({"version": version}))?;
    }
    Ok(())
}
