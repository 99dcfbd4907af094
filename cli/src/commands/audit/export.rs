//! The format of an export: a checkpoint and then the entries, in the proto3 JSON mapping. Each
//! has a line, or with `--json` they are the items of one array.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use anyhow::Result;
use prost_reflect::DynamicMessage;
use reins_proto::v1::{AuditCheckpoint, AuditEntry};
use serde_json::{Deserializer, Value};

use super::LiveLog;
use crate::error::BadInput;
use crate::output;

pub(super) async fn print(mut log: LiveLog, as_array: bool) -> Result<()> {
    let (open, separator, close) =
        if as_array { ("[\n", ",\n", "\n]\n") } else { ("", "\n", "\n") };
    output::raw(format!("{open}{}", output::to_json(&log.end)?).as_bytes());
    log.read(|entry| {
        output::raw(format!("{separator}{}", output::to_json(&entry)?).as_bytes());
        Ok(())
    })
    .await?;
    output::raw(close.as_bytes());
    Ok(())
}

type Values = Box<dyn Iterator<Item = serde_json::Result<Value>>>;

/// An export that is being read. A checkpoint alone counts as one without entries.
pub(super) struct Export {
    pub end: AuditCheckpoint,
    entries: Values,
}

impl Export {
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display();
        let mut entries =
            values(path).map_err(|error| BadInput(format!("cannot read {name}: {error}")))?;
        let end = entries.next().and_then(|first| parse::<AuditCheckpoint>(first.ok()?));
        let end = end.filter(|end| !end.public_key.is_empty()).ok_or_else(|| {
            BadInput(format!(
                "{name} does not begin with a checkpoint; give what `reins audit export` or \
                 `reins audit checkpoint` printed"
            ))
        })?;
        Ok(Self { end, entries })
    }

    /// Passes on each entry, or `None` for what is not one.
    pub fn read(self, mut each: impl FnMut(Option<AuditEntry>)) -> Result<()> {
        for value in self.entries {
            match value {
                Ok(value) => each(parse(value)),
                Err(error) if error.is_io() => return Err(error.into()),
                Err(_) => {
                    each(None);
                    break;
                }
            }
        }
        Ok(())
    }
}

fn values(path: &Path) -> io::Result<Values> {
    let file: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut reader: Box<dyn BufRead> = Box::new(BufReader::new(file));
    // Some shells add a byte-order mark to what they redirect, and even make it UTF-16.
    if let Some((encoding, mark)) = encoding_rs::Encoding::for_bom(reader.fill_buf()?) {
        reader.consume(mark);
        if encoding != encoding_rs::UTF_8 {
            let mut bytes = Vec::new();
            reader.read_to_end(&mut bytes)?;
            reader =
                Box::new(Cursor::new(encoding.decode_without_bom_handling(&bytes).0.into_owned()));
        }
    }
    if reader.fill_buf()?.trim_ascii_start().starts_with(b"[") {
        let items: Vec<Value> = serde_json::from_reader(reader)?;
        return Ok(Box::new(items.into_iter().map(Ok)));
    }
    Ok(Box::new(Deserializer::from_reader(reader).into_iter()))
}

fn parse<M: prost::Name + Default>(value: Value) -> Option<M> {
    let descriptor = output::descriptors().get_message_by_name(&M::full_name())?;
    DynamicMessage::deserialize(descriptor, value).ok()?.transcode_to().ok()
}
