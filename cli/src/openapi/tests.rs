use serde_json::json;

use super::*;

fn imported(paths: Value, components: Value) -> Imported {
    let root = json!({"openapi": "3.0.3", "info": {"title": "The Shop"}, "servers": [{"url": "https://shop.test/v1/"}], "paths": paths, "components": components});
    import(&Description::parse(&root.to_string()).unwrap(), &Options::default()).unwrap()
}

fn parts(resource: &Resource) -> (Value, HttpTool) {
    let Some(Spec::Tool(tool)) = resource.spec.clone() else { unreachable!() };
    (serde_json::from_str(&tool.parameters).unwrap(), tool.http.unwrap())
}

fn posting(schema: Value) -> Value {
    json!({"post": {"requestBody": {"content": {"application/json": {"schema": schema}}}}})
}

#[test]
fn a_parameter_and_a_field_of_one_name_stay_apart() {
    let mut item = posting(
        json!({"required": ["id", "name"], "properties": {"id": {"readOnly": true}, "name": {"type": "string", "nullable": true}}}),
    );
    item["parameters"] = json!([{"in": "path", "name": "name"}, {"in": "query", "name": "page[size]", "schema": {"type": "integer"}}]);
    item["post"]["operationId"] = "labels/updateLabel".into();
    let all = imported(json!({"/labels/{name}": item}), json!({}));
    let (schema, http) = parts(&all.tools[0]);
    assert_eq!(
        (&*all.tools[0].name, &*http.url),
        ("labels_update_label", "https://shop.test/v1/labels/{name_in_path}")
    );
    assert_eq!(
        (&http.body_arguments[..], &*http.arguments["page_size"].name),
        (&["name".to_owned()][..], "page[size]")
    );
    assert_eq!(
        (&schema["required"], &schema["properties"]["name"]["type"]),
        (&json!(["name", "name_in_path"]), &json!(["string", "null"]))
    );
}

#[test]
fn an_operation_that_cannot_be_expressed_is_named_and_costs_no_other() {
    let paths = json!({
        "/remote": posting(json!({"$ref": "https://other.test/a.json"})),
        "/missing": posting(json!({"$ref": "#/components/schemas/none"})),
        "/circle": posting(json!({"$ref": "#/components/schemas/a"})),
        "/tree": posting(json!({"$ref": "#/components/schemas/tree"})),
    });
    let tree =
        json!({"properties": {"children": {"items": {"$ref": "#/components/schemas/tree"}}}});
    let all = imported(
        paths,
        json!({"schemas": {"a": {"$ref": "#/components/schemas/a"}, "tree": tree}}),
    );
    for (line, words) in all.skipped.iter().zip([
        "POST /remote: the reference `https://other.test/a.json` leads",
        "points to nothing",
        "goes in a circle",
    ]) {
        assert!(line.contains(words), "{line}");
    }
    assert_eq!(
        (all.skipped.len(), &parts(&all.tools[0]).0["properties"]["children"]["items"]),
        (3, &json!({"$ref": "#/$defs/tree"}))
    );
}

#[test]
fn references_that_double_at_each_level_do_not_multiply_the_schema() {
    let level = |n: usize| json!({"$ref": format!("#/components/schemas/{n}")});
    let schemas = (0..200)
        .map(|n| (n.to_string(), json!({"properties": {"a": level(n + 1), "b": level(n + 1)}})));
    let schemas = serde_json::Map::from_iter(schemas.chain([("200".into(), json!({}))]));
    let all = imported(json!({"/a": posting(level(0))}), json!({"schemas": schemas}));
    assert_eq!((all.tools.len(), all.skipped), (1, Vec::new()));
}

#[test]
fn the_first_requirement_that_a_tool_can_meet_names_its_secrets() {
    let schemes = json!({"cert": {"type": "mutualTLS"}, "key": {"type": "apiKey", "in": "query", "name": "k"}, "login": {"type": "http", "scheme": "Basic"}});
    let operation = json!({"security": [{"cert": []}, {"key": [], "login": []}], "parameters": [{"in": "query", "name": "k"}]});
    let all = imported(
        json!({"/a": {"get": operation, "put": {"security": [{"cert": []}]}}}),
        json!({"securitySchemes": schemes}),
    );
    let (schema, http) = parts(&all.tools[0]);
    assert_eq!(
        (&*http.url, &schema["properties"]),
        ("https://shop.test/v1/a?k=${secret:the-shop-key}", &json!({}))
    );
    assert_eq!(
        Vec::from_iter(all.secrets.keys()),
        ["the-shop-key", "the-shop-login-password", "the-shop-login-username"]
    );
    assert_eq!(
        all.skipped,
        ["PUT /a: the security scheme `cert` is mutualTLS, which is not supported"]
    );
}
