//! Splits a stream of bytes into server-sent events, wherever its chunks happen to end.

use std::mem;

use crate::fault::Fault;
use crate::rejection;

/// Above a reply's own limits, since the last event of Responses repeats the reply and the tools.
pub(crate) const MAX_EVENT_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(crate) struct Events {
    /// The start of a line whose end is yet to come.
    partial: Vec<u8>,
    /// The last line ended with CR, so an LF that follows belongs to it.
    after_cr: bool,
    data: Vec<u8>,
    is_error: bool,
}

impl Events {
    /// Calls `on_data` for each event that `bytes` completes. An `error` event is a fault.
    pub fn feed(
        &mut self,
        mut bytes: &[u8],
        on_data: &mut impl FnMut(&str) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        while let Some(end) = bytes.iter().position(|&byte| byte == b'\n' || byte == b'\r') {
            let after_cr = mem::replace(&mut self.after_cr, bytes[end] == b'\r');
            if !self.partial.is_empty() {
                let mut line = mem::take(&mut self.partial);
                line.extend_from_slice(&bytes[..end]);
                self.line(&line, on_data)?;
            } else if !(after_cr && end == 0 && bytes[end] == b'\n') {
                self.line(&bytes[..end], on_data)?;
            }
            bytes = &bytes[end + 1..];
        }
        self.partial.extend_from_slice(bytes);
        if self.partial.len() + self.data.len() > MAX_EVENT_BYTES {
            return Err(Fault::oversized("4 MiB in one event"));
        }
        Ok(())
    }

    fn line(
        &mut self,
        line: &[u8],
        on_data: &mut impl FnMut(&str) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        if let Some(data) = line.strip_prefix(b"data:") {
            self.data.extend_from_slice(data);
            self.data.push(b'\n');
        } else if let Some(name) = line.strip_prefix(b"event:") {
            self.is_error = name.trim_ascii() == b"error";
        } else if line.is_empty() {
            let data = str::from_utf8(self.data.trim_ascii()).map_err(Fault::unreadable)?;
            if mem::take(&mut self.is_error) {
                return Err(rejection::in_stream(data));
            }
            if !data.is_empty() {
                on_data(data)?;
            }
            self.data.clear();
        }
        Ok(())
    }
}
