//! Which of an MCP server's errors prove that a call had no effect.
//!
//! The protocol has no error that says so. Its SDKs report a handler that crashed, or a proxy's
//! time-out, in the same form as a tool's own refusal. So only known wordings count.

use std::sync::LazyLock;

use regex::Regex;

use super::message::RpcError;

/// The codes of a request that was turned away before any handler ran: it could not be parsed, was
/// invalid, or named an unknown method; or its headers, capabilities or version did not fit.
const NOT_DISPATCHED: [i64; 6] = [-32700, -32600, -32601, -32020, -32021, -32022];
const INVALID_PARAMS: i64 = -32602;

/// How the official SDKs say that they did not call the handler.
static BAD_CALL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^(mcp\ error\ -32602:\ )?(input\ validation\ error | invalid\ arguments\ for\ tool
                                   | unknown\ tool | tool\ \S+\ (not\ found|disabled))
        | ^error\ executing\ tool\ \S+:\ \d+\ validation\ errors?\ for\ \w+arguments",
    )
});

/// How they say that the handler ran, and returned something that they could not pass on.
static BAD_RESULT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"output\ (validation|schema) | structured\ ?content | invalid\ \S+\ result")
});

fn pattern(source: &str) -> Regex {
    Regex::new(&format!("(?ix){source}")).expect("a valid pattern")
}

/// Whether a JSON-RPC error proves that the call had no effect.
pub fn error_proves_no_effect(error: &RpcError) -> bool {
    NOT_DISPATCHED.contains(&error.code)
        || error.code == INVALID_PARAMS && !BAD_RESULT.is_match(&error.message)
}

/// Whether a result with `isError` proves that the call had no effect. `refusals` are the server's
/// `no_effect_errors`.
pub fn result_proves_no_effect(text: &str, refusals: &[String]) -> bool {
    BAD_CALL.is_match(text) || refusals.iter().any(|refusal| text.contains(refusal))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_error_from_before_the_handler_proves_that_nothing_happened() {
        for (code, message, proves) in [
            (-32602, "Invalid arguments for tool pay", true),
            (-32601, "Method not found", true),
            (-32602, "Invalid tools/call result: expected array", false),
            (-32602, "Output validation error: Invalid structured content for tool pay", false),
            (-32603, "no such order", false),
            (-32001, "Request timed out", false),
            (-32000, "Connection closed", false),
            (0, "boom", false),
        ] {
            let error = RpcError { code, message: message.into(), data: Default::default() };
            assert_eq!(error_proves_no_effect(&error), proves, "{code} {message}");
        }
    }

    #[test]
    fn arguments_that_the_sdk_refused_prove_it_on_any_server() {
        for text in [
            "MCP error -32602: Input validation error: Invalid arguments for tool pay",
            "Input validation error: 'timeout' is a required property",
            "Error executing tool pay: 1 validation error for payArguments\namount",
            "Unknown tool: pay",
        ] {
            assert!(result_proves_no_effect(text, &[]), "{text}");
        }
    }

    #[test]
    fn any_other_error_proves_it_only_if_the_server_is_said_to_refuse_with_it() {
        let refusals = ["already refunded".to_owned(), "余额不足".to_owned()];
        for text in ["Error executing tool pay: order 512 is already refunded", "余额不足"] {
            assert!(
                result_proves_no_effect(text, &refusals) && !result_proves_no_effect(text, &[])
            );
        }
        for text in ["'receipt'", "division by zero", "MCP error -32001: Request timed out", ""] {
            assert!(!result_proves_no_effect(text, &refusals), "{text}");
        }
    }
}
