//! The W3C `traceparent` value.

use std::fmt;

use opentelemetry::trace::{SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId, TraceState};
use opentelemetry_sdk::trace::{IdGenerator, RandomIdGenerator};

/// A position in a trace. It displays as the value of a `traceparent` header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceParent {
    pub(crate) trace: TraceId,
    pub(crate) span: SpanId,
    sampled: bool,
}

impl TraceParent {
    /// The name of the header, in HTTP and in gRPC metadata.
    pub const HEADER: &str = "traceparent";

    /// Reads a header's value. A malformed one is no error: the receiver starts a new trace.
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.trim().split('-');
        let mut hex = |digits: usize| {
            let lower_hex = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
            let part = parts.next().filter(|p| p.len() == digits && p.bytes().all(lower_hex))?;
            u128::from_str_radix(part, 16).ok()
        };
        let (version, trace, span, flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
        // Only later versions may have more parts.
        let well_formed = version != 0xff && (version != 0 || parts.next().is_none());
        (well_formed && trace != 0 && span != 0).then(|| Self {
            trace: trace.into(),
            span: (span as u64).into(),
            sampled: flags & 1 == 1,
        })
    }

    /// The trace's id, as 32 hexadecimal digits.
    pub fn trace_id(&self) -> String {
        self.trace.to_string()
    }

    /// The start of a new trace. It counts as sampled, so that whoever does export may record it.
    pub(crate) fn random() -> Self {
        let ids = RandomIdGenerator::default();
        Self { trace: ids.new_trace_id(), span: ids.new_span_id(), sampled: true }
    }

    pub(crate) fn from_context(context: &opentelemetry::Context) -> Option<Self> {
        let span = context.span();
        let ids = span.span_context();
        ids.is_valid().then(|| Self {
            trace: ids.trace_id(),
            span: ids.span_id(),
            sampled: ids.is_sampled(),
        })
    }

    pub(crate) fn to_context(self) -> opentelemetry::Context {
        let flags = TraceFlags::default().with_sampled(self.sampled);
        let ids = SpanContext::new(self.trace, self.span, flags, true, TraceState::NONE);
        opentelemetry::Context::new().with_remote_span_context(ids)
    }
}

impl fmt::Display for TraceParent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "00-{}-{}-{:02x}", self.trace, self.span, u8::from(self.sampled))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VALUE: &str = "00-00f92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";

    #[test]
    fn a_value_survives_parsing_with_its_leading_zeros() {
        let parsed = TraceParent::parse(VALUE).unwrap();
        assert_eq!(parsed.to_string(), VALUE);
        assert_eq!(parsed.trace_id(), "00f92f3577b34da6a3ce929d0e0e4736");
    }

    #[test]
    fn a_later_version_may_have_more_parts() {
        let later = format!("01{}-more", &VALUE[2..]);
        assert_eq!(TraceParent::parse(&later), TraceParent::parse(VALUE));
    }

    #[test]
    fn malformed_values_are_ignored() {
        let no_trace = format!("00-{}-00f067aa0ba902b7-01", "0".repeat(32));
        let no_span = VALUE.replace("00f067aa0ba902b7", &"0".repeat(16));
        let longer = format!("{VALUE}-more");
        let forbidden = format!("ff{}", &VALUE[2..]);
        let signed = VALUE.replace("-00f9", "-+0f9");
        let upper = VALUE.to_uppercase();
        for text in
            ["", "张三", &VALUE[..54], &no_trace, &no_span, &longer, &forbidden, &signed, &upper]
        {
            assert_eq!(TraceParent::parse(text), None, "{text}");
        }
    }
}
