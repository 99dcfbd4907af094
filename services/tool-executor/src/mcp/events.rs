//! Server-sent events, read as leniently as servers write them.

use std::io;

use futures::{Stream, StreamExt, TryStreamExt, stream};
use reqwest::Response;
use tokio_util::codec::{AnyDelimiterCodec, AnyDelimiterCodecError, FramedRead};
use tokio_util::io::StreamReader;

use super::message::{Failure, MAX_MESSAGE_BYTES};

#[derive(Default, PartialEq)]
pub struct Event {
    pub name: String,
    pub data: Vec<u8>,
    pub id: Option<String>,
    pub retry: Option<u64>,
}

pub fn events(response: Response) -> impl Stream<Item = Result<Event, Failure>> + Send + 'static {
    let bytes = response.bytes_stream().map_err(|error| io::Error::other(error.without_url()));
    let codec = AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), MAX_MESSAGE_BYTES);
    let lines = FramedRead::new(StreamReader::new(bytes), codec).map_err(|error| match error {
        AnyDelimiterCodecError::MaxChunkLengthExceeded => Failure::too_large(),
        AnyDelimiterCodecError::Io(error) => {
            Failure::lost(format!("the MCP server's stream broke: {error}"))
        }
    });
    stream::try_unfold(Box::pin(lines.fuse()), async |mut lines| {
        let mut event = Event::default();
        while let Some(line) = lines.try_next().await? {
            match line.trim_ascii() {
                [] if event != Event::default() => break,
                line => event.add(line),
            }
            if event.data.len() > MAX_MESSAGE_BYTES {
                return Err(Failure::too_large());
            }
        }
        // The last event may lack its blank line.
        Ok((event != Event::default()).then_some((event, lines)))
    })
}

impl Event {
    fn add(&mut self, line: &[u8]) {
        let text = |field: &[u8]| {
            Some(String::from_utf8_lossy(line.strip_prefix(field)?).trim().to_owned())
        };
        // Some servers label plain JSON as a stream.
        if let Some(data) = line.strip_prefix(b"data:").or(line.starts_with(b"{").then_some(line)) {
            self.data.extend_from_slice(data);
            self.data.push(b'\n');
        } else if let Some(name) = text(b"event:") {
            self.name = name;
        } else if let Some(retry) = text(b"retry:") {
            self.retry = retry.parse().ok();
        } else if let Some(id) = text(b"id:") {
            self.id = Some(id);
        }
    }
}
