//! Which of a prompt's attachments a model is shown.
//!
//! A provider's limits cover the whole history, so a conversation that passed one would fail for
//! good. The oldest attachments give way instead, and are only named.

use std::collections::HashMap;

use reins_proto::v1::{self, Attachment, MediaKind, ModelApi};

use crate::Message;
use crate::model::Problems;

/// The content of attachments, by their ids.
pub type Contents = HashMap<String, Vec<u8>>;

const MAX_MIB: i32 = 48;
/// Attachments give way this many at a time, since each change costs the provider's prompt cache.
const LEFT_OUT_TOGETHER: usize = 4;

/// What a model takes.
#[derive(Debug)]
pub struct Media {
    accepts: Vec<MediaKind>,
    max_count: usize,
    max_bytes: i64,
}

impl Media {
    pub(crate) fn new(spec: &v1::Model, problems: &mut Problems) -> Self {
        // Anthropic takes 32 MB after base64, and past 20 images only small ones.
        let (count, mib) =
            if spec.api() == ModelApi::Anthropic { (20, 20) } else { (100, MAX_MIB) };
        let count = spec.max_attachments.unwrap_or(count);
        let mib = spec.max_attachment_mib.unwrap_or(mib);
        problems.require((1..=1500).contains(&count), "max_attachments", "must be from 1 to 1500");
        problems.require(
            (1..=MAX_MIB).contains(&mib),
            "max_attachment_mib",
            "must be from 1 to 48",
        );
        let accepts = spec.accepts().collect();
        Self { accepts, max_count: count as usize, max_bytes: i64::from(mib) << 20 }
    }

    pub fn accepts_any(&self) -> bool {
        !self.accepts.is_empty()
    }

    pub(crate) fn accepts(&self, attachment: &Attachment) -> bool {
        attachment.kind().is_none_or(|kind| self.accepts.contains(&kind))
    }

    /// Says why the model cannot be shown all the attachments of one message, if it cannot.
    pub fn check(&self, attachments: &[Attachment]) -> Result<(), String> {
        if let Some(refused) = attachments.iter().find(|it| !self.accepts(it)) {
            let kind = if refused.kind() == Some(MediaKind::Pdf) { "pdf" } else { "image" };
            return Err(format!(
                "does not accept {}; if it can read that, add `{kind}` to its `accepts`",
                refused.media_type
            ));
        }
        let media = Vec::from_iter(attachments.iter().filter(|it| it.kind().is_some()));
        if self.fitting(&media) < media.len() {
            return Err(format!(
                "takes {} images and PDFs of {} MiB in all; send fewer, or smaller ones",
                self.max_count,
                self.max_bytes >> 20
            ));
        }
        Ok(())
    }

    /// The attachments of `messages` whose content the model is shown.
    pub fn shown<'a>(&self, messages: &'a [Message]) -> Vec<&'a Attachment> {
        let of = |message: &'a Message| message.content.attachments().iter();
        let all = messages.iter().flat_map(of).filter(|it| self.accepts(it));
        let (media, texts): (Vec<_>, Vec<_>) = all.partition(|it| it.kind().is_some());
        let excess = media.len() - self.fitting(&media);
        let counts = messages.iter().map(|it| of(it).filter(|it| it.kind().is_some()).count());
        let newest = counts.rev().find(|count| *count > 0).unwrap_or(0);
        let older = media.len().saturating_sub(newest);
        let left_out = excess.next_multiple_of(LEFT_OUT_TOGETHER).min(older).max(excess);
        media.into_iter().skip(left_out).chain(texts).collect()
    }

    /// How many of the last of `media` are within the limits.
    fn fitting(&self, media: &[&Attachment]) -> usize {
        let mut bytes = 0;
        let fits = |attachment: &&&Attachment| {
            bytes += attachment.size;
            bytes <= self.max_bytes
        };
        media.iter().rev().take(self.max_count).take_while(fits).count()
    }
}

#[test]
fn the_oldest_attachments_give_way_a_few_at_a_time() {
    let accepts = vec![MediaKind::Image];
    let media = Media { accepts, max_count: 6, max_bytes: 100 };
    let shown = |sizes: &[i64]| {
        let message = |(position, size): (usize, &i64)| {
            let (id, media_type) = (position.to_string(), "image/png".into());
            let image = Attachment { id, media_type, size: *size, ..Attachment::default() };
            Message { content: crate::Content::new("", &[image]), ..Message::default() }
        };
        let messages = Vec::from_iter(sizes.iter().enumerate().map(message));
        String::from_iter(media.shown(&messages).iter().map(|it| &*it.id))
    };
    assert_eq!(shown(&[1; 6]), "012345");
    assert_eq!(shown(&[1; 7]), "456");
    assert_eq!(shown(&[1; 10]), "456789");
    assert_eq!(shown(&[60, 60]), "1");
}
