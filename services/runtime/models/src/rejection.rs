//! Reads the errors of model servers, which agree on neither shape nor status.

use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;
use reins_address::retry_after;
use reins_proto::v1::ToolCall;
use reqwest::StatusCode;
use reqwest::header::{HeaderMap, LOCATION};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::fault::{Fault, Next, Wait};
use crate::{FailureKind, quirks};

const NO_CREDIT: &[&str] = &[
    "insufficient_quota",
    "credit_balance_exhausted",
    "spend_limit_exceeded",
    "usage_limit_exceeded",
    "enforced_spend_limit_reached",
    "credit balance is too low",
    "billing_error",
    "exceeded_current_quota_error",
    "arrearage",
];
/// Every server has its own words for a prompt that is too long, so these match their kind.
static OVERFLOW: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"context_length_exceeded | exceed_context_size | request_too_large | prompt_too_long
        | model_context_window_exceeded | range\ of\ input\ length | too\ many\ (input\ )?tokens
        | reduce\ the\ length\ of\ the\ (messages|prompt|input) | current\ length\ is\ \d+\ while
        | max(imum)?\ (allowed\ )?(context|prompt|input|model|sequence)\ (length|size|limit|window)
        | (prompt|input|messages|conversation)(\ length)?\ (is\ |are\ |was\ )?too\ (long|large)
        | (exceed\w*|(longer|greater|larger|more)\ than)\b[^.]{0,40}
          (context\ (length|window|limit|size) | token\ limit | number\ of\ tokens)
        | (context\ (length|window|size) | (prompt|input|total)\ (tokens?|length))\b[^.]{0,40}\ exceed
        | prompt\ exceeds | `inputs`\ tokens\ \+\ `max_new_tokens` | exceed\ max\ message\ tokens
        | `inputs`\ must\ have\ less\ than | context\ (the\ )?overflow | max_tokens\ must\ be\ at\ least\ 1,\ got\ -
        | 超[出过][^。]{0,12}(上下文|最大长度) | (prompt|输入|上下文)\ ?(超长|过长)",
    )
});
/// These also speak of too many tokens, and a shorter prompt would not help.
static NO_OVERFLOW: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"rate.limit | per\ (min|day) | please\ wait | throttl | (max_tokens|output\ tokens)\ is\ too",
    )
});
/// Gemini has the wait in `retryDelay`. OpenAI, Groq and Azure have it in the message.
static WAIT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"("retrydelay":" | (try\ again|retry)\ (in|after)\ )((?<m>\d+)m)?(?<n>[\d.]+)\ ?(?<unit>ms|s)"#,
    )
});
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

fn pattern(source: &str) -> Regex {
    Regex::new(&format!("(?x){source}")).expect("a valid pattern")
}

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
    if let Some(verdict) = report.recognise(status.as_u16()) {
        return report.fault(verdict, cause);
    }
    let (usual, remedy) = report.by_status(status.as_u16());
    let next = match (usual, header("x-should-retry")) {
        (_, Some("false")) => Next::FallBack,
        (Next::Retry(wait), _) => Next::Retry(retry_after(headers).map_or(wait, Wait::For)),
        (_, Some("true")) => Next::Retry(retry_after(headers).map_or(Wait::Briefly, Wait::For)),
        _ => usual,
    };
    report.fault((next, remedy), cause).with_status(status.as_u16())
}

/// An error that arrives after HTTP 200.
pub(crate) fn in_stream(body: &str) -> Fault {
    let report = Report::read(body.as_bytes());
    let status = report.implied_status();
    let verdict = report.recognise(status).unwrap_or_else(|| report.by_status(status));
    let cause = format!("the server reported: {}", report.message);
    report.fault(verdict, cause).with_status(status)
}

