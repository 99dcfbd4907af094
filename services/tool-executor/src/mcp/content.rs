//! A tool's result as the text and the attachments that a model reads. Each part is read by itself.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use reins_proto::v1::Attachment;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::message::compact;
use crate::output;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CallResult {
    content: Option<Box<RawValue>>,
    #[serde(alias = "structured_content")]
    structured_content: Option<Box<RawValue>>,
    #[serde(alias = "is_error")]
    is_error: Value,
    pub result_type: Option<String>,
    pub request_state: Option<Value>,
    pub input_requests: Value,
}

/// The keys of a result that are the protocol's own.
#[rustfmt::skip]
const KNOWN_KEYS: [&str; 9] = [
    "content", "structuredContent", "structured_content", "isError", "is_error", "resultType", "_meta", "ttlMs", "cacheScope",
];

impl CallResult {
    pub fn read(raw: &RawValue) -> Self {
        let object = Some(raw.get()).filter(|json| json.starts_with('{'));
        object.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    pub fn is_error(&self) -> bool {
        self.is_error == true || self.is_error == "true"
    }

    /// `whole` is the result that this was read from. The text marks the place of each attachment.
    pub fn content(
        &self,
        whole: &RawValue,
        is_attachable: impl Fn(&[u8]) -> bool,
    ) -> (String, Vec<Attachment>) {
        let blocks = match &self.content {
            Some(content) => {
                serde_json::from_str(content.get()).unwrap_or_else(|_| vec![&**content])
            }
            None => Vec::new(),
        };
        let (mut parts, mut attachments) = (Vec::new(), Vec::new());
        for block in &blocks {
            match attachment(block).filter(|it| is_attachable(&it.data)) {
                Some(attachment) => {
                    attachments.push(attachment);
                    parts.push(format!("[attachment {} of this result]", attachments.len()));
                }
                None => parts.push(text(block)),
            }
        }
        let structured =
            self.structured_content.as_deref().filter(|it| !repeats(it, &blocks, &parts));
        parts.extend(structured.map(|it| compact(it.get()).into_owned()));
        // A careless server puts its answer, or some of it, under keys of its own.
        match serde_json::from_str::<BTreeMap<String, &RawValue>>(whole.get()) {
            Ok(mut others) => {
                others.retain(|key, value| !KNOWN_KEYS.contains(&&**key) && value.get() != "null");
                let json = serde_json::to_string(&others).unwrap_or_default();
                parts.extend((!others.is_empty()).then(|| compact(&json).into_owned()));
            }
            Err(_) => parts.push(text(whole)),
        }
        (parts.join("\n"), attachments)
    }
}

/// Whether structured content only repeats the blocks, as it is meant to. The official SDKs wrap
/// what is not an object under one key, and give each item of a list a block.
fn repeats(structured: &RawValue, blocks: &[&RawValue], texts: &[String]) -> bool {
    let parse = |json: &str| serde_json::from_str::<Value>(json).ok();
    let Some(structured) = parse(structured.get()) else { return false };
    let is_in = |value: &Value, text: &String| value == text || parse(text).as_ref() == Some(value);
    let is_told = |value: &Value| {
        texts.iter().any(|text| is_in(value, text))
            || value.as_array().is_some_and(|items| {
                let pairs = items.iter().zip(blocks.iter().zip(texts));
                let are_same = |(item, (block, text)): (&Value, (&&RawValue, _))| {
                    is_in(item, text) || parse(block.get()).as_ref() == Some(item)
                };
                !items.is_empty() && items.len() == texts.len() && pairs.into_iter().all(are_same)
            })
    };
    let wrapped = structured
        .as_object()
        .filter(|it| it.len() == 1)
        .and_then(|it| it.get("result").or(it.get("content")));
    is_told(&structured) || wrapped.is_some_and(is_told)
}

/// The bytes of an image or of a binary resource.
fn attachment(raw: &RawValue) -> Option<Attachment> {
    #[derive(Deserialize)]
    struct Block {
        data: Option<String>,
        resource: Option<Resource>,
    }
    #[derive(Deserialize)]
    struct Resource {
        #[serde(default)]
        uri: String,
        blob: String,
    }
    let (encoded, uri) = match serde_json::from_str(raw.get()).ok()? {
        Block { resource: Some(Resource { uri, blob }), .. } => (blob, uri),
        Block { data, .. } => (data?, String::new()),
    };
    let data = BASE64_STANDARD.decode(encoded.replace(['\r', '\n'], "")).ok()?;
    let name = uri.rsplit('/').next().unwrap_or_default().to_owned();
    Some(Attachment { name, data, ..Attachment::default() })
}

/// A block as text. What is no text is named and left out.
fn text(raw: &RawValue) -> String {
    let block: Value = serde_json::from_str(raw.get()).unwrap_or_default();
    let field = |of: &Value, name: &str| of[name].as_str().unwrap_or_default().to_owned();
    let (resource, media_type) = (&block["resource"], field(&block, "mimeType"));
    let is_text = block["type"] == "text" || block.as_object().is_some_and(|it| it.len() == 1);
    let own_text = if is_text { block["text"].as_str() } else { None };
    if let Some(text) = block.as_str().or(own_text).or(resource["text"].as_str()) {
        return text.to_owned();
    }
    match block["type"].as_str().unwrap_or_default() {
        "image" => format!("[an image, {media_type}, not shown]"),
        "audio" => format!("[audio, {media_type}, not shown]"),
        "resource_link" => {
            let details = ["name", "description"].map(|name| field(&block, name));
            let details = details.iter().filter(|it| !it.is_empty()).map(|it| format!("; {it}"));
            format!("[a link to {}{}]", field(&block, "uri"), String::from_iter(details))
        }
        "resource"
            if let Ok(bytes) =
                BASE64_STANDARD.decode(field(resource, "blob").replace(['\r', '\n'], "")) =>
        {
            match field(resource, "mimeType") {
                kind if kind.ends_with("/pdf") => format!("[binary content, {kind}, not shown]"),
                kind => output::text(&kind, &bytes).into_owned(),
            }
        }
        kind if block["data"].is_string() && !media_type.is_empty() => {
            format!("[{kind}, {media_type}, not shown]")
        }
        _ => compact(raw.get()).into_owned(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(result: Value) -> String {
        let raw = serde_json::value::to_raw_value(&result).unwrap();
        CallResult::read(&raw).content(&raw, |_| false).0
    }

    fn texts(texts: &[&str]) -> Value {
        texts.iter().map(|text| json!({"type": "text", "text": text})).collect()
    }

    #[test]
    fn structured_content_arrives_once() {
        let image = json!([{"type": "image", "mimeType": "image/png", "data": "AAAA"}]);
        for (content, structured, expected) in [
            (texts(&["{ \"a\": 1 }"]), json!({"a": 1}), "{ \"a\": 1 }"),
            (texts(&["One found"]), json!({"id": "张"}), "One found\n{\"id\":\"张\"}"),
            (texts(&["42"]), json!({"result": 42}), "42"),
            (texts(&["a", "b"]), json!({"result": ["a", "b"]}), "a\nb"),
            (texts(&[]), json!({"result": []}), "{\"result\":[]}"),
            (image.clone(), json!({"content": image}), "[an image, image/png, not shown]"),
        ] {
            assert_eq!(
                read(json!({"content": content, "structuredContent": structured})),
                expected
            );
        }
    }

    #[test]
    fn no_part_hides_another() {
        let blob = |kind: &str, bytes: &[u8]| json!({"type": "resource", "resource": {"mimeType": kind, "blob": BASE64_STANDARD.encode(bytes)}});
        let content = json!([
            {"type": "table", "rows": [1]},
            blob("text/csv; charset=gbk", b"\xd5\xc5"),
            blob("application/zip", b"PK\0\xff"),
            {"type": "resource_link", "uri": "file:///a", "name": "A"},
            "bare",
        ]);
        assert_eq!(
            read(json!({"content": content})),
            "{\"type\":\"table\",\"rows\":[1]}\n张\n[binary content, application/zip, not shown]\n[a link to file:///a; A]\nbare"
        );
        assert_eq!(read(json!({"content": "Sunny"})), "Sunny");
        assert_eq!(read(json!({"content": "Body", "title": "T"})), "Body\n{\"title\":\"T\"}");
        assert_eq!(read(json!({"content": [{"id": 7, "text": "a"}]})), r#"{"id":7,"text":"a"}"#);
        assert_eq!(read(json!([{}, {}, 3])), "[{},{},3]");
    }
}
