//! Reviews errors, which can quote a request, a model or a tool.

use std::collections::HashMap;

use reins_filter::{Filter, Review};
use reins_proto::v1::FilterHit;
use tonic::Status;
use tonic_types::{ErrorDetails, StatusExt};

/// A status travels in headers, of which clients accept 8 KiB. Encoded, a byte of the message can
/// take more than four there, and a byte of a violation more than one.
const MAX_MESSAGE_BYTES: usize = 900;
const MAX_VIOLATION_BYTES: usize = 2500;

/// An error as a client may see it, and the rules that matched. It is built anew from the parts
/// that are known here, so a backend's metadata and any other details stay behind.
pub(crate) fn error(filter: &Filter, status: &Status) -> (Status, Vec<FilterHit>) {
    let mut all_hits = Vec::new();
    let mut review = |text: &str| {
        let Review { text, hits, .. } = filter.scan(text);
        all_hits.extend(hits);
        let end = text.floor_char_boundary(MAX_MESSAGE_BYTES);
        format!("{}{}", &text[..end], if end < text.len() { "…" } else { "" })
    };
    let (given, mut details) = (status.get_error_details(), ErrorDetails::new());
    if let Some(info) = given.error_info() {
        let metadata = info.metadata.iter().map(|(key, value)| (key.clone(), review(value)));
        details.set_error_info(&info.reason, &info.domain, metadata.collect::<HashMap<_, _>>());
    }
    if let Some(retry) = given.retry_info() {
        details.set_retry_info(retry.retry_delay);
    }
    let mut size = 0;
    for violation in given.bad_request().iter().flat_map(|bad| &bad.field_violations) {
        let (field, description) = (review(&violation.field), review(&violation.description));
        size += field.len() + description.len();
        if size <= MAX_VIOLATION_BYTES {
            details.add_bad_request_violation(field, description);
        }
    }
    let message = review(status.message());
    (Status::with_error_details(status.code(), message, details), all_hits)
}

#[cfg(test)]
mod tests {
    use reins_filter::Rules;
    use reins_mesh::error::{invalid, invalid_fields, reason};
    use reins_proto::v1::FilterStage;
    use tonic_types::FieldViolation;

    use super::*;

    fn reviewed(status: &Status) -> Status {
        error(Rules::defaults().select(FilterStage::Output, None), status).0
    }

    #[test]
    fn a_secret_leaves_the_message_and_the_details_and_the_reason_stays() {
        let status = reviewed(&invalid("url", "AKIAIOSFODNN7EXAMPLE is no URL"));
        assert_eq!(status.message(), "url: [REDACTED:credentials] is no URL");
        assert!(!String::from_utf8_lossy(status.details()).contains("AKIA"));
        assert_eq!(reason(&status).unwrap(), "INVALID_FIELD");
    }

    #[test]
    fn a_long_error_fits_the_headers_that_clients_accept() {
        let violations = vec![FieldViolation::new("名", "很长".repeat(100)); 10];
        let status = reviewed(&invalid_fields(violations));
        assert!(status.get_details_bad_request().is_some());
        let response = status.into_http::<()>();
        assert!(response.headers().values().map(|value| value.len()).sum::<usize>() < 8000);
    }
}
