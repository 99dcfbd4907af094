//! Which of an MCP server's errors prove that a call had no effect.
//!
//! The protocol has no error that says so. Its SDKs report a handler that crashed, or a proxy's
//! time-out, in the same form as a tool's own refusal, and only the wording tells them apart.

use std::sync::LazyLock;

use regex::Regex;
use rmcp::ErrorData;
use rmcp::model::ErrorCode;

/// The codes of a request that was turned away before any handler ran.
const NOT_DISPATCHED: [ErrorCode; 6] = [
    ErrorCode::PARSE_ERROR,
    ErrorCode::INVALID_REQUEST,
    ErrorCode::METHOD_NOT_FOUND,
    ErrorCode::HEADER_MISMATCH,
    ErrorCode::MISSING_REQUIRED_CLIENT_CAPABILITY,
    ErrorCode::UNSUPPORTED_PROTOCOL_VERSION,
];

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

/// The marks of an exception that nobody meant, or of a request further on that got no answer.
static MISHAP: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^error\ (executing|calling)\ tool | mcp\ error\ -320\d\d | -32603 | internal\ (server\ )?error
        | traceback | exception | panic | (?-i:[a-z]Error\b) | cannot\ read\ propert | is\ not\ (a\ function|defined)
        | unexpected\ (token|end|error) | time[d\ -]*out | deadline | abort | connection | socket
        | broken\ pipe | fetch\ failed | network | (?-i:\bE(CONN\w+|PIPE|OF)\b) | gateway | upstream
        | service\ unavailable | (http|status|code)\W{0,3}5\d\d\b | 超时 | 异常 | 内部错误 | 连接",
    )
});

fn pattern(source: &str) -> Regex {
    Regex::new(&format!("(?ix){source}")).expect("a valid pattern")
}

/// Whether a JSON-RPC error proves it.
pub fn error_proves_no_effect(error: &ErrorData) -> bool {
    NOT_DISPATCHED.contains(&error.code)
        || error.code == ErrorCode::INVALID_PARAMS && !BAD_RESULT.is_match(&error.message)
}

/// Whether a result with `isError` proves it. Only a trusted server's own refusals count.
pub fn result_proves_no_effect(text: &str, trusted: bool) -> bool {
    BAD_CALL.is_match(text) || trusted && !BAD_RESULT.is_match(text) && !MISHAP.is_match(text)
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
            let error = ErrorData::new(ErrorCode(code), message, None);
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
            assert!(result_proves_no_effect(text, false), "{text}");
        }
    }

    #[test]
    fn a_tools_own_refusal_counts_only_on_a_trusted_server() {
        for text in ["Order 512 was already refunded", "Error: Access denied", "余额不足"] {
            assert!(result_proves_no_effect(text, true) && !result_proves_no_effect(text, false));
        }
    }

    #[test]
    fn a_crash_or_a_lost_request_proves_nothing_even_on_a_trusted_server() {
        for text in [
            "Error executing tool pay: 'receipt'",
            "MCP error -32001: Request timed out",
            "Cannot read properties of undefined (reading 'id')",
            "KeyError: 'receipt'",
            "Request failed with status code 500",
            "POST /refunds: 502 Bad Gateway",
            "read ECONNRESET",
            "Output validation error: 'id' is a required property",
            "请求超时",
        ] {
            assert!(!result_proves_no_effect(text, true), "{text}");
        }
    }
}
