//! Checks what an HTTP tool says of its request.

use std::collections::HashSet;

use http::HeaderName;
use reins_catalog::{Report, destination};
use reins_proto::v1::{BodyFormat, HttpArgument, HttpPlace, HttpResponse, HttpStyle, HttpTool};
use serde_json::Value;

use super::reach::{address, headers, is_reserved_header, note_secrets};
use crate::request::RequestTemplate;
use crate::template::{self, SecretNames};

const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
/// With one of these, an argument could change who the request is from, or what it does.
const NOT_FOR_ARGUMENTS: [&str; 5] =
    ["authorization", "connection", "cookie", "upgrade", "x-http-method-override"];
const MAX_RESPONSE_HEADERS: usize = 32;
const MAX_KEPT_PATHS: usize = 256;

/// `parameters` is the tool's schema.
pub fn compile(http: &HttpTool, parameters: &str, report: &mut Report) -> Option<RequestTemplate> {
    let method = if http.method.is_empty() { "POST".into() } else { http.method.to_uppercase() };
    if !METHODS.contains(&method.as_str()) {
        report.invalid("http.method", format!("must be one of {}", METHODS.join(", ")));
    }
    let url = address("http.url", &http.url, report)?;
    let mut secrets = SecretNames { host: destination(&url.origin), names: Vec::new() };
    note_secrets("http.url", &http.url, &mut secrets, report);
    let headers = headers("http.", &http.headers, &http.secret, &mut secrets, report);
    if let Some(basic) = &http.basic {
        note_secrets("http.basic.username", &basic.username, &mut secrets, report);
        note_secrets("http.basic.password", &basic.password, &mut secrets, report);
        if !basic.password.is_empty() && !template::is_secret(&basic.password) {
            report.invalid("http.basic.password", "must be `${secret:NAME}`");
        }
    }
    let credentials =
        [headers.contains_key("authorization"), http.basic.is_some(), http.oauth.is_some()];
    if credentials.into_iter().filter(|is_set| *is_set).count() > 1 {
        report.invalid(
            "http",
            "only one of `secret`, `basic`, `oauth` and `headers` may set Authorization",
        );
    }
    let schema: Value = serde_json::from_str(parameters).unwrap_or_default();
    let declared =
        schema["properties"].as_object().into_iter().flat_map(|it| it.keys().cloned()).collect();
    let request = RequestTemplate {
        spec: HttpTool { method, headers, ..http.clone() },
        url,
        secrets,
        declared,
    };
    check_body(&request, report);
    check_arguments(&request, report);
    http.response.iter().for_each(|response| check_response(response, report));
    Some(request)
}

fn check_body(RequestTemplate { spec, declared, .. }: &RequestTemplate, report: &mut Report) {
    let (has_members, has_whole) = (!spec.body_arguments.is_empty(), !spec.body.is_empty());
    match spec.body_format() {
        _ if has_members && has_whole => {
            report.invalid("http.body", "set either this or `body_arguments`")
        }
        BodyFormat::None if has_members || has_whole => {
            report.invalid("http.body_format", "is `none`, so name no arguments for the body")
        }
        BodyFormat::Raw if !has_whole => {
            report.invalid("http.body", "is required with `body_format: raw`")
        }
        BodyFormat::Multipart if spec.headers.contains_key("content-type") => {
            report.invalid(
                "http.headers",
                "must not set Content-Type for a multipart body, whose boundary Reins chooses",
            );
        }
        _ => {}
    }
    let named = spec
        .body_arguments
        .iter()
        .map(|name| ("body_arguments", name))
        .chain(has_whole.then_some(("body", &spec.body)));
    for (field, name) in named.chain(spec.arguments.keys().map(|name| ("arguments", name))) {
        if !declared.is_empty() && !declared.contains(name) {
            let nearest = reins_catalog::nearest(name, declared.iter().map(String::as_str));
            let hint = nearest.map(|near| format!("; did you mean `{near}`?")).unwrap_or_default();
            report.invalid(
                format!("http.{field}"),
                format!("`{name:.80}` is not among the `properties`{hint}"),
            );
        }
    }
}

fn check_arguments(request: &RequestTemplate, report: &mut Report) {
    use HttpStyle::{
        DeepObject, Form, Json, Label, Matrix, PipeDelimited, Simple, SpaceDelimited, Unspecified,
    };
    let (spec, mut headers) = (&request.spec, HashSet::new());
    for (name, how @ HttpArgument { name: own, .. }) in &spec.arguments {
        let field = format!("http.arguments.{name}");
        let is_in_url = request.url.arguments().any(|it| it == name);
        let is_in_body = spec.body_arguments.contains(name) || spec.body == *name;
        if how.place() != HttpPlace::Unspecified && (is_in_url || is_in_body) {
            report.invalid(&field, "has a `place`, and is in the URL or the body as well");
        }
        let goes_in_body = is_in_body || request.body_takes_all();
        let styles: &[HttpStyle] = match how.place() {
            HttpPlace::Header => &[Simple, Json],
            HttpPlace::Cookie => &[Form, Json],
            HttpPlace::Unspecified if is_in_url => &[Simple, Label, Matrix, Json],
            HttpPlace::Unspecified if goes_in_body && !request.is_form() => &[],
            _ => &[Form, SpaceDelimited, PipeDelimited, DeepObject, Json],
        };
        if how.style() != Unspecified && !styles.contains(&how.style()) {
            report.invalid(format!("{field}.style"), "is not a style for the argument's place");
        }
        if how.place() == HttpPlace::Header {
            let header = if own.is_empty() { name } else { own }.to_ascii_lowercase();
            if HeaderName::try_from(&header).is_err() {
                report.invalid(&field, "is not a valid HTTP header; give it a `name`");
            } else if !may_be_argument(&header) {
                report.invalid(&field, "is a header that no argument may set");
            } else if spec.headers.contains_key(&header) || !headers.insert(header) {
                report.invalid(&field, "is a header that is set twice");
            }
        }
    }
}

/// Whether an argument may set the header with this name, in lower case.
pub fn may_be_argument(header: &str) -> bool {
    !is_reserved_header(header) && !NOT_FOR_ARGUMENTS.contains(&header)
}

fn check_response(HttpResponse { headers, keep }: &HttpResponse, report: &mut Report) {
    if headers.len() > MAX_RESPONSE_HEADERS
        || headers.iter().any(|name| HeaderName::try_from(name).is_err())
    {
        report.invalid(
            "http.response.headers",
            format!("must be at most {MAX_RESPONSE_HEADERS} names of headers"),
        );
    }
    let is_path = |path: &String| {
        path.split('.').all(|key| !key.is_empty() && !key.contains(['[', '*']) && key != "$")
    };
    if keep.len() > MAX_KEPT_PATHS || !keep.iter().all(is_path) {
        let problem = format!(
            "must be at most {MAX_KEPT_PATHS} paths such as `orders.total`, which goes through lists by itself"
        );
        report.invalid("http.response.keep", problem);
    }
}
