//! A file for `reins tools import`.

use std::collections::BTreeSet;

use reins::document::resource::to_yaml;
use reins::openapi::{Description, Imported, Options, import};
use reins::text_file::decode_unicode;

use crate::{Target, document, resource};

pub const TARGET: Target = Target { name: "openapi", run, seeds, words: || crate::words(WORDS) };

fn run(input: &[u8]) {
    if let Ok(text) = decode_unicode("f", input) {
        check(&text);
    }
}

/// Each operation is imported or named as left out, and what is printed reads as the same tools.
pub fn check(text: &str) -> Option<Imported> {
    let description = Description::parse(text)
        .map_err(|problem| document::check_place(&problem.at("f"), text))
        .ok()?;
    let imported = import(&description, &Options::default()).expect("nothing was chosen");
    let Imported { tools, skipped, .. } = &imported;
    let (operations, unreadable) = description.operations();
    assert_eq!(tools.len() + skipped.len(), operations.len() + unreadable.len());
    let names = BTreeSet::from_iter(tools.iter().map(|tool| &tool.name));
    assert_eq!(names.len(), tools.len(), "two tools have one name");
    if !tools.is_empty() {
        let printed: String = tools.iter().map(to_yaml).collect();
        assert_eq!(resource::check(&printed).as_ref(), Ok(tools), "{printed} changed");
    }
    Some(imported)
}

fn seeds() -> Vec<Vec<u8>> {
    let rest = [
        r#"paths:
  /a/{id}:
    parameters: [{in: path, name: id, style: label}]
    get: {operationId: getA, parameters: [{in: query, name: f, style: deepObject, schema: {type: object}}]}
    put: {requestBody: {content: {application/json: {schema: {properties: {id: {nullable: true}}}}}}}
"#,
        r##"paths: {/b: {post: {requestBody: {content: {multipart/form-data: {schema: {$ref: "#/components/schemas/B"}}}}}}}
components: {schemas: {B: {allOf: [{properties: {f: {type: string, format: binary}, b: {$ref: "#/components/schemas/B"}}}]}}}
"##,
        r#"security: [{k: []}]
paths: {/c: {get: {summary: C, responses: {200: {headers: {Link: {}}}}}, delete: {security: [{o: [w]}]}}}
components: {securitySchemes: {k: {type: apiKey, in: header, name: K}, o: {type: oauth2, flows: {clientCredentials: {tokenUrl: /t}}}}}
"#,
    ];
    let head = "openapi: 3.0.3\ninfo: {title: T}\nservers: [{url: 'https://{h}.test/v1', variables: {h: {default: a}}}]\n";
    rest.iter().map(|rest| format!("{head}{rest}").into_bytes()).collect()
}

const WORDS: &str = "
    3.1.0¦$ref: ¦#/components/¦#/paths/~1¦parameters¦requestBodies¦schemas¦in: ¦path¦query¦header¦cookie
    style: ¦matrix¦form¦pipeDelimited¦explode: ¦required: ¦content: ¦application/x-www-form-urlencoded¦text/plain
    type: ¦array¦object¦integer¦items: ¦properties: ¦additionalProperties: ¦allOf: ¦oneOf: ¦enum: ¦default: ¦pattern:
    readOnly: ¦exclusiveMinimum: ¦minimum: ¦example: ¦description: ¦servers: ¦http¦scheme: ¦bearer¦basic¦true¦{}¦[]¦张
";
