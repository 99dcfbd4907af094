//! Keeps notes true: takes out what has been deleted since they were written, and gives corrected
//! passages their new text.
//!
//! A message keeps the note that the model read with it, so that prompt caches keep hitting. The
//! note is checked whenever it is read, because a shared memory is cited by any number of
//! conversations, and because nothing is notified when an entry expires.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use reins_proto::v1::{Episode, Memory, Message};
use reins_store::Result;

use crate::conversations::Stored;
use crate::knowledge::{self, collections};
use crate::note::{self, Item, Note, Section};
use crate::{episodes, memories};

const EMPTIED_RESULT: &str = "What this search found has since been deleted.";

/// Some notes of one conversation.
#[derive(Default)]
pub struct Notes<'a> {
    notes: Vec<(&'a mut String, Note, Place)>,
    /// The memories that they may show without an id.
    memory_ids: BTreeSet<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    FinishedTurn,
    TurnUnderWay,
    SearchResult,
}

impl<'a> Notes<'a> {
    pub fn showing(memory_ids: impl IntoIterator<Item = String>) -> Self {
        Self { memory_ids: memory_ids.into_iter().collect(), ..Self::default() }
    }

    pub fn add_message(&mut self, message: &'a mut Message) {
        match note::is_search_result(message) {
            true => self.add(&mut message.text, Place::SearchResult),
            false => self.add(&mut message.note, Place::FinishedTurn),
        }
    }

    pub fn add_under_way(&mut self, note: &'a mut String) {
        self.add(note, Place::TurnUnderWay);
    }

    fn add(&mut self, text: &'a mut String, place: Place) {
        if text.contains('<') {
            let note = Note::parse(text);
            self.notes.push((text, note, place));
        }
    }

    /// Revises the notes, and returns whether they now show a passage that is not trusted. A passage
    /// stays only if the caller may read it, and it is from the collections `among`, if any are given.
    pub async fn revise(self, conversation: Stored<'_>, among: Option<&[String]>) -> Result<bool> {
        let live = self.look_up(conversation, among).await?;
        for (text, mut note, place) in self.notes {
            // No later note has the new value of a key yet, so a turn keeps the one it began with.
            note.state.retain(|key, value| {
                live.state.get(key).is_some_and(|now| now == value || place == Place::TurnUnderWay)
            });
            let mut current = Vec::new();
            for item in
                std::mem::take(&mut note.items).into_iter().flat_map(|item| live.current(item))
            {
                if !current.contains(&item) {
                    current.push(item);
                }
            }
            note.merge(current);
            *text = match place {
                Place::SearchResult if note.items.is_empty() => EMPTIED_RESULT.into(),
                _ => note.to_string(),
            };
        }
        Ok(live.is_untrusted)
    }

    fn ids(&self, section: Section) -> BTreeSet<String> {
        let items = self.notes.iter().flat_map(|(_, note, _)| note.section(section));
        items.filter_map(|item| item.id.clone()).collect()
    }

    async fn look_up(&self, conversation: Stored<'_>, among: Option<&[String]>) -> Result<Live> {
        let Stored { db, caller, .. } = conversation;
        let mut live = Live::default();
        if self.notes.iter().any(|(_, note, _)| !note.state.is_empty()) {
            live.state = conversation.head().await?.state.values;
        }
        let ids = Vec::from_iter(&self.ids(Section::Memories) | &self.memory_ids);
        for partition in memories::readable(caller) {
            for (_, memory) in partition.live_entries::<Memory>(db, &ids).await? {
                let Item { id, text, time, .. } = Item::memory(&memory, true);
                live.memories.extend([((None, text.clone()), None), ((id, text), Some(time))]);
            }
        }
        let ids = Vec::from_iter(self.ids(Section::Episodes));
        let partition = episodes::of_user(&caller.tenant, &caller.user);
        let episodes = partition.live_entries::<Episode>(db, &ids).await?;
        live.episodes.extend(episodes.into_iter().map(|(id, _)| id));

        let mut by_collection = BTreeMap::<String, Vec<String>>::new();
        for id in self.ids(Section::Documents) {
            by_collection.entry(knowledge::collection_of(&id).into()).or_default().push(id);
        }
        by_collection.retain(|name, _| among.is_none_or(|among| among.contains(name)));
        let names =
            Vec::from_iter(by_collection.keys().take(collections::MAX_COLLECTIONS).cloned());
        for collection in collections::named(db, &caller.tenant, &names).await? {
            if collections::admits(&collection, caller) {
                let ids = &by_collection[&collection.name];
                for passage in
                    knowledge::passages(db, &caller.tenant, &collection.name, ids).await?
                {
                    live.is_untrusted |= !collection.trusted;
                    live.passages.insert(passage.id.clone(), Item::passage(&passage));
                }
            }
        }
        for item in self.notes.iter().flat_map(|(_, note, _)| note.section(Section::Documents)) {
            let Some(id) = &item.id else { continue };
            if live.passages.get(id).is_some_and(|now| now != item) {
                let parts = knowledge::parts(db, &caller.tenant, id).await?;
                live.parts.insert(id.clone(), parts.iter().map(Item::passage).collect());
            }
        }
        Ok(live)
    }
}

/// What still exists of all that some notes refer to.
#[derive(Default)]
struct Live {
    state: BTreeMap<String, String>,
    /// Texts, with their ids and without, since an id may be given to another memory. With its id
    /// comes a memory's time, of which a note of Reins 0.1.0 has only the day.
    memories: HashMap<(Option<String>, String), Option<String>>,
    episodes: HashSet<String>,
    passages: HashMap<String, Item>,
    /// What has been split off from the corrected ones.
    parts: HashMap<String, Vec<Item>>,
    is_untrusted: bool,
}

impl Live {
    /// What takes an item's place, which is mostly the item itself.
    fn current(&self, item: Item) -> Vec<Item> {
        let id = item.id.clone().unwrap_or_default();
        match item.section {
            Section::Memories => match self.memories.get(&(item.id.clone(), item.text.clone())) {
                Some(time) => vec![Item { time: time.clone().unwrap_or(item.time), ..item }],
                None => Vec::new(),
            },
            Section::Episodes if self.episodes.contains(&id) => vec![item],
            Section::Episodes => Vec::new(),
            Section::Documents => match self.passages.get(&id) {
                Some(now) if *now == item => vec![item],
                now => now
                    .into_iter()
                    .chain(self.parts.get(&id).into_iter().flatten())
                    .cloned()
                    .collect(),
            },
        }
    }
}
