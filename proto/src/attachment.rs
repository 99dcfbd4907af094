//! Small facts about attachments that several services need.

use crate::v1::{Attachment, MediaKind};

impl Attachment {
    /// How every id begins. It goes on with 32 hexadecimal digits.
    pub const ID_PREFIX: &str = "att_";

    /// What a model must accept to be shown it. A text needs nothing.
    pub fn kind(&self) -> Option<MediaKind> {
        MediaKind::of(&self.media_type)
    }
}

impl MediaKind {
    /// The kind of a media type, if every model API takes that type.
    pub fn of(media_type: &str) -> Option<Self> {
        match media_type {
            "image/png" | "image/jpeg" | "image/webp" | "image/gif" => Some(Self::Image),
            "application/pdf" => Some(Self::Pdf),
            _ => None,
        }
    }
}
