//! Tools' schemas, as each server is sent them.

use crate::support::*;

/// The schema in each request, where the server first answers with these errors.
async fn sent(model: &str, schema: &Value, errors: &[&str]) -> Vec<Value> {
    let errors = errors.iter().map(|it| Response::new(400, json!({"error": {"message": it}})));
    let server = Server::start(errors.chain([answer(OpenaiChat, "Ok")])).await;
    let tools = [ToolOffer { parameters: schema.to_string(), ..TOOLS[0].clone() }];
    let spec = v1::Model { model: model.into(), ..server.spec(OpenaiChat) };
    complete(&[&spec], &Prompt { tools: &tools, ..prompt(&[user("Hi")]) }).await.0.unwrap();
    server
        .requests()
        .iter()
        .map(|it| it.body["tools"][0]["function"]["parameters"].clone())
        .collect()
}

#[tokio::test]
async fn branches_at_the_top_become_properties_and_words() {
    let branch = |kind, name: &str| json!({"properties": {"kind": {"const": kind}, name: {"type": "array"}}});
    let schema = json!({"$defs": {"a": branch("a", "x")}, "oneOf": [{"$ref": "#/$defs/a"}, branch("b", "y")]});
    let mut sent = sent("m", &schema, &[]).await.remove(0);
    assert_says(
        sent["description"].take().as_str().unwrap(),
        r#"It must also satisfy: {"oneOf":[{"properties""#,
    );
    let (kind, list) =
        (json!({"anyOf": [{"const": "a"}, {"const": "b"}]}), json!({"type": "array", "items": {}}));
    assert_eq!(
        sent,
        json!({"type": "object", "properties": {"kind": kind, "x": list, "y": list}, "description": null})
    );
}

#[tokio::test]
async fn a_schema_that_every_server_takes_is_not_changed() {
    let properties = json!({"items": {"$ref": "#/$defs/a"}, "anyOf": {"pattern": "^a", "default": {"type": "array"}}});
    let schema =
        json!({"type": "object", "properties": properties, "$defs": {"a": {"type": "string"}}});
    assert_eq!(sent("m", &schema, &[]).await, [schema]);
}

#[tokio::test]
async fn gemini_gets_its_subset_with_the_rest_in_words() {
    let properties = json!({
        "day": {"type": ["string", "null"], "format": "date", "title": "Day"},
        "size": {"type": "integer", "enum": [1, 2]},
        "tree": {"$ref": "#/$defs/tree"},
    });
    let tree = json!({"type": "object", "properties": {"next": {"$ref": "#/$defs/tree"}}});
    let schema =
        json!({"properties": properties, "$defs": {"tree": tree}, "additionalProperties": false});
    let next =
        json!({"type": "object", "description": "It has the same form as: \"#/$defs/tree\""});
    let expected = json!({
        "day": {"type": "string", "nullable": true, "description": r#"It must also satisfy: {"format":"date"}"#},
        "size": {"type": "integer", "description": r#"It must also satisfy: {"enum":[1,2]}"#},
        "tree": {"type": "object", "properties": {"next": next}},
    });
    assert_eq!(
        sent("gemini-3-pro", &schema, &[]).await,
        [json!({"type": "object", "properties": expected})]
    );
}

#[tokio::test]
async fn a_refused_schema_is_made_simpler_until_it_is_taken() {
    let schema = json!({"properties": {"a": {"type": "string", "pattern": "(?=a)"}, "b": {"type": "object"}}});
    let sent =
        sent("m", &schema, &["Invalid schema: '(?=a)' is not a 'regex'", "Invalid schema"]).await;
    assert!(
        sent[0]["properties"]["a"]["pattern"].is_string()
            && sent[1]["properties"]["a"]["pattern"].is_null()
    );
    assert_eq!(sent[2]["properties"], json!({"a": {"type": "string"}}));
    assert_says(sent[2]["description"].as_str().unwrap(), &schema.to_string());
}

#[tokio::test]
async fn claude_is_told_of_parameters_with_odd_names_in_words() {
    let schema = json!({"properties": {"$filter": {"type": "string"}, "top": {}}});
    let sent = sent("claude-sonnet-5-6", &schema, &[]).await.remove(0);
    assert_eq!(sent["properties"], json!({"top": {}}));
    assert_says(sent["description"].as_str().unwrap(), "$filter");
}

#[tokio::test]
async fn references_that_multiply_stay_small() {
    let mut schema = json!({"$ref": "#/$defs/40", "$defs": {"0": {}}});
    for level in 1..=40 {
        let below = json!({"$ref": format!("#/$defs/{}", level - 1)});
        schema["$defs"][level.to_string()] = json!({"properties": {"a": below, "b": below}});
    }
    assert!(sent("m", &schema, &[]).await[0].to_string().len() < 256 << 10);
}
