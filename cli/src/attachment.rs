//! Files that go with a message.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use prost::Message;
use reins_proto::v1::{Attachment, CreateAttachmentRequest};

use crate::client::Context;
use crate::error::BadInput;
use crate::follow::client;
use crate::text_file::read_text;

/// Any other file is sent as it is, and the runtime tells its type.
const TEXT_EXTENSIONS: [&str; 9] =
    ["txt", "md", "csv", "tsv", "json", "jsonl", "log", "yaml", "yml"];
/// No attachment may be larger.
const MAX_FILE_BYTES: u64 = 15 << 20;
/// More than this might not fit one request, and is uploaded a file at a time.
const INLINE_BYTES: usize = 14 << 20;

#[derive(clap::Args, Default)]
pub struct Attach {
    /// An image, a PDF or a text file that goes with the message, or the id of an earlier one.
    /// Repeat for more
    #[arg(long = "attach", value_name = "FILE")]
    files: Vec<PathBuf>,
}

impl Attach {
    pub async fn read(&self, cx: &Context) -> Result<Vec<Attachment>> {
        let mut attachments =
            self.files.iter().map(|path| read(path)).collect::<Result<Vec<_>>>()?;
        if attachments.iter().map(Message::encoded_len).sum::<usize>() > INLINE_BYTES {
            let mut client = client(cx.connect().await?);
            for attachment in attachments.iter_mut().filter(|it| it.id.is_empty()) {
                let on_behalf_of = cx.on_behalf_of();
                let request = CreateAttachmentRequest {
                    attachment: Some(std::mem::take(attachment)),
                    on_behalf_of,
                };
                *attachment = client
                    .create_attachment(request)
                    .await?
                    .into_inner()
                    .attachment
                    .unwrap_or_default();
            }
        }
        Ok(attachments)
    }
}

pub fn read(path: &Path) -> Result<Attachment> {
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    if name.starts_with(Attachment::ID_PREFIX) && path == Path::new(&name) && !path.exists() {
        return Ok(Attachment { id: name, ..Attachment::default() });
    }
    let extension = path.extension().unwrap_or_default();
    if TEXT_EXTENSIONS.iter().any(|it| extension.eq_ignore_ascii_case(it)) {
        return Ok(Attachment { name, text: read_text(path, 4)?, ..Attachment::default() });
    }
    let mut data = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut data));
    match read.map_err(|error| BadInput(format!("cannot read {}: {error}", path.display())))? as u64
    {
        ..=MAX_FILE_BYTES => Ok(Attachment { name, data, ..Attachment::default() }),
        _ => {
            let limits = "an image may have 7 MiB, and a PDF 15 MiB";
            Err(BadInput(format!("{} is too large to attach; {limits}", path.display())).into())
        }
    }
}

/// One line about an attachment.
pub fn describe(Attachment { id, name, media_type, size, .. }: &Attachment) -> String {
    format!("{id} {name} ({media_type}, {size} bytes)").replace("  ", " ")
}