type Verdict = (Next, Option<&'static str>);

struct Report {
    message: String,
    /// The whole error in lower case: the telling word may be its type, its code or its message.
    haystack: String,
    /// A `code` that is an HTTP status.
    status: Option<u16>,
    refused_call: Option<Box<ToolCall>>,
}

/// Groq checks a call against its schema, and quotes one that fails as `failed_generation`.
fn refused_call(error: &Value) -> Option<Box<ToolCall>> {
    #[derive(Deserialize)]
    struct Generation<'a> {
        name: String,
        #[serde(borrow)]
        arguments: &'a RawValue,
    }

    let Generation { name, arguments } =
        serde_json::from_str(error["failed_generation"].as_str()?).ok()?;
    Some(Box::new(ToolCall { id: String::new(), name, arguments: arguments.get().to_owned() }))
}

impl Report {
    fn read(body: &[u8]) -> Report {
        let Ok(json) = serde_json::from_slice::<Value>(body) else {
            let message = String::from_utf8_lossy(body).into_owned();
            return Report {
                haystack: message.to_lowercase(),
                message,
                status: None,
                refused_call: None,
            };
        };
        let outer = json.get(0).unwrap_or(&json);
        let error = outer.get("error").filter(|error| !error.is_null()).unwrap_or(outer);
        let text = [&error["message"], &error["detail"], error].into_iter().find_map(Value::as_str);
        let mut message = text.map_or_else(|| error.to_string(), str::to_owned);
        // OpenRouter's own message is only "Provider returned error".
        if let Some(upstream) = error["metadata"]["raw"].as_str() {
            message = format!("{message}: {upstream}");
        }
        let status = error["code"].to_string().trim_matches('"').parse::<u16>().ok();
        Report {
            message,
            haystack: error.to_string().to_lowercase(),
            status: status.filter(|status| (400..600).contains(status)),
            refused_call: refused_call(error),
        }
    }

    fn says(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.haystack.contains(phrase))
    }

    fn implied_status(&self) -> u16 {
        self.status.unwrap_or_else(|| {
            if self.says(&["rate_limit", "slow_down", "overloaded", "too_many_requests"]) {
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
        Some(if status == 402 || self.is_out_of_credit() {
            (Next::FallBack, Some("The account's quota is spent: add credit or raise its limit"))
        } else if status == 413 || self.is_overflow(status) {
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
        } else if self.says(&["tool_use_failed", "output_parse_failed", "error parsing tool call"])
        {
            // The model wrote a call that Groq or Ollama could not read, and may do better.
            (Next::Retry(Wait::Briefly), None)
        } else if let (400 | 404 | 422, remedies @ [_, ..]) =
            (status, quirks::remedies(&self.haystack))
        {
            (Next::Repair(remedies), self.by_status(status).1)
        } else {
            return None;
        })
    }

    fn is_overflow(&self, status: u16) -> bool {
        status != 429 && OVERFLOW.is_match(&self.haystack) && !NO_OVERFLOW.is_match(&self.haystack)
    }

    fn is_out_of_credit(&self) -> bool {
        // DashScope reports its limit on tokens per minute as `insufficient_quota`.
        self.says(NO_CREDIT) && !self.says(&["#token-limit", "allocated quota exceeded"])
    }

    /// How long the error's own text says to wait.
    fn wait(&self) -> Option<Duration> {
        let found = WAIT.captures(&self.haystack)?;
        let number =
            |name| found.name(name).map_or(Some(0.0), |it| it.as_str().parse::<f64>().ok());
        let per_second = if &found["unit"] == "ms" { 1000.0 } else { 1.0 };
        Duration::try_from_secs_f64(number("m")? * 60.0 + number("n")? / per_second).ok()
    }

    fn fault(self, (next, remedy): Verdict, cause: String) -> Fault {
        let mut fault = Fault::new(next, cause);
        fault.refused_call = self.refused_call;
        match remedy {
            Some(remedy) => fault.remedy(remedy),
            None => fault,
        }
    }

    fn by_status(&self, status: u16) -> Verdict {
        let remedy = match status {
            // Groq answers 498 when its spare capacity is used up.
            429 | 498 | 503 | 529 => {
                return (Next::Retry(self.wait().map_or(Wait::Longer, Wait::For)), None);
            }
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
            _ => return (Next::FallBack, None),
        };
        (Next::FallBack, Some(remedy))
    }
}
