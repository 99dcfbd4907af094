//! Takes out of notes what has been deleted since they were written.
//!
//! A message keeps the note that the model read with it, so that prompt caches keep hitting. The
//! note is checked whenever it is read, because a shared memory is cited by any number of
//! conversations and because an expiry is no event.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use reins_proto::v1::{Episode, Memory};
use reins_store::Result;

use crate::context::note::{self, Item};
use crate::conversations::Stored;
use crate::{episodes, memories};

/// Revises the notes of a conversation's finished turns, and that of the turn under way.
pub async fn revise(
    conversation: Stored<'_>,
    mut finished: Vec<&mut String>,
    mut under_way: Option<&mut String>,
) -> Result<()> {
    let mut cited = Cited::default();
    finished.iter_mut().chain(&mut under_way).for_each(|note| cited.add(note));
    let live = cited.look_up(conversation).await?;
    for note in finished {
        note::retain(note, |item| live.has(item));
    }
    if let Some(note) = under_way {
        // No later note has the new value of a key yet, so the turn keeps the one it began with.
        note::retain(note, |item| match item {
            Item::State { key, .. } => live.state.contains_key(key),
            item => live.has(item),
        });
    }
    Ok(())
}

/// What some notes refer to.
#[derive(Default)]
struct Cited {
    state: bool,
    memories: BTreeSet<String>,
    episodes: BTreeSet<String>,
}

/// The part of it that still exists.
#[derive(Default)]
struct Live {
    state: BTreeMap<String, String>,
    /// Ids with their texts, since an id may be given to another memory.
    memories: HashSet<(String, String)>,
    episodes: HashSet<String>,
}

impl Cited {
    fn add(&mut self, note: &mut String) {
        note::retain(note, |item| {
            match item {
                Item::State { .. } => self.state = true,
                Item::Memory { id, .. } => _ = self.memories.insert(id.to_owned()),
                Item::Episode { id } => _ = self.episodes.insert(id.to_owned()),
            }
            true
        });
    }

    async fn look_up(self, conversation: Stored<'_>) -> Result<Live> {
        let Stored { db, caller, .. } = conversation;
        let mut live = Live::default();
        if self.state {
            live.state = conversation.head().await?.state.values;
        }
        let ids = Vec::from_iter(self.memories);
        for partition in
            [memories::of_user(&caller.tenant, &caller.user), memories::shared(&caller.tenant)]
        {
            let memories = partition.live_entries::<Memory>(db, &ids).await?;
            live.memories.extend(memories.into_iter().map(|(id, memory)| (id, memory.text)));
        }
        let ids = Vec::from_iter(self.episodes);
        let partition = episodes::of_user(&caller.tenant, &caller.user);
        let episodes = partition.live_entries::<Episode>(db, &ids).await?;
        live.episodes.extend(episodes.into_iter().map(|(id, _)| id));
        Ok(live)
    }
}

impl Live {
    fn has(&self, item: Item<'_>) -> bool {
        match item {
            Item::State { key, value } => self.state.get(key).is_some_and(|it| it == value),
            Item::Memory { id, text } => self.memories.contains(&(id.into(), text.into())),
            Item::Episode { id } => self.episodes.contains(id),
        }
    }
}
