//! The body of a request, in each format.

use std::borrow::Cow;

use reins_proto::v1::Attachment;
use serde_json::value::RawValue;

use super::style::{Field, Members, plain};
use super::{encode_pairs, pairs_of};
use crate::random::random_token;

/// A body, with its media type.
pub type Body = (String, Vec<u8>);

pub fn json(text: String) -> Body {
    ("application/json".into(), text.into())
}

pub fn json_of(fields: &[Field]) -> Body {
    let members =
        Members::from_iter(fields.iter().map(|field| (field.name.to_owned(), field.value)));
    json(serde_json::to_string(&members).unwrap_or_default())
}

/// `known` has the names that the members of an exploded object must not take.
pub fn form(fields: &[Field], known: &[String]) -> Result<Body, String> {
    let pairs = encode_pairs(pairs_of(fields, known, crate::template::escape)?);
    Ok(("application/x-www-form-urlencoded".into(), pairs.join("&").into()))
}

pub fn raw(value: &RawValue, file: Option<&Attachment>) -> Option<Body> {
    match file {
        Some(file) => Some((file.media_type.clone(), content(file).to_vec())),
        None => Some(("text/plain; charset=utf-8".into(), plain(value)?.into())),
    }
}

pub fn multipart(
    fields: &[Field],
    known: &[String],
    files: &[(&str, &Attachment)],
) -> Result<Body, String> {
    // No content can hold a boundary that is chosen after it, at random.
    let (boundary, mut body) = (random_token(), Vec::new());
    let mut add = |name: &str, rest_of_head: &str, content: &[u8]| {
        let head = format!(
            "--{boundary}\r\nContent-Disposition: form-data; name=\"{}\"{rest_of_head}\r\n\r\n",
            quoted(name)
        );
        body.extend([head.as_bytes(), content, b"\r\n"].concat());
    };
    for field in fields {
        let is_list_of_objects =
            field.value.get().strip_prefix('[').is_some_and(|it| it.trim_start().starts_with('{'));
        let is_json =
            !field.is_styled() && (field.value.get().starts_with('{') || is_list_of_objects);
        let head = if is_json { "\r\nContent-Type: application/json" } else { "" };
        for (name, text) in pairs_of(&[*field], known, |text| Cow::Borrowed(text))? {
            add(&name, head, text.as_bytes());
        }
    }
    for (name, file) in files {
        let file_name = quoted(if file.name.is_empty() { &file.id } else { &file.name });
        add(
            name,
            &format!("; filename=\"{file_name}\"\r\nContent-Type: {}", file.media_type),
            content(file),
        );
    }
    body.extend(format!("--{boundary}--\r\n").bytes());
    Ok((format!("multipart/form-data; boundary={boundary}"), body))
}

pub fn content(file: &Attachment) -> &[u8] {
    if file.data.is_empty() { file.text.as_bytes() } else { &file.data }
}

/// A name for a part's head, escaped as browsers do. Some servers also read a backslash as an escape.
fn quoted(name: &str) -> String {
    name.replace('"', "%22").replace('\\', "%5C").replace('\r', "%0D").replace('\n', "%0A")
}
