use reins_proto::v1::{HttpTool, Sandbox};

use super::*;

fn compile(name: &str, spec: Spec) -> (Option<Definition>, Report) {
    let resource = Resource { name: name.into(), spec: Some(spec), ..Default::default() };
    let mut report = Report::default();
    (Definitions::default().compile(&resource, &mut report), report)
}

fn compiled(spec: v1::Tool) -> Arc<Tool> {
    match compile("t", Spec::Tool(spec)) {
        (Some(Definition::Tool(tool)), report) if report.violations().is_empty() => tool,
        (_, report) => panic!("{report:?}"),
    }
}

fn wrong_fields(name: &str, spec: Spec) -> Vec<String> {
    let (_, report) = compile(name, spec);
    let mut fields: Vec<_> = report.refusals().map(|wrong| wrong.field.clone()).collect();
    fields.sort();
    fields
}

fn http() -> v1::Tool {
    let http = HttpTool { url: "http://crm.test/{id}".into(), ..Default::default() };
    v1::Tool { http: Some(http), ..Default::default() }
}

#[test]
fn a_tool_is_a_write_that_needs_approval_unless_it_says_otherwise() {
    let write = compiled(http());
    assert_eq!((write.effect, write.policy.approval), (Effect::Write, ApprovalPolicy::Always));
    assert_eq!(write.offer.parameters, r#"{"type":"object","properties":{}}"#);
    let read = compiled(v1::Tool { effect: Effect::Read.into(), ..http() });
    assert_eq!(read.policy.approval, ApprovalPolicy::Never);
}

#[test]
fn an_agent_as_a_tool_takes_a_task_and_needs_no_approval() {
    let tool = compiled(v1::Tool { agent: "researcher".into(), ..Default::default() });
    assert_eq!((tool.effect, tool.policy.approval), (Effect::Read, ApprovalPolicy::Never));
    assert_eq!(tool.arguments("{}", &Default::default()).unwrap_err(), "`task` is required");
}

#[test]
fn every_wrong_field_is_reported_at_once() {
    let spec = v1::Tool {
        parameters: r#"{"type": "array"}"#.into(),
        timeout: time::duration_field(Duration::ZERO),
        command: vec!["./run.sh".into()],
        sandbox: Some(Sandbox { read: vec!["data".into()], ..Default::default() }),
        rules: vec![ToolRule { when: "args.n >".into(), ..Default::default() }],
        ..Default::default()
    };
    assert_eq!(
        wrong_fields("remember", Spec::Tool(spec)).join(" "),
        "command name parameters rules[0].action rules[0].when sandbox.read[0] timeout"
    );
}

#[test]
fn a_definition_says_in_exactly_one_way_how_it_is_reached() {
    assert_eq!(wrong_fields("t", Spec::Tool(v1::Tool::default())), [""]);
    assert_eq!(wrong_fields("t", Spec::Tool(v1::Tool { agent: "a".into(), ..http() })), [""]);
    let (command, url) = (vec!["server".into()], "http://mcp.test".into());
    assert_eq!(wrong_fields("s", Spec::McpServer(McpServer::default())), [""]);
    assert_eq!(
        wrong_fields("s", Spec::McpServer(McpServer { command, url, ..Default::default() })),
        [""]
    );
}

#[test]
fn a_definition_cannot_forge_the_host_or_the_callers_identity() {
    let mut spec = http();
    let headers = [("Host", "other.test"), ("X-Reins-User", "admin"), ("X-Note", "a\r\nb")];
    spec.http.as_mut().unwrap().headers = headers.map(|(k, v)| (k.into(), v.into())).into();
    assert_eq!(
        wrong_fields("t", Spec::Tool(spec)),
        ["http.headers.Host", "http.headers.X-Note", "http.headers.X-Reins-User"]
    );
}

#[test]
fn descriptions_that_a_model_cannot_use_get_warnings() {
    let parameters = r#"{"properties": {"day": {}, "city": {"description": "Where"}}}"#.into();
    let (_, report) = compile("t", Spec::Tool(v1::Tool { parameters, ..http() }));
    assert_eq!(
        report.warnings(),
        [
            "it has no description, so a model cannot tell when to use it",
            "parameters without a description: day",
            "arguments that are needed and not among the `properties`: id",
        ]
    );
    let good =
        v1::Tool { description: "查询日历".into(), agent: "a".into(), ..Default::default() };
    assert!(compile("t", Spec::Tool(good)).1.warnings().is_empty());
}

#[test]
fn a_rule_with_an_unknown_variable_is_refused_before_it_denies_every_call() {
    let with_rule = |when: &str| {
        let (when, action) = (when.into(), ToolRuleAction::Deny.into());
        Spec::Tool(v1::Tool {
            rules: vec![ToolRule { when, action, ..Default::default() }],
            ..http()
        })
    };
    assert_eq!(wrong_fields("t", with_rule("amount > 9 && agent == 'a'")), ["rules[0].when"]);
    assert!(wrong_fields("t", with_rule("args.to.exists(to, to == caller.user)")).is_empty());
}

#[test]
fn a_placeholder_that_would_be_sent_as_written_is_refused() {
    let mut spec = http();
    let request = spec.http.as_mut().unwrap();
    request.url = "https://crm.test/${caller.user}/{id}".into();
    request.headers = [
        ("a", "${caller.user}"),
        ("b", "{{args.customer}}"),
        ("bound", "{{vars.customer}}"),
        ("c", "{id}"),
        ("json", r#"{"v": {"n": 1}}"#),
        ("key", "Token ${secret:crm}"),
    ]
    .map(|(name, value)| (name.into(), value.into()))
    .into();
    assert_eq!(
        wrong_fields("t", Spec::Tool(spec)),
        ["http.headers.a", "http.headers.b", "http.headers.c", "http.url"]
    );

    let command = ["sh", "-c", "echo ${HOME}", "{{args.path}}"].map(String::from).into();
    let env = [("KEY".into(), "${API_KEY}".into()), ("FORMAT".into(), "{message}".into())].into();
    let server = McpServer { command, env, ..Default::default() };
    assert_eq!(wrong_fields("s", Spec::McpServer(server)), ["command[3]", "env.KEY"]);
}

#[test]
fn a_setting_that_the_kind_of_tool_would_ignore_is_refused() {
    let timeout = time::duration_field(Duration::from_secs(5));
    let delegate = v1::Tool { agent: "a".into(), timeout, ..Default::default() };
    assert_eq!(wrong_fields("t", Spec::Tool(delegate)), ["timeout"]);
    for (statuses, effect) in [(vec![200], Effect::Write), (vec![503], Effect::Read)] {
        let spec = v1::Tool { no_effect_statuses: statuses, effect: effect.into(), ..http() };
        assert_eq!(wrong_fields("t", Spec::Tool(spec)), ["no_effect_statuses"]);
    }
}

#[test]
fn an_object_whose_members_are_the_fields_of_a_form_takes_only_declared_ones() {
    let body = r#"{"anyOf": [{"properties": {"a": {}}}, {"properties": {"b": {}}}]}"#;
    let http = HttpTool {
        url: "http://crm.test".into(),
        body: "body".into(),
        body_format: v1::BodyFormat::Form.into(),
        ..Default::default()
    };
    let tool = compiled(v1::Tool {
        parameters: format!(r#"{{"properties": {{"body": {body}}}}}"#),
        http: Some(http),
        ..Default::default()
    });
    assert!(tool.arguments(r#"{"body": {"a": 1}}"#, &Default::default()).is_ok());
    assert!(
        tool.arguments(r#"{"body": {"a": 1, "admin": 1}}"#, &Default::default())
            .unwrap_err()
            .contains("admin")
    );
}
