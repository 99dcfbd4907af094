//! Carries live text from a run's owner to the replicas where it is watched.
//!
//! A replica broadcasts which runs it watches and does not drive. Whoever drives one of them
//! broadcasts its text. Nothing is stored, and a piece that is lost only ends the live text of that
//! reply, since the reply's event has all of it.

use std::collections::HashMap;
use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use reins_models::TextKind;
use reins_store::Broadcast;
use tokio::time::{Instant, MissedTickBehavior, interval};

use crate::event_bus::{EventBus, Topic};

const SEND_EVERY: Duration = Duration::from_millis(50);
const ASK_EVERY: Duration = Duration::from_secs(4);
const WANTED_FOR: Duration = Duration::from_secs(10);
/// Leaves room for the longest id of a run.
const PIECE_BYTES: usize = Broadcast::MAX_BYTES - 200;
const IDS_PER_MESSAGE: usize = 64;

/// A request for text, or a piece of it. Replicas of different versions share this format.
#[derive(prost::Message)]
struct Message {
    #[prost(string, repeated, tag = "1")]
    watched: Vec<String>,
    /// Whether those runs have a new watcher, who needs the text from its start.
    #[prost(bool, tag = "2")]
    is_new: bool,
    #[prost(string, tag = "3")]
    run_id: String,
    #[prost(int64, tag = "4")]
    after: i64,
    #[prost(int32, tag = "5")]
    step: i32,
    #[prost(int32, tag = "6")]
    attempt: i32,
    #[prost(uint64, tag = "7")]
    offset: u64,
    #[prost(string, tag = "8")]
    text: String,
    #[prost(bool, tag = "9")]
    is_reasoning: bool,
}

/// A run that some replica watches.
struct Wanted {
    until: Instant,
    /// The step and attempt whose text has been sent, and how many bytes of it, for each kind.
    sent: [(i32, i32, usize); 2],
}

pub async fn run(bus: EventBus, broadcast: Broadcast) {
    tokio::join!(ask(&bus, &broadcast), answer(&bus, &broadcast));
}

async fn ask(bus: &EventBus, broadcast: &Broadcast) {
    let mut again = interval(ASK_EVERY);
    again.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let (ids, is_new) = tokio::select! {
            ids = bus.newly_watched() => (Vec::from_iter(ids), true),
            _ = again.tick() => (bus.remote(), false),
        };
        let request =
            |ids: &[String]| Message { watched: ids.to_vec(), is_new, ..Message::default() };
        send(broadcast, ids.chunks(IDS_PER_MESSAGE).map(request).collect()).await;
    }
}

async fn answer(bus: &EventBus, broadcast: &Broadcast) {
    let (mut received, mut wanted) = (pin!(broadcast.receive::<Message>()), HashMap::new());
    let mut tick = interval(SEND_EVERY);
    tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            Some(mut message) = received.next() => {
                let until = Instant::now() + WANTED_FOR;
                for id in message.watched.drain(..) {
                    let run = wanted.entry(id).or_insert(Wanted { until, sent: Default::default() });
                    *run = Wanted { until, sent: if message.is_new { Default::default() } else { run.sent } };
                }
                if let Some(topic) = bus.find(&message.run_id).filter(|it| !it.is_driven_here()) {
                    take_piece(&topic, &message);
                }
            }
            now = tick.tick(), if !wanted.is_empty() => {
                wanted.retain(|_, run| run.until > now);
                let pieces = wanted.iter_mut().filter_map(|(id, run)| {
                    let topic = bus.find(id).filter(|topic| topic.is_driven_here())?;
                    Some(TextKind::ALL.map(|kind| new_pieces(id, &topic, kind, &mut run.sent[kind as usize])))
                });
                send(broadcast, pieces.flatten().flatten().collect()).await;
            }
            else => return,
        }
    }
}

fn new_pieces(
    id: &str,
    topic: &Topic,
    kind: TextKind,
    sent: &mut (i32, i32, usize),
) -> Vec<Message> {
    let progress = topic.progress();
    let partial = progress.partial(kind);
    let (step, attempt) = (partial.step, partial.attempt);
    let mut pieces = Vec::new();
    let mut offset = if (sent.0, sent.1) == (step, attempt) { sent.2 } else { 0 };
    while let Some(rest) = partial.text.get(offset..).filter(|rest| !rest.is_empty()) {
        let text = rest[..rest.floor_char_boundary(PIECE_BYTES)].to_owned();
        let start = offset as u64;
        offset += text.len();
        pieces.push(Message {
            run_id: id.to_owned(),
            after: progress.partial_after,
            step,
            attempt,
            offset: start,
            text,
            is_reasoning: kind == TextKind::Reasoning,
            ..Message::default()
        });
    }
    *sent = (step, attempt, offset);
    pieces
}

/// A piece may repeat text that is here already, since it is sent anew for each new watcher.
fn take_piece(topic: &Topic, piece: &Message) {
    let kind = if piece.is_reasoning { TextKind::Reasoning } else { TextKind::Answer };
    let known = {
        let progress = topic.progress();
        let partial = progress.partial(kind);
        if (partial.step, partial.attempt) == (piece.step, piece.attempt) {
            partial.text.len()
        } else {
            0
        }
    };
    let fresh = known.checked_sub(piece.offset as usize).and_then(|seen| piece.text.get(seen..));
    if let Some(fresh) = fresh {
        topic.write(kind, piece.after, piece.step, piece.attempt, fresh);
        topic.advance(piece.after);
    }
}

async fn send(broadcast: &Broadcast, messages: Vec<Message>) {
    if !messages.is_empty()
        && let Err(error) = broadcast.send(&messages).await
    {
        tracing::debug!(%error, "cannot relay live text");
    }
}
