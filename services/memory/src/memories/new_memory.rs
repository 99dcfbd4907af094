//! A memory that has been checked and is yet to be stored.

use reins_mesh::error::invalid;
use reins_proto::time::{self, timestamp};
use reins_proto::v1::{Memory, Turn};
use tonic::Status;
use unicode_normalization::UnicodeNormalization;

use crate::text;

pub const TEXT_BYTES: usize = 8 << 10;
const NAME_BYTES: usize = 128;

/// Seconds of the years 1 to 9999, which is what a `Timestamp` may hold.
const YEARS: std::ops::Range<i64> = -62_135_596_800..253_402_300_800;

pub struct NewMemory {
    pub(super) memory: Memory,
    /// Whether the writer chose the id, and so means that very memory.
    pub(super) named: bool,
    /// The same for memories that say the same thing in the same words.
    pub(super) fingerprint: String,
    pub(super) replaces: String,
}

impl NewMemory {
    /// Checks what a writer gave. Errors name the memory as `field`.
    pub fn new(given: Memory, source: &str, shared: bool, field: &str) -> Result<Self, Status> {
        let wrong = |name: &str, problem: String| Err(invalid(&format!("{field}.{name}"), problem));
        let Memory { id, text, speaker, event_time, expire_time, .. } = given;
        let text = text.trim();
        if text.is_empty() {
            return wrong("text", "must not be empty".into());
        }
        if text.len() > TEXT_BYTES {
            let bytes = text.len();
            return wrong(
                "text",
                format!("has {bytes} bytes; split it into facts of at most 8 KiB"),
            );
        }
        for (name, value) in [("id", &id), ("speaker", &speaker)] {
            if value.len() > NAME_BYTES || text::has_invisible(value) {
                return wrong(
                    name,
                    format!("must be one line of visible text, in at most {NAME_BYTES} bytes"),
                );
            }
        }
        for (name, value) in [("event_time", event_time), ("expire_time", expire_time)] {
            let valid = |it: prost_types::Timestamp| {
                YEARS.contains(&it.seconds) && (0..1_000_000_000).contains(&it.nanos)
            };
            if !value.is_none_or(valid) {
                return wrong(name, "must be in the years 1 to 9999".into());
            }
        }
        let now = time::now();
        if expire_time.is_some_and(|expiry| time::millis(&expiry) <= now) {
            return wrong("expire_time", "has passed already".into());
        }

        // The same words at another time are another event.
        let when = event_time.map(|time| time.seconds.to_string()).unwrap_or_default();
        let fingerprint = text::hash::<12>(&[&plain(&speaker), &plain(text), &when]);
        let named = !id.is_empty();
        let memory = Memory {
            id: if named { id } else { hex::encode(&fingerprint[..8]) },
            text: text.to_owned(),
            speaker,
            event_time: event_time.or(Some(timestamp(now))),
            expire_time,
            source: source.to_owned(),
            shared,
            create_time: Some(timestamp(now)),
            ..Default::default()
        };
        Ok(Self { memory, named, fingerprint: hex::encode(fingerprint), replaces: String::new() })
    }

    /// A fact that a run has learnt. Its id comes from the run and `key`, so a repeat is harmless.
    pub fn learnt(text: String, source: &str, turn: &Turn, key: &str) -> Result<Self, Status> {
        let mut new = Self::new(Memory { text, ..Default::default() }, source, false, "memory")?;
        new.memory.id = hex::encode(text::hash::<8>(&[&turn.run_id, key]));
        new.memory.run_id.clone_from(&turn.run_id);
        new.memory.untrusted = turn.untrusted;
        Ok(new)
    }

    /// Gives an unnamed memory a random id, so that it is stored even if the same words were stored and
    /// corrected before. Imports do not do this, so repeating one undoes no correction.
    pub fn afresh(mut self) -> Self {
        if !self.named {
            self.memory.id = hex::encode(text::hash::<8>(&[&uuid::Uuid::new_v4().to_string()]));
        }
        self
    }

    /// Makes it the correction of another memory, unless `id` is empty.
    pub fn replacing(self, id: String) -> Self {
        Self { replaces: id, ..self }
    }
}

/// A text without differences of case, width, spacing and final punctuation.
fn plain(text: &str) -> String {
    let text = text.nfkc().collect::<String>().to_lowercase();
    let words: Vec<_> = text.trim_end_matches(['.', '!', '。', ' ']).split_whitespace().collect();
    words.join(" ")
}
