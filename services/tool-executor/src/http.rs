//! HTTP tools.

use std::io::Read;

use flate2::read::{MultiGzDecoder, ZlibDecoder};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use reins_address::Consent;
use reins_proto::v1::execute_tool_response::Outcome;
use reins_proto::v1::{Challenge, Effect, ExecuteToolRequest, HttpRequest, HttpResponse, HttpTool};
use reins_telemetry::{TraceParent, trace};
use reqwest::header::{
    ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, HeaderMap, HeaderValue, LOCATION,
};
use reqwest::{Method, Response, StatusCode};
use url::Url;

use crate::client::{self, Clients, Connection};
use crate::output::{self, Answer, Output, Verdict};
use crate::reply;

const MAX_REDIRECTS: usize = 5;
/// The statuses with which a server turns a request away before it acts, or sends it elsewhere.
/// Some of the other 4xx can come afterwards: 406 when the reply is rendered, and 408, 424 and 499
/// from a proxy that has passed the request on.
#[rustfmt::skip]
pub const REFUSALS: [u16; 25] = [
    307, 308, 400, 401, 402, 403, 404, 405, 407, 409, 410, 411, 412, 413, 414, 415, 417, 421, 422,
    423, 425, 426, 428, 429, 431,
];
/// With these a proxy reports that it lost its upstream, so even a read is worth another attempt.
const PROXY_FAILURES: [u16; 5] = [502, 503, 504, 520, 524];
/// Escaped in the caller's identity, along with all that is not ASCII.
const NOT_IN_HEADERS: &AsciiSet = &CONTROLS.add(b'%').add(b',').add(b' ');

/// The most that is read of a response of which only a part is kept.
const MAX_SELECTED_BYTES: usize = 16 << 20;
const MAX_AUTHORISATION_BYTES: usize = 256 << 10;

/// The request that the simpler form of a target stands for.
pub fn request_of(tool: &HttpTool, call: &ExecuteToolRequest) -> HttpRequest {
    let HttpTool { method, url, mut headers, idempotency_uuid, .. } = tool.clone();
    let body = (method != "GET" && method != "DELETE").then(|| call.arguments.clone().into_bytes());
    if body.is_some() && !headers.keys().any(|name| name.eq_ignore_ascii_case("content-type")) {
        headers.insert("content-type".into(), "application/json".into());
    }
    HttpRequest { method, url, headers, body, idempotency_uuid, response: None }
}

fn method_of(request: &HttpRequest) -> Result<Method, Outcome> {
    Method::try_from(request.method.as_str())
        .map_err(|_| Outcome::Error(format!("`{}` is not an HTTP method", request.method)))
}

/// Sends a request that is no call of a tool, and returns its status and body.
pub async fn exchange(
    clients: &Clients,
    request: HttpRequest,
    consent: Consent,
) -> Result<(StatusCode, Vec<u8>), Outcome> {
    // A refresh token that is lost on a stale connection may be spent all the same.
    let (client, url) = clients.reaching(&request.url, consent, Connection::Fresh).await?;
    let head =
        client.request(method_of(&request)?, url).headers(client::headers(&request.headers)?);
    let mut response = head
        .body(request.body.unwrap_or_default())
        .send()
        .await
        .map_err(|error| client::unanswered(&error))?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| client::unanswered(&error))? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_AUTHORISATION_BYTES {
            return Err(Outcome::Error("the response is larger than 256 KiB".into()));
        }
    }
    Ok((response.status(), body))
}

