//! Turns the bytes of successful responses into a partial, without I/O.

use crate::api::{Dialect, Progress};
use crate::fault::Fault;
use crate::partial::PartialReply;
use crate::sse::{Events, MAX_EVENT_BYTES};
use crate::telemetry;

/// Bounds a stream of events that add nothing to the reply.
const MAX_STREAM_BYTES: usize = 128 << 20;

pub(super) struct Reader {
    pub dialect: Box<dyn Dialect>,
    body: Body,
    identified: bool,
    done: bool,
}

/// What a response turns out to be. Servers do not reliably say.
enum Body {
    /// Only white space has come.
    Blank,
    Stream {
        events: Events,
        received: usize,
    },
    /// An error despite the status, or a whole reply.
    Whole(Vec<u8>),
}

impl Reader {
    pub fn new(dialect: Box<dyn Dialect>) -> Reader {
        Reader { dialect, body: Body::Blank, identified: false, done: false }
    }

    /// Starts on a response. A reply that the server pauses takes several.
    pub fn begin(&mut self, partial: &mut PartialReply) {
        self.body = Body::Blank;
        self.done = false;
        partial.stop = None;
    }

    /// Whether the last event has come.
    pub fn is_done(&self) -> bool {
        self.done
    }

    /// Returns whether the bytes brought the reply any further, which keep-alives do not.
    pub fn feed(&mut self, bytes: &[u8], partial: &mut PartialReply) -> Result<bool, Fault> {
        match &mut self.body {
            Body::Blank => {
                let bytes = bytes.trim_ascii_start();
                let Some(first) = bytes.first() else { return Ok(false) };
                let is_whole = b"{[<".contains(first);
                self.body = if is_whole {
                    Body::Whole(Vec::new())
                } else {
                    Body::Stream { events: Events::default(), received: 0 }
                };
                Ok(self.feed(bytes, partial)? || is_whole)
            }
            Body::Whole(body) => {
                body.extend_from_slice(bytes);
                if body.len() > MAX_EVENT_BYTES {
                    return Err(Fault::oversized("4 MiB in one response"));
                }
                Ok(false)
            }
            Body::Stream { events, received } => {
                *received += bytes.len();
                if *received > MAX_STREAM_BYTES {
                    return Err(Fault::oversized("128 MiB of events"));
                }
                let mut advanced = false;
                let fed = events.feed(bytes, &mut |data| {
                    if !self.done {
                        self.identified = self.identified || telemetry::identify_reply(data);
                        let progress = self.dialect.event(data, partial)?;
                        advanced |= progress != Progress::None;
                        self.done = progress == Progress::Done;
                    }
                    partial.check()
                });
                // Whatever follows the last event is no part of the reply.
                if self.done { partial.check() } else { fed }.map(|()| advanced)
            }
        }
    }

    /// Takes the end of the response.
    pub fn end(&mut self, partial: &mut PartialReply) -> Result<(), Fault> {
        let Body::Whole(body) = &self.body else {
            // The last event may lack its blank line. Half of one means that the stream was cut,
            // which the partial shows by having no stop.
            return match self.feed(b"\n\n", partial) {
                Err(fault) if !fault.is_unreadable() => Err(fault),
                _ => Ok(()),
            };
        };
        let body = str::from_utf8(body).map_err(Fault::unreadable)?.trim();
        if body.starts_with('<') {
            return Err(Fault::lasting("the server sent a web page, not a model's reply")
                .remedy("Check the Model's base_url (most end in /v1)"));
        }
        telemetry::identify_reply(body);
        self.dialect.whole(body, partial)?;
        partial.check()
    }
}
