//! What a tool says, within the limit on its size.

use std::borrow::Cow;
use std::time::Duration;

use reins_proto::time;
use reins_proto::v1::execute_tool_response::Outcome;
use reins_proto::v1::{Attachment, Effect, ExecuteToolRequest, ExecuteToolResponse, MediaKind};
use tokio::io::{AsyncRead, AsyncReadExt};

const MAX_OUTPUT_BYTES: usize = 1 << 20;
/// The most that the attachments of one answer take. The runtime has its own limit for each.
pub const MAX_ATTACHED_BYTES: usize = 32 << 20;
/// The end of a program's diagnostics is where it says what went wrong.
const DIAGNOSTIC_BYTES: usize = 4096;

/// The tool's own answer, or what became of the call without one.
pub type Answer = Result<Output, Outcome>;

pub struct Output {
    pub text: String,
    pub verdict: Verdict,
    pub truncated: bool,
    pub attachments: Vec<Attachment>,
    /// Lines that follow the text.
    pub notes: String,
    pub has_more: bool,
}

/// What an answer says of its call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Done,
    /// It failed, and certainly changed nothing.
    Failed,
    /// It failed, perhaps after it had taken effect.
    InDoubt,
}

impl Verdict {
    /// The verdict on a call that failed. A write is in doubt unless the failure proves that it
    /// had no effect, because a model that reads "failed" sends it again.
    pub fn of_failure(call: &ExecuteToolRequest, proves_no_effect: bool) -> Self {
        if proves_no_effect || call.effect() == Effect::Read { Self::Failed } else { Self::InDoubt }
    }
}

impl Output {
    /// An answer that is short enough to be passed on whole.
    pub fn whole(verdict: Verdict, text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            verdict,
            truncated: false,
            attachments: Vec::new(),
            notes: String::new(),
            has_more: false,
        }
    }

    /// An answer that is nothing but an image or a PDF.
    pub fn attached(data: Vec<u8>) -> Self {
        if data.len() > MAX_ATTACHED_BYTES {
            return Self::whole(Verdict::Done, "[a file of over 32 MiB, not shown]");
        }
        let attachments = vec![Attachment { data, ..Attachment::default() }];
        Self { attachments, ..Self::whole(Verdict::Done, "") }
    }

    /// Takes the failure of a server that asks for a `pause`. The runtime soon repeats a read or an
    /// idempotent write that is in doubt, so such an answer is held back until the pause is over.
    pub async fn after_pause(mut self, call: &ExecuteToolRequest, pause: Duration) -> Self {
        let left = call.deadline.as_ref().map_or(0, time::millis) - time::now();
        let fits = (pause.as_millis() as i64) < left;
        match (call.effect(), self.verdict) {
            (Effect::Read, _) | (Effect::IdempotentWrite, Verdict::InDoubt) if fits => {
                tokio::time::sleep(pause).await;
                self.verdict = Verdict::InDoubt;
            }
            (Effect::Read, _) => self.verdict = Verdict::Failed,
            _ => {}
        }
        self.text +=
            &format!("\n(The server asks for a pause of {:.0} s.)", pause.as_secs_f64().ceil());
        self
    }
}

impl From<Output> for ExecuteToolResponse {
    fn from(Output { text, verdict, truncated, attachments, notes, has_more }: Output) -> Self {
        let outcome = match verdict {
            Verdict::Done => Outcome::Output(text),
            Verdict::Failed => Outcome::Error(text),
            Verdict::InDoubt => Outcome::Unknown(text),
        };
        Self { outcome: Some(outcome), truncated, attachments, notes, has_more }
    }
}

/// Whether content that begins with these bytes can be passed on as an attachment.
pub fn is_attachable(call: &ExecuteToolRequest, start: &[u8]) -> bool {
    // A text can begin like a GIF or a PDF, but hardly like one of a known version.
    let is_text = |sign: &[u8], versions: [&[u8]; 2]| {
        start.strip_prefix(sign).is_some_and(|rest| !versions.iter().any(|it| rest.starts_with(it)))
    };
    call.takes_attachments
        && infer::get(start).and_then(|kind| MediaKind::of(kind.mime_type())).is_some()
        && !is_text(b"GIF", [b"87a", b"89a"])
        && !is_text(b"%PDF", [b"-1.", b"-2."])
}

/// Content of this media type as text. Anything else is named and left out.
pub fn text<'a>(media_type: &str, bytes: &'a [u8]) -> Cow<'a, str> {
    match reins_text::decode(bytes, reins_text::declared_encoding(media_type, bytes)) {
        decoded if !decoded.is_binary() => decoded.text,
        _ if media_type.is_empty() => "[binary content, of no stated type, not shown]".into(),
        _ => format!("[binary content, {media_type:.80}, not shown]").into(),
    }
}

/// How much of a call's output is kept.
pub fn limit(call: &ExecuteToolRequest) -> usize {
    let asked = usize::try_from(call.max_output_bytes).ok().filter(|bytes| *bytes > 0);
    asked.map_or(MAX_OUTPUT_BYTES, |bytes| bytes.min(MAX_OUTPUT_BYTES))
}

/// Reads a program's standard error to its end, and keeps the last of it.
pub async fn diagnostics(mut stream: impl AsyncRead + Unpin) -> String {
    let mut kept = Vec::new();
    while stream.read_buf(&mut kept).await.is_ok_and(|read| read > 0) {
        kept.drain(..kept.len().saturating_sub(DIAGNOSTIC_BYTES));
    }
    let mut text = String::from_utf8_lossy(&kept).trim().to_owned();
    let refusals = ["Permission denied", "EACCES", "Operation not permitted", "EPERM"];
    if refusals.iter().any(|refusal| text.contains(refusal)) {
        text += "\n(It runs in a sandbox, and reaches only what `sandbox.read`, `sandbox.write` \
                 and `sandbox.network` grant. It can change modes only in its working folder.)";
    }
    text
}

#[test]
fn binary_content_is_named_and_text_with_a_stray_byte_is_kept() {
    assert_eq!(text("image/png", b"\x89PNG\0\0"), "[binary content, image/png, not shown]");
    assert_eq!(text("", b"caf\xe9"), "caf\u{fffd}");
}
