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
                return Err(too_many_fields());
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
    let mut depth = 0_usize;
    for byte in outside_strings(json.as_bytes()) {
        match byte {
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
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

/// As [`check_field_count`], for a request in JSON.
pub(crate) fn check_value_count(json: &[u8]) -> Result<(), Status> {
    let mut values = outside_strings(json).filter(|byte| b",[{".contains(byte));
    if json.len() > MAX_FIELDS && values.nth(MAX_FIELDS).is_some() {
        return Err(too_many_fields());
    }
    Ok(())
}

fn outside_strings(json: &[u8]) -> impl Iterator<Item = u8> {
    let (mut in_string, mut is_escaped) = (false, false);
    json.iter().copied().filter(move |&byte| {
        let was_escaped = is_escaped;
        is_escaped = in_string && byte == b'\\' && !was_escaped;
        in_string ^= byte == b'"' && !was_escaped;
        !in_string
    })
}

fn too_many_fields() -> Status {
    let message = format!("the request has over {MAX_FIELDS} fields; split it");
    error::status(Code::ResourceExhausted, "REQUEST_TOO_LARGE", message)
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
    fn commas_within_strings_are_not_values() {
        let commas = "0,".repeat(MAX_FIELDS);
        assert!(check_value_count(format!("[\"{commas}\"]").as_bytes()).is_ok());
        assert!(check_value_count(format!("[{commas}0]").as_bytes()).is_err());
    }

    #[test]
    fn brackets_within_strings_are_not_nesting() {
        let brackets = "[".repeat(MAX_JSON_DEPTH);
        assert!(check_json_depth("x", &brackets).is_ok());
        assert!(check_json_depth("x", &format!(r#"["\"{brackets}"]"#)).is_ok());
        assert!(check_json_depth("x", &format!(r#"["\\",{brackets}"#)).is_err());
    }
}
