//! Writes what was recalled into the request's note, less what the conversation already shows.

use std::collections::BTreeMap;

use reins_proto::v1::Passage;

use super::layout::Reference;
use super::thread::Thread;
use super::tokens::Counter;
use crate::note::{self, FRAME_BYTES, FRAME_TOKENS, Item, Note, Section};
use crate::recall::Candidate;

/// The note travels in the reference, which has 64 KiB.
const NOTE_BYTES: usize = 32 << 10;
/// Leaving out one of this many best items of a section is worth a warning.
const NEEDED: usize = 3;

/// What could be shown with a request.
#[derive(Default)]
pub struct Recalled {
    pub state: BTreeMap<String, String>,
    pub candidates: Vec<Candidate>,
}

impl Recalled {
    /// An upper bound on the bytes of the note.
    pub(super) fn bytes(&self) -> usize {
        let state = Note { state: self.state.clone(), ..Note::default() }.to_string();
        let items =
            self.candidates.iter().map(|it| it.item.to_string().len() + it.item.time.len() + 2);
        state.len() + items.sum::<usize>() + self.candidates.len().min(3) * FRAME_BYTES
    }

    /// Writes as much as fits in `tokens`, and returns the passages among it.
    pub(super) fn write(
        self,
        reference: &mut Reference,
        thread: &Thread,
        counter: Counter,
        tokens: usize,
    ) -> Vec<Passage> {
        let mut note = Note { state: self.state, ..Note::default() };
        let mut candidates = self.candidates;
        let (mut room, mut left_out) = (Room { counter, tokens, bytes: NOTE_BYTES }, 0);
        if !room.take(&note.to_string(), false) {
            note.state.clear();
            left_out += 1;
        }
        // The sections take turns, so that each has its best.
        candidates.sort_by_key(|candidate| candidate.rank);
        let mut sections = Vec::new();
        candidates.retain(|Candidate { item, rank, .. }| {
            let fits =
                room.take(&format!("{}\n{item}\n", item.time), !sections.contains(&item.section));
            sections.extend(fits.then_some(item.section));
            left_out += usize::from(!fits && *rank < NEEDED);
            fits
        });
        if left_out > 0 {
            reference.warn(format!("no room for {left_out} of what was recalled or kept as state"));
        }

        candidates.sort_by_key(|candidate| candidate.position);
        let shown = if candidates.is_empty() { Vec::new() } else { shown(thread, reference) };
        let (mut held, mut sources) = (Note::default(), Vec::new());
        for Candidate { id, item, untrusted, is_said, source, .. } in candidates {
            reference.layout.untrusted |= untrusted;
            match item.section {
                Section::Memories => reference.memory_ids.push(id),
                Section::Episodes => reference.episode_ids.push(id),
                Section::Documents => sources.extend(source),
            }
            let is_held = is_said || shown.iter().any(|it| it.covers(&item));
            if is_held { &mut held } else { &mut note }.items.push(item);
        }
        reference.note = note.to_string();
        reference.held = held.to_string();
        sources
    }
}

/// After a compaction, moves into the note whatever the earlier turns no longer show.
pub(super) fn restore_held(reference: &mut Reference, thread: &Thread) {
    if reference.held.is_empty() {
        return;
    }
    let shown = shown(thread, reference);
    let is_shown = |item: &Item| shown.iter().any(|it| it.covers(item));
    let (held, lost): (Vec<_>, Vec<_>) =
        Note::parse(&reference.held).items.into_iter().partition(is_shown);
    let mut note = Note::parse(&reference.note);
    note.merge(lost);
    reference.note = note.to_string();
    reference.held = Note::of(held).to_string();
}

/// The items that the model reads in the earlier turns.
fn shown(thread: &Thread, reference: &Reference) -> Vec<Item> {
    let layout = &reference.layout;
    let earlier = thread.positions(layout).take_while(|&position| position < thread.base);
    earlier.flat_map(|at| Note::parse(note::text_of(&thread.shrunk(at, layout))).items).collect()
}

struct Room {
    counter: Counter,
    tokens: usize,
    bytes: usize,
}

impl Room {
    fn take(&mut self, text: &str, opens_section: bool) -> bool {
        let frames = usize::from(opens_section);
        let tokens = self.tokens.checked_sub(self.counter.text(text) + frames * FRAME_TOKENS);
        let bytes = self.bytes.checked_sub(text.len() + frames * FRAME_BYTES);
        let (Some(tokens), Some(bytes)) = (tokens, bytes) else { return false };
        self.tokens = tokens;
        self.bytes = bytes;
        true
    }
}