pub async fn perform(
    clients: &Clients,
    mut tool: HttpRequest,
    call: &ExecuteToolRequest,
) -> Answer {
    let connection = match call.effect() {
        Effect::Read | Effect::IdempotentWrite => Connection::Pooled,
        Effect::Write | Effect::Unspecified => Connection::Fresh,
    };
    let consent = Consent::of(call.applied_by_operator());
    let (client, url) = clients.reaching(&tool.url, consent, connection).await?;
    let mut method = method_of(&tool)?;
    let mut request = client.request(method.clone(), url);
    match tool.body.take() {
        Some(body) => request = request.body(body),
        // Some servers answer 411 without it.
        None if [Method::POST, Method::PUT, Method::PATCH].contains(&method) => {
            request = request.header(CONTENT_LENGTH, 0)
        }
        None => {}
    }
    let tool = &tool;
    let sent = request.headers(headers(tool, call)?).send().await;
    let mut response = sent.map_err(|error| client::unanswered(&error))?;

    let mut redirected = false;
    for _ in 0..MAX_REDIRECTS {
        let Some(next) = location(&response) else { break };
        if !may_follow(&method, response.status(), response.url(), &next) {
            break;
        }
        method = Method::GET;
        redirected = true;
        // The first request was answered, so it is too late to say that nothing started.
        let sent = client.get(next).headers(headers(tool, call)?).send().await;
        response = sent.map_err(|_| Outcome::Unknown("a redirect got no answer".into()))?;
    }
    let verdict = verdict(call, response.status(), redirected);
    let pause = client::pause_asked(&response);
    let challenge = if call.has_token && !redirected { client::challenge(&response) } else { None };
    let mut output =
        read(response, verdict, call, &tool.response.clone().unwrap_or_default()).await?;
    if let Some(challenge) = challenge {
        return Err(Outcome::Unauthorized(Challenge { text: output.text, ..challenge }));
    }
    if let Some(pause) = pause {
        output = output.after_pause(call, pause).await;
    }
    if redirected && verdict == Verdict::InDoubt {
        output.text.insert_str(0, "the request was redirected to a page that answered ");
    }
    Ok(output)
}

/// After a redirect, the status is that of another request, and proves nothing about the call.
fn verdict(call: &ExecuteToolRequest, status: StatusCode, redirected: bool) -> Verdict {
    let is_refusal = REFUSALS.contains(&status.as_u16())
        || call.no_effect_statuses.contains(&status.as_u16().into());
    if status.is_success() {
        Verdict::Done
    } else if call.effect() == Effect::Read && PROXY_FAILURES.contains(&status.as_u16()) {
        Verdict::InDoubt
    } else {
        Verdict::of_failure(call, is_refusal && !redirected)
    }
}

/// The definition's headers, then those of Reins, which a definition cannot override.
fn headers(tool: &HttpRequest, call: &ExecuteToolRequest) -> Result<HeaderMap, Outcome> {
    let escape = |text: &str| utf8_percent_encode(text, NOT_IN_HEADERS).to_string();
    let roles: Vec<_> = call.roles.iter().map(|role| escape(role)).collect();
    let key = if tool.idempotency_uuid {
        reins_address::idempotency_uuid(&call.idempotency_key)
    } else {
        escape(&call.idempotency_key)
    };
    let mut headers = client::headers(&tool.headers)?;
    // Without the header, a server is free to compress.
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    for (name, value) in [
        ("idempotency-key", key),
        ("x-reins-tenant", escape(&call.tenant)),
        ("x-reins-user", escape(&call.user)),
        ("x-reins-roles", roles.join(",")),
        ("x-reins-run-id", escape(&call.run_id)),
        (TraceParent::HEADER, trace::current().to_string()),
    ] {
        headers.insert(name, HeaderValue::try_from(value).expect("the value is escaped"));
    }
    Ok(headers)
}

/// Where a redirect points.
pub fn location(response: &Response) -> Option<Url> {
    if !response.status().is_redirection() {
        return None;
    }
    let location = response.headers().get(LOCATION);
    response.url().join(location?.to_str().ok()?).ok()
}

/// A redirect stays on the tool's own scheme, host and port, and never sends a body again.
fn may_follow(method: &Method, status: StatusCode, from: &Url, to: &Url) -> bool {
    from.origin() == to.origin() && (method == Method::GET || status == StatusCode::SEE_OTHER)
}

