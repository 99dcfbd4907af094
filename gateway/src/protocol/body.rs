//! The bodies of requests. Each is read only as far as its sender has room for it.

use std::io::Read;
use std::time::Duration;

use axum::body::Body;
use bytes::{Buf, BufMut, Bytes, BytesMut};
use flate2::read::MultiGzDecoder;
use http::HeaderMap;
use http::header::CONTENT_ENCODING;
use http_body::Body as _;
use http_body_util::BodyExt;
use tonic::Status;

use super::header;
use crate::limits::Admission;
use crate::pipeline::Payload;

/// How long a client may take to send its request.
const READ_TIMEOUT: Duration = Duration::from_secs(60);
/// A flag and a length precede each message of gRPC, gRPC-Web and Connect's streams.
const PREFIX: usize = 5;

pub(super) async fn within_read_timeout<T>(read: impl Future<Output = T>) -> Result<T, Status> {
    let late = |_| Status::deadline_exceeded("the request did not arrive within a minute");
    tokio::time::timeout(READ_TIMEOUT, read).await.map_err(late)
}

/// Appends a message with its prefix.
pub(super) fn put_frame(frames: &mut Vec<u8>, flags: u8, message: &[u8]) {
    frames.put_u8(flags);
    frames.put_u32(message.len() as u32);
    frames.put_slice(message);
}

/// A body that is all one message.
pub(super) struct Whole {
    body: Body,
    encoding: Option<String>,
}

impl Whole {
    pub fn new(body: Body, headers: &HeaderMap) -> Self {
        Self { body, encoding: header::text(headers, CONTENT_ENCODING).map(str::to_owned) }
    }
}

impl Payload for Whole {
    async fn read(mut self, admission: &mut Admission) -> Result<Bytes, Status> {
        let read = async {
            let mut buffer = BytesMut::new();
            let mut reserved = length(self.body.size_hint().lower());
            admission.reserve(reserved)?;
            while let Some(data) = next_data(&mut self.body).await? {
                // A body that does not state its length is given room as it grows.
                let needed = length(buffer.len() + data.len());
                if needed > reserved {
                    reserved =
                        needed.saturating_mul(2).min(admission.max_request_bytes()).max(needed);
                    admission.reserve(reserved)?;
                }
                buffer.extend_from_slice(&data);
            }
            match self.encoding.as_deref() {
                None | Some("identity") => Ok(buffer.freeze()),
                Some("gzip") => decompress(&buffer, admission),
                Some(_) => Err(only_gzip()),
            }
        };
        within_read_timeout(read).await?
    }
}

/// A body with one message. Its length comes first, so one that is too large is refused unread.
pub(super) struct Framed {
    body: Body,
    is_gzip: bool,
}

impl Framed {
    /// `encoding` is the header that names the compression of messages.
    pub fn new(body: Body, headers: &HeaderMap, encoding: &str) -> Self {
        Self { body, is_gzip: headers.get(encoding).is_some_and(|name| name == "gzip") }
    }
}

impl Payload for Framed {
    async fn read(self, admission: &mut Admission) -> Result<Bytes, Status> {
        let Self { mut body, is_gzip } = self;
        let read = async {
            let mut buffer = BytesMut::new();
            fill(&mut buffer, &mut body, PREFIX).await?;
            let is_compressed = match buffer.get_u8() {
                0 => false,
                1 if is_gzip => true,
                1 => return Err(only_gzip()),
                _ => {
                    let problem = "a message must follow a zero byte and its length in 4 bytes";
                    return Err(Status::invalid_argument(problem));
                }
            };
            let length = buffer.get_u32();
            admission.reserve(length)?;
            fill(&mut buffer, &mut body, length as usize).await?;
            // Leaving the end of the body unread would reset the stream.
            if buffer.len() > length as usize || next_data(&mut body).await?.is_some() {
                return Err(Status::invalid_argument("send exactly one request message"));
            }
            if is_compressed { decompress(&buffer, admission) } else { Ok(buffer.freeze()) }
        };
        within_read_timeout(read).await?
    }
}

/// Stops at the limit on a request's size, which applies to the message as it is unpacked.
fn decompress(packed: &[u8], admission: &mut Admission) -> Result<Bytes, Status> {
    let mut message = Vec::new();
    let mut unpacked =
        MultiGzDecoder::new(packed).take(u64::from(admission.max_request_bytes()) + 1);
    unpacked.read_to_end(&mut message).map_err(|error| {
        Status::invalid_argument(format!("the request is not valid gzip: {error}"))
    })?;
    admission.reserve(length(message.len()))?;
    Ok(message.into())
}

fn only_gzip() -> Status {
    Status::unimplemented("requests may be compressed only with gzip")
}

fn length(bytes: impl TryInto<u32>) -> u32 {
    bytes.try_into().unwrap_or(u32::MAX)
}

/// The next bytes of a body, or `None` at its end.
async fn next_data(body: &mut Body) -> Result<Option<Bytes>, Status> {
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| Status::from_error(error.into_inner()))?;
        if let Some(data) = frame.into_data().ok().filter(|data| !data.is_empty()) {
            return Ok(Some(data));
        }
    }
    Ok(None)
}

async fn fill(buffer: &mut BytesMut, body: &mut Body, length: usize) -> Result<(), Status> {
    while buffer.len() < length {
        let cut_short = || Status::invalid_argument("the request ended before its message did");
        buffer.extend_from_slice(&next_data(body).await?.ok_or_else(cut_short)?);
    }
    Ok(())
}
