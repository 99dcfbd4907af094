use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use reins_proto::v1::{HttpArgument, HttpStyle};
use serde_json::json;
use url::Url;

use super::*;

fn template(url: &str, spec: HttpTool) -> RequestTemplate {
    let method = if spec.method.is_empty() { "GET".into() } else { spec.method.clone() };
    let declared = ["id", "role", "title"].map(String::from).into();
    RequestTemplate {
        spec: HttpTool { method, ..spec },
        url: UrlTemplate::parse(url).unwrap(),
        secrets: SecretNames::default(),
        declared,
    }
}

fn request(template: &RequestTemplate, arguments: &str) -> Result<HttpRequest, String> {
    let values = Map::from_iter([("vars.id".to_owned(), json!("a/b?c"))]);
    Ok(match template.build(Filling { arguments, values: &values, files: &[] }, |_| "s/3")? {
        Target::Http(HttpTool { url, headers, .. }) => {
            HttpRequest { url, headers, ..Default::default() }
        }
        Target::Request(request) => request,
        _ => unreachable!(),
    })
}

fn url_of(url: &str, arguments: Value) -> Result<String, String> {
    Ok(request(&template(url, HttpTool::default()), &arguments.to_string())?.url)
}

fn styled(place: HttpPlace, style: HttpStyle, explode: bool) -> HttpTool {
    let how = HttpArgument {
        place: place.into(),
        style: style.into(),
        explode: Some(explode),
        name: String::new(),
    };
    HttpTool { arguments: [("id".into(), how)].into(), ..Default::default() }
}

#[test]
fn arguments_and_secrets_are_escaped_and_the_rest_join_the_query() {
    let arguments = json!({"id": "张/1", "tag": ["a b", 2], "none": null, "Team": "other"});
    assert_eq!(
        url_of("http://h.test/o/{id}?team=a&q={q}&key=${secret:k}", arguments).unwrap(),
        "http://h.test/o/%E5%BC%A0%2F1?team=a&key=s%2F3&tag=a%20b&tag=2"
    );
    assert_eq!(
        url_of("http://h.test/{id}", json!({"id": "${secret:k}"})).unwrap(),
        "http://h.test/%24%7Bsecret%3Ak%7D"
    );
    assert_eq!(
        url_of("http://h.test/{{vars.id}}?c={{ vars.id }}", json!({"c": "other"})).unwrap(),
        "http://h.test/a%2Fb%3Fc?c=a%2Fb%3Fc"
    );
}

#[test]
fn numbers_keep_their_digits() {
    let sent = request(
        &template("http://h.test/{id}", HttpTool::default()),
        r#"{"id": 12345678901234567890123, "n": [ 1.50 ]}"#,
    );
    assert_eq!(sent.unwrap().url, "http://h.test/12345678901234567890123?n=1.50");
}

