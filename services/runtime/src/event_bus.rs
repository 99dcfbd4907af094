//! Tells streams what is new. A run only overwrites its latest progress, so a slow reader holds
//! nothing up and makes nothing grow. It reads what it has missed from the journal.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use reins_models::TextKind;
use reins_proto::v1::{RunEvent, TextDelta};
use tokio::sync::{Notify, watch};

/// Events kept for readers that are only a little behind.
const RECENT: usize = 16;

#[derive(Clone, Default)]
pub struct EventBus(Arc<Shared>);

#[derive(Default)]
struct Shared {
    topics: Mutex<HashMap<String, Weak<Topic>>>,
    /// The runs that have gained a watcher, for the relay to ask their owners about.
    newly_watched: Mutex<HashSet<String>>,
    watched: Notify,
    has_relay: AtomicBool,
}

/// The progress of one run, for as long as anyone on this replica drives or watches it.
pub struct Topic {
    id: String,
    bus: EventBus,
    progress: watch::Sender<Progress>,
    drivers: AtomicUsize,
}

#[derive(Default)]
pub struct Progress {
    /// The latest event that is known to be committed.
    pub sequence: i64,
    /// Consecutive events, though not always up to the latest.
    pub recent: Vec<RunEvent>,
    /// All the text so far of the reply that is being written, or that was written last.
    answer: TextDelta,
    /// Likewise, its reasoning.
    reasoning: TextDelta,
    /// The event that these follow.
    pub partial_after: i64,
    /// Whether the next turn of the conversation may start.
    pub retired: bool,
    /// Whether the journal may have lost some of the events that were announced here.
    pub is_void: bool,
}

impl Progress {
    pub fn partial(&self, kind: TextKind) -> &TextDelta {
        if kind == TextKind::Answer { &self.answer } else { &self.reasoning }
    }
}

/// The driver's end of a topic.
pub struct Publisher(Arc<Topic>);

impl EventBus {
    pub fn topic(&self, id: &str) -> Arc<Topic> {
        let mut topics = self.0.topics.lock();
        topics.get(id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (progress, drivers) = Default::default();
            let topic = Arc::new(Topic { id: id.to_owned(), bus: self.clone(), progress, drivers });
            topics.insert(id.to_owned(), Arc::downgrade(&topic));
            topic
        })
    }

    pub fn publisher(&self, id: &str) -> Publisher {
        let topic = self.topic(id);
        topic.drivers.fetch_add(1, Ordering::Relaxed);
        Publisher(topic)
    }

    /// Ends all streams, since the database has gone back in time. New ones get new topics.
    pub fn void_all(&self) {
        let topics = std::mem::take(&mut *self.0.topics.lock());
        for topic in topics.values().filter_map(Weak::upgrade) {
            topic.progress.send_modify(|progress| progress.is_void = true);
        }
    }

    /// A run's topic, if anyone here drives or watches it.
    pub fn find(&self, id: &str) -> Option<Arc<Topic>> {
        self.0.topics.lock().get(id).and_then(Weak::upgrade)
    }

    /// Waits until runs have gained a watcher, and returns their ids.
    pub async fn newly_watched(&self) -> HashSet<String> {
        self.0.has_relay.store(true, Ordering::Relaxed);
        self.0.watched.notified().await;
        std::mem::take(&mut *self.0.newly_watched.lock())
    }

    /// The runs that are watched here and not driven here, whose progress must be fetched.
    pub fn remote(&self) -> Vec<String> {
        let topics: Vec<_> = self.0.topics.lock().values().filter_map(Weak::upgrade).collect();
        let remote = topics.iter().filter(|topic| !topic.is_driven_here());
        remote.map(|topic| topic.id.clone()).collect()
    }
}

impl Topic {
    pub fn subscribe(&self) -> watch::Receiver<Progress> {
        self.progress.subscribe()
    }

    pub fn is_driven_here(&self) -> bool {
        self.drivers.load(Ordering::Relaxed) > 0
    }

    /// Has the run's owner, if that is another replica, send its text here.
    pub fn ask_for_text(&self) {
        let bus = &self.bus.0;
        if !self.is_driven_here() && bus.has_relay.load(Ordering::Relaxed) {
            bus.newly_watched.lock().insert(self.id.clone());
            bus.watched.notify_one();
        }
    }

    pub fn progress(&self) -> watch::Ref<'_, Progress> {
        self.progress.borrow()
    }

    /// The journal has reached `sequence`.
    pub fn advance(&self, sequence: i64) {
        self.progress.send_if_modified(|progress| {
            let is_new = sequence > progress.sequence;
            progress.sequence = progress.sequence.max(sequence);
            is_new
        });
    }

    /// These consecutive events are committed.
    pub fn publish(&self, events: Vec<RunEvent>) {
        let Some((first, last)) = events.first().zip(events.last()) else { return };
        let (first, last, watched) = (first.sequence, last.sequence, !self.progress.is_closed());
        self.progress.send_modify(|progress| {
            progress.sequence = progress.sequence.max(last);
            if progress.recent.last().is_none_or(|previous| previous.sequence + 1 != first) {
                progress.recent.clear();
            }
            if watched {
                progress.recent.extend(events);
                progress.recent.drain(..progress.recent.len().saturating_sub(RECENT));
            }
        });
    }

    /// More text of the reply that follows the event `after`.
    pub fn write(&self, kind: TextKind, after: i64, step: i32, attempt: i32, text: &str) {
        self.progress.send_modify(|progress| {
            for partial in [&mut progress.answer, &mut progress.reasoning] {
                if (partial.step, partial.attempt) != (step, attempt) {
                    *partial = TextDelta { step, attempt, text: String::new() };
                }
            }
            let partial = if kind == TextKind::Answer {
                &mut progress.answer
            } else {
                &mut progress.reasoning
            };
            partial.text += text;
            progress.partial_after = after;
        });
    }

    pub fn retire(&self) {
        self.progress.send_modify(|progress| progress.retired = true);
    }
}

impl Drop for Topic {
    fn drop(&mut self) {
        let mut topics = self.bus.0.topics.lock();
        // Someone may have put a new topic in this one's place already.
        if topics.get(&self.id).is_some_and(|topic| topic.strong_count() == 0) {
            topics.remove(&self.id);
        }
    }
}

impl std::ops::Deref for Publisher {
    type Target = Topic;

    fn deref(&self) -> &Topic {
        &self.0
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        self.0.drivers.fetch_sub(1, Ordering::Relaxed);
        // A run that pauses may go on anywhere.
        let is_watched = !self.0.progress.is_closed();
        if is_watched && !self.0.progress().retired {
            self.0.ask_for_text();
        }
    }
}
