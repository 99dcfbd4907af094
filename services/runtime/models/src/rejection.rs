//! Reads the errors of model servers, which agree on neither shape nor status.

use std::time::{Duration, SystemTime};

use reqwest::StatusCode;
use reqwest::header::{HeaderMap, LOCATION};
use serde_json::Value;

use crate::FailureKind;
use crate::fault::{Fault, Next, Repair, Wait};

const NO_CREDIT: &[&str] = &[
    "insufficient_quota",
    "credit_balance_exhausted",
    "spend_limit_exceeded",
    "usage_limit_exceeded",
    "enforced_spend_limit_reached",
    "credit balance is too low",
    "billing_error",
];
const OVERFLOW: &[&str] = &[
    "context_length_exceeded",
    "exceed_context_size_error",
    "request_too_large",
    "maximum context length",
    "prompt is too long",
    "exceed context limit",
    "exceeds the context window",
    "exceeds the maximum number of tokens",
    "range of input length",
];
/// A provider's safety system has stopped the request. Asking again, or asking another model,
/// would be a way round it.
const FILTERED: &[&str] = &[
    "content_filter",
    "content_policy_violation",
    "misalignment_policy_violation",
    "bio_policy",
    "cyber_policy",
    "responsibleaipolicyviolation",
    "data_inspection_failed",
    "datainspectionfailed",
    "content exists risk",
    "content filtering policy",
    "violating our usage policy",
    "requires moderation",
    "prohibited_content",
    "moderation_blocked",
];
const STALE_ECHO: &[&str] = &[
    "bound to a different conversation",
    "invalid `signature`",
    "invalid_encrypted_content",
    "items are not persisted",
];

/// A response whose status is not a success.
pub(crate) fn response(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Fault {
    let header = |name: &str| headers.get(name)?.to_str().ok();
    if status.is_redirection() {
        let target = header(LOCATION.as_str()).unwrap_or("another address");
        return Fault::lasting(format!("the server redirects to {target}")).remedy(
            "Redirects are not followed, to protect the key: put the final URL in base_url",
        );
    }
    let report = Report::read(body);
    let cause = match report.message.trim() {
        "" => format!("HTTP {}", status.as_u16()),
        message => format!("HTTP {}: {message}", status.as_u16()),
    };
    if let Some((next, remedy)) = report.recognise(status.as_u16()) {
        return with_remedy(Fault::new(next, cause), remedy);
    }
    let (usual, remedy) = report.by_status(status.as_u16());
    let next = match (usual, header("x-should-retry")) {
        (_, Some("false")) => Next::FallBack,
        (Next::Retry(wait), _) => Next::Retry(retry_after(header).map_or(wait, Wait::For)),
        (_, Some("true")) => Next::Retry(retry_after(header).map_or(Wait::Briefly, Wait::For)),
        _ => usual,
    };
    with_remedy(Fault::new(next, cause), remedy).with_status(status.as_u16())
}

/// An error that arrives after HTTP 200.
pub(crate) fn in_stream(body: &str) -> Fault {
    let report = Report::read(body.as_bytes());
    let status = report.implied_status();
    let (next, remedy) = report.recognise(status).unwrap_or_else(|| report.by_status(status));
    with_remedy(Fault::new(next, format!("the server reported: {}", report.message)), remedy)
        .with_status(status)
}

fn with_remedy(fault: Fault, remedy: Option<&'static str>) -> Fault {
    match remedy {
        Some(remedy) => fault.remedy(remedy),
        None => fault,
    }
}

fn retry_after<'a>(header: impl Fn(&str) -> Option<&'a str>) -> Option<Duration> {
    let seconds = |text: &str, per_second: f64| {
        Duration::try_from_secs_f64(text.parse::<f64>().ok()? / per_second).ok()
    };
    header("retry-after-ms").and_then(|text| seconds(text, 1000.0)).or_else(|| {
        let text = header("retry-after")?;
        seconds(text, 1.0).or_else(|| {
            let date = httpdate::parse_http_date(text).ok()?;
            Some(date.duration_since(SystemTime::now()).unwrap_or_default())
        })
    })
}