#[test]
fn a_path_cannot_be_shortened_by_an_argument() {
    for id in [json!(".."), json!("."), json!(""), json!(null)] {
        assert!(url_of("http://h.test/o/{id}", json!({"id": id})).unwrap_err().contains("`id`"));
    }
    let label =
        template("http://h.test/o/{id}", styled(HttpPlace::Unspecified, HttpStyle::Label, false));
    assert!(request(&label, r#"{"id": "."}"#).is_err());
}

#[test]
fn each_style_writes_what_openapi_shows() {
    use HttpStyle::*;
    for (style, explode, expected) in [
        (Simple, false, ["/5", "/3,4", "/R,1,G,2"]),
        (Simple, true, ["/5", "/3,4", "/R=1,G=2"]),
        (Label, false, ["/.5", "/.3,4", "/.R,1,G,2"]),
        (Label, true, ["/.5", "/.3.4", "/.R=1.G=2"]),
        (Matrix, false, ["/;id=5", "/;id=3,4", "/;id=R,1,G,2"]),
        (Matrix, true, ["/;id=5", "/;id=3;id=4", "/;R=1;G=2"]),
        (Form, false, ["/?id=5", "/?id=3,4", "/?id=R,1,G,2"]),
        (Form, true, ["/?id=5", "/?id=3&id=4", "/?R=1&G=2"]),
        (SpaceDelimited, false, ["/?id=5", "/?id=3%204", "/?id=R%201%20G%202"]),
        (PipeDelimited, false, ["/?id=5", "/?id=3%7C4", "/?id=R%7C1%7CG%7C2"]),
        (DeepObject, true, ["/?id=5", "/?id%5B0%5D=3&id%5B1%5D=4", "/?id%5BR%5D=1&id%5BG%5D=2"]),
    ] {
        let url = if expected[0].contains('?') { "http://h.test" } else { "http://h.test/{id}" };
        let template = template(url, styled(HttpPlace::Unspecified, style, explode));
        let sent = [json!(5), json!([3, 4]), json!({"R": 1, "G": 2})].map(|id| {
            request(&template, &json!({"id": id}).to_string())
                .unwrap()
                .url
                .replace("http://h.test", "")
        });
        assert_eq!(sent, expected, "{style:?}");
    }
}

#[test]
fn an_argument_adds_no_item_field_header_or_cookie() {
    let form =
        |spec| HttpTool { method: "POST".into(), body_format: BodyFormat::Form.into(), ..spec };
    let session =
        |spec| HttpTool { headers: [("cookie".into(), "session=1".into())].into(), ..spec };
    for (spec, arguments) in [
        (styled(HttpPlace::Query, HttpStyle::PipeDelimited, false), json!({"id": ["a|b"]})),
        (styled(HttpPlace::Query, HttpStyle::DeepObject, true), json!({"id": {"a][role": 1}})),
        (styled(HttpPlace::Query, HttpStyle::Form, true), json!({"id": {"Team": "other"}})),
        (styled(HttpPlace::Header, HttpStyle::Simple, false), json!({"id": "a\r\nX-Role: admin"})),
        (
            session(styled(HttpPlace::Cookie, HttpStyle::Form, true)),
            json!({"id": {"session": "2"}}),
        ),
        (
            form(styled(HttpPlace::Unspecified, HttpStyle::Form, true)),
            json!({"id": {"role": "admin"}}),
        ),
        (form(HttpTool::default()), json!({"admin": true})),
    ] {
        assert!(
            request(&template("http://h.test/?team=a", spec), &arguments.to_string()).is_err(),
            "{arguments}"
        );
    }
    let sent = request(
        &template("http://h.test", form(HttpTool::default())),
        r#"{"title": "a&role=admin"}"#,
    )
    .unwrap();
    assert_eq!(sent.body.unwrap(), b"title=a%26role%3Dadmin");
}

#[test]
fn a_delete_is_refused_if_its_filter_would_vanish_from_the_query() {
    let delete =
        template("http://h.test", HttpTool { method: "DELETE".into(), ..Default::default() });
    for arguments in [json!({"tag": []}), json!({"tag": [null], "n": 1}), json!({"tag": null})] {
        assert!(delete.check_filters_arrive(&arguments).is_err(), "{arguments}");
    }
    for arguments in [json!({}), json!({"tag": ["old"]}), json!({"id": 7, "force": null})] {
        assert_eq!(delete.check_filters_arrive(&arguments), Ok(()), "{arguments}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), ..Default::default() })]

    #[test]
    fn no_argument_changes_the_shape_of_the_url(text in r"[./\\@:?#&=%2eE{} \t查]{0,8}") {
        if let Ok(url) = url_of("http://h.test/{a}/end?q={a}", json!({"a": text})) {
            let url = Url::parse(&url).unwrap();
            prop_assert_eq!(url.host_str(), Some("h.test"));
            prop_assert_eq!(url.path_segments().unwrap().count(), 2);
            prop_assert_eq!(Vec::from_iter(url.query_pairs()), [("q".into(), text.into())]);
        }
    }
}
