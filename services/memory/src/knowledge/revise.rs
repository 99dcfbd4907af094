//! Compares two versions of a document.
//!
//! A passage whose words are unchanged keeps its vectors. A corrected one keeps its id, which is how
//! a conversation that had read the old text gets the new.

use std::collections::{HashMap, HashSet};

use reins_proto::v1::Passage;
use reins_search::{Lexicon, Query, bm25, top};

use super::PART_MARK;

/// The most removed passages to find a successor for. Beyond that, the document was rewritten.
const MAX_CORRECTIONS: usize = 2000;
/// The most passages that one can become, and the share of its words that each must have kept.
const MAX_PARTS: usize = 3;
const LEAST_OVERLAP: f32 = 0.4;

pub(super) struct Stored {
    pub seq: i64,
    pub passage: Passage,
}

pub(super) struct Revision {
    pub is_new: bool,
    /// The same words on another page.
    pub moved: Vec<Stored>,
    pub removed: Vec<i64>,
    /// One that corrects a removed passage has its id, or the start of one. The others have none.
    pub added: Vec<Passage>,
}

impl Revision {
    pub fn new(mut old: Vec<Stored>, new: Vec<Passage>) -> Self {
        let is_new = old.is_empty();
        let words = |passage: &Passage| (passage.headings.clone(), passage.text.clone());
        let mut unclaimed = HashMap::<_, Vec<Stored>>::new();
        // Of passages with the same words, the first is claimed first.
        old.sort_by_key(|stored| -stored.seq);
        for stored in old {
            unclaimed.entry(words(&stored.passage)).or_default().push(stored);
        }
        let (mut moved, mut added) = (Vec::new(), Vec::new());
        for passage in new {
            match unclaimed.get_mut(&words(&passage)).and_then(Vec::pop) {
                Some(same) if same.passage.page == passage.page => {}
                Some(Stored { seq, passage: same }) => {
                    moved.push(Stored { seq, passage: Passage { id: same.id, ..passage } });
                }
                None => added.push(passage),
            }
        }
        let mut removed = Vec::from_iter(unclaimed.into_values().flatten());
        removed.sort_by_key(|stored| stored.seq);
        pass_ids_on(&removed[..removed.len().min(MAX_CORRECTIONS)], &mut added);
        Self { is_new, moved, removed: removed.iter().map(|it| it.seq).collect(), added }
    }
}

/// Each added passage is tied to the removed one that it is most like, if it is like any. The best for
/// a removed passage takes its id, and the others are marked as split off from it.
fn pass_ids_on(removed: &[Stored], added: &mut [Passage]) {
    if removed.is_empty() {
        return;
    }
    let words = |passage: &Passage| format!("{}\n{}", passage.headings.join("\n"), passage.text);
    let (mut lexicon, mut pairs) = (Lexicon::default(), Vec::new());
    added.iter().for_each(|passage| lexicon.add(&words(passage)));
    for Stored { passage: old, .. } in removed {
        let text = Query::new(&old.text);
        let nearest = top(&bm25(&[&lexicon], &Query::new(&words(old))), MAX_PARTS);
        for (rank, (index, _)) in nearest.into_iter().enumerate() {
            let overlap = text.overlap(&Query::new(&added[index].text));
            let is_in_its_place =
                rank == 0 && !old.headings.is_empty() && old.headings == added[index].headings;
            if overlap >= LEAST_OVERLAP || is_in_its_place {
                pairs.push((overlap, index, &old.id));
            }
        }
    }
    pairs.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut taken = HashSet::new();
    for (_, index, id) in pairs {
        if added[index].id.is_empty() {
            added[index].id =
                if taken.insert(id) { id.clone() } else { format!("{id}{PART_MARK}") };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passage(text: &str, page: i32) -> Passage {
        Passage { text: text.into(), page, ..Default::default() }
    }

    #[test]
    fn only_what_changed_is_replaced_and_a_correction_keeps_its_id() {
        let old = ["Refunds take 30 days.", "We ship on Mondays.", "Gift cards take no refunds."];
        let old = (1..).zip(old).map(|(seq, text)| Stored {
            seq,
            passage: Passage { id: format!("c#{seq}"), ..passage(text, 1) },
        });
        let new = [
            passage("Welcome!", 1),
            passage("Refunds take 14 days.", 1),
            passage("We ship on Mondays.", 2),
        ];
        let revision = Revision::new(old.collect(), new.into());
        assert_eq!(revision.removed, [1, 3]);
        assert_eq!(Vec::from_iter(revision.added.iter().map(|it| &*it.id)), ["", "c#1"]);
        let moved = revision.moved.iter().map(|it| (it.seq, &*it.passage.id, it.passage.page));
        assert_eq!(Vec::from_iter(moved), [(2, "c#2", 2)]);
    }

    #[test]
    fn an_id_goes_to_every_part_of_its_text_and_to_no_other_subject() {
        let under = |heading: &str, text| Passage {
            headings: vec!["Policy".into(), heading.into()],
            ..passage(text, 0)
        };
        let ids = |new: Vec<Passage>| {
            let old = Passage {
                id: "c#1".into(),
                ..under("Refunds", "Keep the receipt. A refund takes 30 days.")
            };
            Vec::from_iter(
                Revision::new(vec![Stored { seq: 1, passage: old }], new)
                    .added
                    .into_iter()
                    .map(|it| it.id),
            )
        };
        assert_eq!(ids(vec![under("Parking", "Park behind the shop.")]), [""]);
        assert_eq!(ids(vec![under("Refunds", "We pay within a fortnight.")]), ["c#1"]);
        let parts =
            vec![under("Refunds", "Keep the receipt."), under("Refunds", "A refund takes 5 days.")];
        assert_eq!(ids(parts), ["c#1", "c#1."]);
    }
}
