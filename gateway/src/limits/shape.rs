//! Requests that are small enough in bytes, and would still cost too much to decode.

use prost::encoding::{DecodeContext, WireType, decode_key, skip_field};
use prost_reflect::{Kind, MessageDescriptor};
use reins_mesh::error;
use tonic::{Code, Status};

use crate::message::malformed;

const MAX_FIELDS: usize = 250_000;
const MAX_JSON_DEPTH: usize = 64;

/// Refuses a request of very many tiny fields, which takes far more memory decoded than encoded.
pub(crate) fn check_field_count(
    descriptor: &MessageDescriptor,
    encoded: &[u8],
) -> Result<(), Status> {
    // A field takes at least two bytes.
    if encoded.len() / 2 <= MAX_FIELDS {
        return Ok(());
    }
    let (mut count, mut unread) = (0, vec![(descriptor.clone(), encoded)]);
    while let Some((descriptor, mut rest)) = unread.pop() {
        while !rest.is_empty() {
            count += 1;
            if count > MAX_FIELDS {
                let message = format!("the request has over {MAX_FIELDS} fields; split it");
                return Err(error::status(Code::ResourceExhausted, "REQUEST_TOO_LARGE", message));
            }
            let (number, wire_type) = decode_key(&mut rest).map_err(malformed)?;
            if wire_type == WireType::StartGroup {
                return Err(error::invalid("request", "it has a group, which proto3 does not"));
            }
            let mut value = rest;
            skip_field(wire_type, number, &mut rest, DecodeContext::default())
                .map_err(malformed)?;
            if let Some(Kind::Message(inner)) =
                descriptor.get_field(number).map(|field| field.kind())
                && wire_type == WireType::LengthDelimited
            {
                let length = prost::decode_length_delimiter(&mut value).map_err(malformed)?;
                unread.push((inner, &value[..length]));
            }
        }
    }
    Ok(())
}

/// Refuses JSON that nests too deeply. Whether it is valid at all is for its reader to say.
pub(crate) fn check_json_depth(field: &str, json: &str) -> Result<(), Status> {
    let (mut depth, mut in_string, mut bytes) = (0_usize, false, json.bytes());
    while let Some(byte) = bytes.next() {
        match (in_string, byte) {
            (true, b'\\') => drop(bytes.next()),
            (_, b'"') => in_string = !in_string,
            (false, b'[' | b'{') => depth += 1,
            (false, b']' | b'}') => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > MAX_JSON_DEPTH {
            let message =
                format!("`{field}` nests more than {MAX_JSON_DEPTH} levels deep; flatten it");
            return Err(error::status(Code::ResourceExhausted, "JSON_TOO_DEEP", message));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use reins_proto::v1::{Case, StageCasesRequest};

    use super::*;

    #[test]
    fn fields_are_counted_at_every_depth() {
        let check = |request: &StageCasesRequest| {
            let descriptor =
                reins_contract::DESCRIPTORS.get_message_by_name("reins.v1.StageCasesRequest");
            check_field_count(&descriptor.unwrap(), &request.encode_to_vec())
        };
        let with_tags = |tags| StageCasesRequest {
            cases: vec![Case { tags, ..Default::default() }],
            ..Default::default()
        };
        assert!(check(&with_tags(vec!["x".repeat(1 << 20)])).is_ok());
        assert!(check(&with_tags(vec![String::new(); MAX_FIELDS])).is_err());
    }

    #[test]
    fn brackets_within_strings_are_not_nesting() {
        let brackets = "[".repeat(MAX_JSON_DEPTH);
        assert!(check_json_depth("x", &brackets).is_ok());
        assert!(check_json_depth("x", &format!(r#"["\"{brackets}"]"#)).is_ok());
        assert!(check_json_depth("x", &format!(r#"["\\",{brackets}"#)).is_err());
    }
}
