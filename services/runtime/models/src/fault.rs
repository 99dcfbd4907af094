//! Why one attempt failed, and what to do next.

use std::error::Error;
use std::time::Duration;

use reins_address::{Forbidden, root_cause};
use reins_proto::v1::ToolCall;

use crate::FailureKind;
use crate::quirks::Quirk;

/// Servers answer with whole web pages at times.
const MAX_CAUSE_CHARS: usize = 600;
/// Anything shorter is a placeholder for a local server, and a part of ordinary words.
const MIN_KEY_BYTES: usize = 4;
const CHECK_API: &str = "Check that the Model's api is the one that the server speaks";

#[derive(Debug, PartialEq)]
pub(crate) struct Fault {
    pub next: Next,
    /// Whether the server turned the request away for its rate limit.
    pub is_rate_limit: bool,
    /// The model's call, if the server refused to pass it on because it breaks the tool's schema.
    pub refused_call: Option<Box<ToolCall>>,
    cause: String,
    remedy: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Next {
    /// The same request may succeed later.
    Retry(Wait),
    /// A request with one of these quirks may succeed now.
    Repair(&'static [Quirk]),
    /// Only another model can help.
    FallBack,
    /// The caller must decide.
    End(FailureKind),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Wait {
    /// After a passing fault.
    Briefly,
    /// The server is short of capacity.
    Longer,
    /// The attempt itself spent seconds on connecting, so one more is enough.
    Once,
    /// The server said how long.
    For(Duration),
}

impl Fault {
    pub fn new(next: Next, cause: impl Into<String>) -> Fault {
        let remedy = match next {
            Next::End(FailureKind::Overflow) => {
                "Set the Model's context_window to what the server really takes"
            }
            Next::End(FailureKind::Refused) => "Reword the request or the instructions",
            Next::End(FailureKind::OutputLimit) => {
                "Raise the Model's max_output_tokens or the budget, or ask for less"
            }
            Next::Retry(_) => "Try again later, or give the agent fallback_models",
            _ => "Check the Model's settings with `reins models test`",
        };
        Fault { next, is_rate_limit: false, refused_call: None, cause: cause.into(), remedy }
    }

    pub fn passing(cause: impl Into<String>) -> Fault {
        Fault::new(Next::Retry(Wait::Briefly), cause)
    }

    pub fn lasting(cause: impl Into<String>) -> Fault {
        Fault::new(Next::FallBack, cause)
    }

    pub fn ending(kind: FailureKind, cause: impl Into<String>) -> Fault {
        Fault::new(Next::End(kind), cause)
    }

    pub fn oversized(what: &str) -> Fault {
        Fault::ending(FailureKind::OutputLimit, format!("the reply has more than {what}"))
            .remedy("Set the Model's max_output_tokens, or ask for less")
    }

    pub fn unreadable(error: impl Error) -> Fault {
        Fault::passing(format!("the server sent a reply that cannot be read ({error})"))
            .remedy(CHECK_API)
    }

    pub fn is_unreadable(&self) -> bool {
        self.remedy == CHECK_API
    }

    /// A request that got no response.
    pub fn unreachable(error: &reqwest::Error) -> Fault {
        if let Some(forbidden) = Forbidden::behind(error) {
            return Fault::forbidden(forbidden);
        }
        let cause = root_cause(error);
        if cause.contains("certificate") {
            return Fault::lasting(format!("the server is not trusted ({cause})"))
                .remedy("Add its CA to the system's trust store, or name it in SSL_CERT_FILE");
        }
        if cause.contains("InvalidContentType") {
            return Fault::lasting("the server does not speak TLS")
                .remedy("If it is meant not to, start the Model's base_url with http://");
        }
        let wait = if error.is_timeout() { Wait::Once } else { Wait::Briefly };
        Fault::new(Next::Retry(wait), format!("the server cannot be reached ({cause})")).remedy(
            "Check that it is running, the Model's base_url, and HTTPS_PROXY if one is needed",
        )
    }

    pub fn forbidden(why: &Forbidden) -> Fault {
        Fault::lasting(why.to_string()).remedy("Ask the operator, or change the Model's base_url")
    }

    pub fn cut(error: &reqwest::Error) -> Fault {
        Fault::passing(format!("the connection broke during the reply ({})", root_cause(error)))
    }

    pub fn stalled(timeout: Duration) -> Fault {
        Fault::passing(format!("the server sent nothing for {timeout:?}"))
            .remedy("Check the server, or raise the Model's stall_timeout")
    }

    pub fn with_status(mut self, status: u16) -> Fault {
        self.is_rate_limit = status == 429 && matches!(self.next, Next::Retry(_));
        self
    }

    pub fn remedy(self, remedy: &'static str) -> Fault {
        Fault { remedy, ..self }
    }

    /// Cause and remedy on one line. Servers quote the key in their errors, so it is taken out.
    pub fn explain(&self, key: Option<&str>) -> String {
        let cause = match key.filter(|key| key.len() >= MIN_KEY_BYTES) {
            Some(key) => &self.cause.replace(key, "[key]"),
            None => &self.cause,
        };
        let words = cause.split(|c: char| c.is_whitespace() || c.is_control());
        let mut line = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
        if let Some((end, _)) = line.char_indices().nth(MAX_CAUSE_CHARS) {
            line.replace_range(end.., "…");
        }
        format!("{}. {}.", line.trim_end_matches('.'), self.remedy)
    }
}

impl From<serde_json::Error> for Fault {
    fn from(error: serde_json::Error) -> Fault {
        Fault::unreadable(error)
    }
}
