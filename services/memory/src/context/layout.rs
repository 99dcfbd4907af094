//! How a conversation's messages are shown. A position counts messages from the conversation's
//! start. These types are stored, in conversations and in journals, so their tags never change.

use reins_proto::v1::{Message, PromptSize};

/// What compactions have decided. It passes from each turn to the next.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Layout {
    /// The position of the first message shown, which is a user's.
    #[prost(uint64, tag = "1")]
    pub head: u64,
    /// How many messages are left out just after it.
    #[prost(uint64, tag = "2")]
    pub skipped: u64,
    #[prost(string, tag = "3")]
    pub summary: String,
    /// How many of the hidden messages the summary covers.
    #[prost(uint64, tag = "4")]
    pub summarized: u64,
    /// Tool results before this position keep only their start.
    #[prost(uint64, tag = "5")]
    pub shrunk_until: u64,
    /// The number of messages at the latest compaction.
    #[prost(uint64, tag = "6")]
    pub compacted_at: u64,
    /// The most bytes of the results that were newest then, if they had to be cut.
    #[prost(uint64, optional, tag = "7")]
    pub newest_bytes: Option<u64>,
    #[prost(bool, tag = "8")]
    pub untrusted: bool,
    /// The provider's count for the latest prompt, which ended before `reported_until`.
    #[prost(uint64, tag = "9")]
    pub reported_tokens: u64,
    #[prost(uint64, tag = "10")]
    pub reported_until: u64,
    /// How much the provider's counts exceed ours, as a fraction.
    #[prost(float, tag = "11")]
    pub excess: f32,
    /// The hidden messages from this position on still have to be summarised.
    #[prost(uint64, optional, tag = "12")]
    pub backlog: Option<u64>,
    /// How often in a row the model has declined to summarise the start of the backlog.
    #[prost(uint32, tag = "13")]
    pub refusals: u32,
    /// After a handover, the agent that the user addresses. Its turns go to the latest turn's agent.
    #[prost(string, tag = "14")]
    pub addressed_agent: String,
}

impl Layout {
    /// How many messages are not shown.
    pub fn hidden(&self) -> u64 {
        self.head + self.skipped
    }

    /// How many of those wait for a summary.
    pub(super) fn waiting(&self) -> u64 {
        self.backlog.map_or(0, |start| self.hidden() + u64::from(self.head < start) - start)
    }

    /// The position of the first message that a context or a summary may need.
    pub fn first_needed(&self) -> u64 {
        self.head.min(self.backlog.unwrap_or(u64::MAX))
    }

    /// Whether all of a finished turn that starts at `position` is shown.
    pub fn shows_from(&self, position: u64) -> bool {
        position >= self.resume() as u64 || (position == self.head && self.skipped == 0)
    }

    /// The position of the second message shown.
    pub(super) fn resume(&self) -> usize {
        self.hidden() as usize + 1
    }

    pub(super) fn preface(&self) -> String {
        let mut preface = String::new();
        if !self.summary.is_empty() {
            preface = format!(
                "<summary>\nWhat happened in the messages that are no longer shown:\n{}\n</summary>\n",
                self.summary
            );
        }
        if self.hidden() > self.summarized {
            preface.push_str("Some earlier messages were left out to save room.\n");
        }
        preface
    }
}

/// Names one context of a run. With the run's messages, it is enough to assemble it again.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Reference {
    #[prost(message, required, tag = "1")]
    pub layout: Layout,
    /// The position of the run's first message, its request.
    #[prost(uint64, tag = "2")]
    pub base: u64,
    /// What memory adds to the request's note.
    #[prost(string, tag = "3")]
    pub note: String,
    #[prost(string, repeated, tag = "4")]
    pub memory_ids: Vec<String>,
    #[prost(string, repeated, tag = "5")]
    pub episode_ids: Vec<String>,
    #[prost(string, repeated, tag = "6")]
    pub warnings: Vec<String>,
    /// After the provider has refused a prompt, the most tokens for the rest of the run.
    #[prost(uint64, tag = "7")]
    pub ceiling: u64,
    /// What was recalled and is not in `note`, since earlier turns show it.
    #[prost(string, tag = "8")]
    pub held: String,
    /// The branch that the earlier turns are read from.
    #[prost(string, tag = "9")]
    pub branch: String,
}

impl Reference {
    /// Notes the provider's count for a prompt of this run.
    pub fn report(&mut self, reported: Option<PromptSize>) {
        if let Some(size) = reported.filter(|size| size.input_tokens > 0) {
            self.layout.reported_tokens = size.input_tokens as u64;
            self.layout.reported_until = self.base + size.messages.max(0) as u64;
        }
    }

    /// How many of the run's messages after its request neither a context nor a summary will need.
    pub fn obsolete_messages(&self) -> usize {
        let first_needed = self.layout.backlog.unwrap_or(self.layout.resume() as u64);
        first_needed.saturating_sub(self.base + 1) as usize
    }

    pub fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) && self.warnings.len() < 8 {
            self.warnings.push(warning);
        }
    }

    /// Makes the run's request the start of the conversation, whose earlier turns are gone. The
    /// run's own obsolete messages stay hidden.
    pub fn forget_history(&mut self) {
        let (untrusted, skipped) = (self.layout.untrusted, self.obsolete_messages() as u64);
        self.layout = Layout { untrusted, skipped, ..Default::default() };
        self.base = 0;
    }

    /// Gives the request the note that the model reads with it.
    pub fn annotate(&self, request: &mut Message) {
        if !request.note.is_empty() && !self.note.is_empty() {
            request.note.push('\n');
        }
        request.note.push_str(&self.note);
    }

    pub(super) fn drop_note(&mut self) {
        self.note = Default::default();
        self.held = Default::default();
        self.memory_ids = Default::default();
        self.episode_ids = Default::default();
        self.warn("what was recalled was left out to save room".into());
    }
}