async fn read(
    mut response: Response,
    verdict: Verdict,
    call: &ExecuteToolRequest,
    wanted: &HttpResponse,
) -> Answer {
    let status = response.status();
    if let Some(next) = location(&response) {
        let next = &next[..url::Position::AfterPath];
        let text = format!("HTTP {status}: the redirect to {next} was not followed");
        return Ok(Output::whole(verdict, text));
    }
    let selects = verdict == Verdict::Done && !wanted.keep.is_empty();
    let mut body = Vec::new();
    let limit = if selects { MAX_SELECTED_BYTES } else { output::limit(call) };
    let is_attachable =
        |body: &[u8]| verdict == Verdict::Done && !selects && output::is_attachable(call, body);
    while body.len() <= limit || (is_attachable(&body) && body.len() <= output::MAX_ATTACHED_BYTES)
    {
        match response.chunk().await.map_err(|error| client::unanswered(&error))? {
            Some(chunk) => body.extend_from_slice(&chunk),
            None => break,
        }
    }
    let mut truncated = body.len() > limit;
    if let Some(coding) = response.headers().get(CONTENT_ENCODING) {
        body = unpack(&String::from_utf8_lossy(coding.as_bytes()).to_lowercase(), body, limit);
        truncated |= body.len() > limit;
    }
    if is_attachable(&body) && !(truncated && response.headers().contains_key(CONTENT_ENCODING)) {
        return Ok(Output::attached(body));
    }
    body.truncate(limit);
    let mut text = match output::text(client::media_type(&response), &body) {
        text if text.is_empty() => format!("HTTP {status}"),
        // The tool's author may have meant to keep the rest from the model.
        text if selects => reply::keep(&text, &wanted.keep).unwrap_or_else(|why| {
            truncated = false;
            format!("HTTP {status}: [the response {why}, and is not shown]")
        }),
        text if status.is_success() => text.into_owned(),
        text => format!("HTTP {status}: {text}"),
    };
    let more = if status.is_success() { reply::more(&response, &text) } else { None };
    if selects && text.len() > output::limit(call) {
        text.truncate(text.floor_char_boundary(output::limit(call)));
        truncated = true;
    }
    let has_more = more.is_some();
    let notes =
        [reply::headers(&response, &wanted.headers), Vec::from_iter(more)].concat().join("\n");
    Ok(Output { truncated, notes, has_more, ..Output::whole(verdict, text) })
}

/// Some servers compress although they were asked not to. Unpacking stops just past `limit`.
fn unpack(coding: &str, body: Vec<u8>, limit: usize) -> Vec<u8> {
    let unpacker: Box<dyn Read> = match coding {
        "gzip" | "x-gzip" => Box::new(MultiGzDecoder::new(&*body)),
        "deflate" => Box::new(ZlibDecoder::new(&*body)),
        "br" | "zstd" => return format!("[content compressed with {coding}, not shown]").into(),
        _ => return body,
    };
    let mut unpacked = Vec::new();
    // A body that was cut at the limit ends in an error, and its start is still good.
    let failed = unpacker.take(limit as u64 + 1).read_to_end(&mut unpacked).is_err();
    if failed && body.len() <= limit { body } else { unpacked }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn follows(method: Method, status: u16, to: &str) -> bool {
        let from = Url::parse("https://crm.test/a").unwrap();
        may_follow(&method, status.try_into().unwrap(), &from, &from.join(to).unwrap())
    }

    #[test]
    fn a_redirect_never_leaves_the_tools_origin() {
        assert!(follows(Method::GET, 302, "/b"));
        for to in ["//other.test/", "https://crm.test:8443/", "http://crm.test/", "file:///b"] {
            assert!(!follows(Method::GET, 302, to), "{to}");
        }
    }

    #[test]
    fn a_redirect_never_repeats_a_body() {
        assert!(follows(Method::POST, 303, "/b"));
        assert!([301, 302, 307, 308].iter().all(|status| !follows(Method::POST, *status, "/b")));
    }

    #[test]
    fn a_compressed_body_is_unpacked_up_to_the_limit() {
        let mut packed = Vec::new();
        flate2::read::GzEncoder::new(&[b'a'; 9000][..], Default::default())
            .read_to_end(&mut packed)
            .unwrap();
        assert_eq!(unpack("gzip", packed, 100), [b'a'; 101]);
        assert_eq!(unpack("gzip", b"mislabelled".into(), 100), b"mislabelled");
    }

    fn verdict_on(effect: Effect, status: u16, redirected: bool) -> Verdict {
        let no_effect_statuses = vec![503];
        let call =
            ExecuteToolRequest { effect: effect.into(), no_effect_statuses, ..Default::default() };
        verdict(&call, status.try_into().unwrap(), redirected)
    }

    #[test]
    fn a_write_has_failed_only_with_a_status_that_is_known_to_have_no_effect() {
        for effect in [Effect::Write, Effect::IdempotentWrite] {
            for status in [301, 302, 303, 304, 406, 408, 418, 424, 499, 500, 501, 502, 522, 599] {
                assert_eq!(verdict_on(effect, status, false), Verdict::InDoubt, "{status}");
            }
            for status in [307, 400, 404, 409, 422, 429, 503] {
                assert_eq!(verdict_on(effect, status, false), Verdict::Failed, "{status}");
                assert_eq!(verdict_on(effect, status, true), Verdict::InDoubt, "{status}");
            }
        }
        assert_eq!(verdict_on(Effect::Read, 500, true), Verdict::Failed);
    }
}
