//! The content of a message: text, images and files, in the forms of both APIs.

use base64::prelude::{BASE64_STANDARD, Engine};
use reins_mesh::error::invalid;
use reins_proto::v1::Attachment;
use tonic::Status;

use super::params::Params;

#[derive(Clone, Default)]
pub(super) struct Content {
    pub text: String,
    pub attachments: Vec<Attachment>,
}

impl Content {
    /// Takes a parameter that is a string or a list of parts.
    pub fn take(params: &mut Params, name: &str) -> Result<Self, Status> {
        if let Some(text) = params.text(name) {
            return Ok(Self { text, attachments: Vec::new() });
        }
        let mut content = Self::default();
        for mut part in params.objects(name)? {
            match part.require::<String>("type")?.as_str() {
                "text" | "input_text" | "output_text" => {
                    content.add_text(&part.require::<String>("text")?)
                }
                "refusal" => content.add_text(&part.require::<String>("refusal")?),
                "input_image" => content.attachments.push(attachment(part, "image_url")?),
                "input_file" => content.attachments.push(attachment(part, "file_data")?),
                "image_url" => {
                    content.attachments.push(attachment(nested(part, "image_url")?, "url")?)
                }
                "file" => content.attachments.push(attachment(nested(part, "file")?, "file_data")?),
                _ => {
                    return Err(part.unsupported("type", "Reins takes only text, images and files"));
                }
            }
        }
        Ok(content)
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty() && self.attachments.is_empty()
    }

    pub fn add_text(&mut self, text: &str) {
        append(&mut self.text, text);
    }
}

/// Adds a paragraph.
pub(super) fn append(whole: &mut String, text: &str) {
    if !whole.is_empty() && !text.is_empty() {
        whole.push_str("\n\n");
    }
    whole.push_str(text);
}

fn nested(mut part: Params, name: &str) -> Result<Params, Status> {
    part.object(name)?.ok_or_else(|| part.missing(name))
}

/// `field` holds the content, as a `data:` URL or as bare base64.
fn attachment(mut part: Params, field: &str) -> Result<Attachment, Status> {
    const NO_URL: &str = "Reins fetches no URL; send the content as a `data:` URL";
    let name = part.take("filename")?.unwrap_or_default();
    if let Some(id) = part.take("file_id")? {
        return Ok(Attachment { id, name, ..Attachment::default() });
    }
    if part.value("file_url").is_some() {
        return Err(part.unsupported("file_url", NO_URL));
    }
    let given: String = part.require(field)?;
    let (media_type, encoded) = match given.strip_prefix("data:") {
        Some(url) => url
            .split_once(";base64,")
            .ok_or_else(|| invalid(&part.path(field), "must be in base64"))?,
        None if given.contains(':') => return Err(part.unsupported(field, NO_URL)),
        None => ("", &*given),
    };
    let encoded = Vec::from_iter(encoded.bytes().filter(|byte| !byte.is_ascii_whitespace()));
    let data = BASE64_STANDARD
        .decode(encoded)
        .map_err(|error| invalid(&part.path(field), format!("is not base64: {error}")))?;
    // A text goes as one, so that it is filtered. The runtime says what is wrong with anything else.
    if field == "file_data" && !data.starts_with(b"%PDF") {
        let decoded = reins_text::decode(&data, reins_text::declared_encoding(media_type, &data));
        if !decoded.is_malformed && !decoded.text.contains('\0') {
            return Ok(Attachment {
                name,
                text: decoded.text.into_owned(),
                ..Attachment::default()
            });
        }
    }
    Ok(Attachment { name, data, ..Attachment::default() })
}