type Verdict = (Next, Option<&'static str>);

struct Report {
    message: String,
    /// The whole error in lower case: the telling word may be its type, its code or its message.
    haystack: String,
    /// A `code` that is an HTTP status.
    status: Option<u16>,
}

impl Report {
    fn read(body: &[u8]) -> Report {
        let Ok(json) = serde_json::from_slice::<Value>(body) else {
            let message = String::from_utf8_lossy(body).into_owned();
            return Report { haystack: message.to_lowercase(), message, status: None };
        };
        let outer = json.get(0).unwrap_or(&json);
        let error = outer.get("error").filter(|error| !error.is_null()).unwrap_or(outer);
        let text = [&error["message"], &error["detail"], error].into_iter().find_map(Value::as_str);
        let mut message = text.map_or_else(|| error.to_string(), str::to_owned);
        // OpenRouter's own message is only "Provider returned error".
        if let Some(upstream) = error["metadata"]["raw"].as_str() {
            message = format!("{message}: {upstream}");
        }
        let status = error["code"].as_u64().and_then(|code| u16::try_from(code).ok());
        Report {
            message,
            haystack: error.to_string().to_lowercase(),
            status: status.filter(|status| (400..600).contains(status)),
        }
    }

    fn says(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.haystack.contains(phrase))
    }

    fn implied_status(&self) -> u16 {
        self.status.unwrap_or_else(|| {
            if self.says(&["rate_limit", "slow_down", "overloaded"]) {
                429
            } else if self.says(&["invalid_request_error", "invalid_prompt"]) {
                400
            } else {
                500
            }
        })
    }

    /// The errors whose status misleads, or says too little.
    fn recognise(&self, status: u16) -> Option<Verdict> {
        let rejected = matches!(status, 400 | 404 | 422);
        Some(if status == 402 || self.says(NO_CREDIT) {
            (Next::FallBack, Some("The account's quota is spent: add credit or raise its limit"))
        } else if status == 413 || self.says(OVERFLOW) {
            (Next::End(FailureKind::Overflow), None)
        } else if status == 429 && self.says(&["request too large for"]) {
            let remedy = "One prompt is over the account's tokens per minute: lower the Model's \
                          context_window, or raise that limit";
            (Next::FallBack, Some(remedy))
        } else if self.says(&["no user query found in messages"]) {
            let remedy = "Ollama cut the prompt: raise OLLAMA_CONTEXT_LENGTH on the server, and \
                          set the Model's context_window to match";
            (Next::End(FailureKind::Overflow), Some(remedy))
        } else if self.says(&["failed to parse tool call arguments"]) {
            let remedy = "The call was probably cut short: raise the Model's max_output_tokens";
            (Next::FallBack, Some(remedy))
        } else if self.says(FILTERED) && !self.says(&["content_filter_error"]) {
            (Next::End(FailureKind::Refused), None)
        } else if !rejected {
            return None;
        } else if self.says(STALE_ECHO) {
            (Next::Repair(Repair::DropEchoes), None)
        } else if self.says(&["reasoning_content"]) {
            let unwanted = self.says(&["unsupported", "not permitted", "not allowed"]);
            (Next::Repair(if unwanted { Repair::DropEchoes } else { Repair::FillReasoning }), None)
        } else if self.says(&["thought_signature"]) {
            (Next::Repair(Repair::FillSignatures), None)
        } else {
            return None;
        })
    }

    fn by_status(&self, status: u16) -> Verdict {
        let remedy = match status {
            429 | 503 | 529 => return (Next::Retry(Wait::Longer), None),
            408 | 409 | 500.. => return (Next::Retry(Wait::Briefly), None),
            401 | 403 => "Check the Model's secret, and store a valid key with `reins secrets set`",
            404 | 405 => "Check the Model's base_url (most end in /v1), api and model",
            _ if self.says(&["reasoning_effort"]) => {
                "Check the Model's reasoning_effort; OpenAI's models need `api: openai-responses` \
                 to use tools with reasoning"
            }
            _ if self.says(&["max_tokens", "max_completion_tokens", "max_output_tokens"]) => {
                "Check the Model's max_output_tokens and output_limit_field"
            }
            _ if self.says(&["array_above_max_length"]) => {
                "Give the agent fewer tools, or lower its discovery threshold"
            }
            _ if self.says(&["stream_options"]) => {
                "Leave it out with `body: {stream_options: null}` on the Model"
            }
            _ => return (Next::FallBack, None),
        };
        (Next::FallBack, Some(remedy))
    }
}
