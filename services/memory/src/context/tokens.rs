//! Counts tokens.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use moka::sync::Cache;
use reins_proto::v1::{Message, ToolOffer};

use crate::text::{clip, estimate_tokens};

/// What a chat format adds to a message, a call or a tool.
const FRAMING: usize = 6;

/// The tokenizer is quadratic in the length of a word, so it is given a piece at a time.
const PIECE: usize = 2048;

const REMEMBERED: u64 = 100_000;

/// Counts by the hash of their text, so that a message is tokenized once and not at each step.
static COUNTS: LazyLock<(RandomState, Cache<u64, usize>)> =
    LazyLock::new(|| (RandomState::new(), Cache::new(REMEMBERED)));

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Counter {
    /// An upper bound, since no token is shorter than a byte.
    Bytes,
    /// A guess, for the report on a context that fits even by its bytes.
    Estimate,
    /// `cl100k_base`, which spends more tokens on Chinese than newer tokenizers do. It is loaded
    /// on first use.
    Exact,
}

impl Counter {
    pub(super) fn text(self, text: &str) -> usize {
        match self {
            Self::Bytes => text.len(),
            Self::Estimate => estimate_tokens(text),
            Self::Exact if text.is_empty() => 0,
            Self::Exact => {
                let (hasher, counts) = &*COUNTS;
                counts.get_with(hasher.hash_one(text), || tokenize(text))
            }
        }
    }

    pub(super) fn message(self, message: &Message) -> usize {
        let calls = message.tool_calls.iter();
        let calls = calls.map(|call| FRAMING + self.texts([&call.id, &call.name, &call.arguments]));
        // Reasoning may be encrypted, so its text says little about its tokens.
        let reasoning = message.provider_data.as_ref().map_or(0, |data| data.data.len() / 4);
        let said = self.texts([&message.note, &message.text, &message.call_id]);
        let attached = message.attachments.iter().map(|it| it.tokens.max(0) as usize);
        FRAMING + said + calls.chain(attached).sum::<usize>() + reasoning
    }

    pub(super) fn tools(self, tools: &[ToolOffer]) -> usize {
        let cost = |tool: &ToolOffer| self.texts([&tool.name, &tool.description, &tool.parameters]);
        tools.iter().map(|tool| FRAMING + cost(tool)).sum()
    }

    /// A start of `text` that takes at most `tokens`.
    pub(super) fn clip(self, mut text: &str, tokens: usize) -> &str {
        loop {
            match self.text(text) {
                count if count <= tokens => return text,
                count => text = clip(text, text.len() * tokens / count),
            }
        }
    }

    fn texts(self, texts: [&str; 3]) -> usize {
        texts.iter().map(|text| self.text(text)).sum()
    }
}

fn tokenize(mut text: &str) -> usize {
    let mut count = 0;
    while !text.is_empty() {
        let (piece, rest) = text.split_at(text.floor_char_boundary(PIECE));
        text = rest;
        count += tiktoken_rs::cl100k_base_singleton().encode_ordinary(piece).len();
    }
    count
}
