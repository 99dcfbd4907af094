//! Stored conversations: a row for each, and a row for each of its finished turns.

pub mod branches;
mod export;

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use prost::Message as _;
use reins_mesh::page;
use reins_proto::time::{self, timestamp};
use reins_proto::v1::{Caller, Conversation, ConversationMessage, Message, Turn};
use reins_store::{Batch, Db, Result, Row, Value, params};

use self::branches::Stretch;
pub use self::export::sections;
use crate::context::{Layout, Reference};
use crate::episodes;
use crate::text::{clip, hash};

/// The tables whose rows go with their conversation.
const PARTS: [&str; 3] = ["turns", "branches", "branch_turns"];
/// What [`outline`] reads. An export pages by the first two columns, under these aliases.
const OUTLINE: &str = "id AS a, created_at AS n, agent, turns, updated_at, title, layout";
/// The most bytes of messages in a page, unless it has only one.
const PAGE_BYTES: usize = 2 << 20;
/// How long a deletion is remembered, so that the turn of a run that waited for long is refused.
const LATE_TURNS: Duration = Duration::from_secs(365 * 86_400);

#[derive(prost::Message)]
struct Body {
    #[prost(message, repeated, tag = "1")]
    messages: Vec<Message>,
    /// The memories in the note of the first message, which need not show their ids.
    #[prost(string, repeated, tag = "2")]
    memory_ids: Vec<String>,
}

/// Some consecutive turns.
#[derive(Default)]
pub struct History {
    pub messages: Vec<Message>,
    pub memory_ids: Vec<String>,
    /// The run of each turn, with the position of its first message.
    pub runs: Vec<(String, u64)>,
}

/// A page of messages, with the memories that their notes may show.
#[derive(Default)]
pub struct Page {
    pub messages: Vec<ConversationMessage>,
    pub memory_ids: Vec<String>,
    pub next_token: String,
}

/// Sorted, so that the same state is always shown the same way.
#[derive(prost::Message)]
pub struct State {
    #[prost(btree_map = "string, string", tag = "1")]
    pub values: BTreeMap<String, String>,
}

/// What the next turn of a branch starts from.
#[derive(Default)]
pub struct Head {
    pub branch: String,
    /// The branch that a turn continues if it names none.
    pub current: String,
    pub agent: String,
    pub turns: i64,
    pub messages: u64,
    pub layout: Layout,
    pub state: State,
}

/// One conversation of one user, whether or not it exists.
#[derive(Clone, Copy)]
pub struct Stored<'a> {
    pub db: &'a Db,
    pub caller: &'a Caller,
    pub id: &'a str,
}

impl Stored<'_> {
    /// The parameters `$1` to `$3`, followed by `more`.
    fn key(self, more: Vec<Value>) -> Vec<Value> {
        [params![&self.caller.tenant, &self.caller.user, self.id], more].concat()
    }

    /// The head of the first branch.
    pub async fn head(self) -> Result<Head> {
        let sql = "SELECT messages, layout, state, branch, agent, turns FROM conversations
                   WHERE tenant = $1 AND owner = $2 AND id = $3";
        let Some(row) = self.db.first(sql, self.key(vec![])).await? else {
            return Ok(Head::default());
        };
        Ok(Head {
            branch: String::new(),
            messages: row.get::<i64>(0)? as u64,
            layout: row.message(1)?,
            state: row.message(2)?,
            current: row.get::<Option<String>>(3)?.unwrap_or_default(),
            agent: row.get(4)?,
            turns: row.get(5)?,
        })
    }

    /// The earlier messages that a reference needs, or `None` if they have been deleted since.
    pub async fn history(self, reference: &Reference) -> Result<Option<History>> {
        let (first, base) = (reference.layout.first_needed() as i64, reference.base as i64);
        if first >= base {
            return Ok(Some(History::default()));
        }
        let mut rows = Vec::new();
        for Stretch { branch, until } in self.stretches(&reference.branch).await? {
            if until > first {
                let stretch = Stretch { branch, until: until.min(base) };
                rows.extend(
                    self.select("until, body, run_id", &stretch, first, "ORDER BY until").await?,
                );
            }
        }
        let (mut history, mut until) = (History::default(), 0);
        for row in rows {
            until = row.get(0)?;
            let Body { messages, memory_ids } = row.message(1)?;
            history.runs.push((row.get(2)?, until as u64 - messages.len() as u64));
            history.messages.extend(messages);
            history.memory_ids.extend(memory_ids);
        }
        Ok((until == base).then_some(history))
    }

    /// Appends a turn where `at` says. The batch conflicts unless that is the end of its branch, and
    /// if the conversation has been deleted since the turn was accepted.
    pub fn append(self, batch: &mut Batch, turn: &Turn, at: &Reference, body: &TurnBody) {
        let (base, layout, now) = (at.base as i64, &at.layout, time::now());
        let until = base + body.count;
        let started_at = turn.start_time.map_or(now, |start| time::millis(&start));
        batch.require(
            "SELECT 1 WHERE NOT EXISTS
             (SELECT 1 FROM deleted_conversations WHERE id = $1 AND deleted_at >= $2)",
            params![self.digest(), started_at],
        );
        let row = self.key(params![until, &turn.run_id, started_at, body.encoded.as_slice()]);
        if !at.branch.is_empty() {
            self.advance_branch(batch, turn, at, until);
            let sql = "INSERT INTO branch_turns VALUES ($1, $2, $3, $8, $4, $5, $6, $7)";
            batch.execute(sql, [row, params![&at.branch]].concat());
            return;
        }
        let values =
            params![&turn.agent, until, now, body.title.as_bytes(), Value::message(layout)];
        // A conversation that has only a state exists with no messages.
        match base {
            0 => batch.require(
                "INSERT INTO conversations VALUES ($1, $2, $3, $4, 1, $5, $6, $6, $7, $9, $8, NULL)
                 ON CONFLICT (tenant, owner, id) DO UPDATE
                 SET agent = $4, turns = 1, messages = $5, updated_at = $6, title = $7, layout = $8
                 WHERE conversations.messages = 0",
                self.key([values, params![Vec::new()]].concat()),
            ),
            _ => batch.require(
                "UPDATE conversations SET agent = COALESCE(NULLIF($4, ''), agent), turns = turns + 1,
                     messages = $5, updated_at = $6, layout = $7, branch = CASE WHEN $9 THEN branch END
                 WHERE tenant = $1 AND owner = $2 AND id = $3 AND messages = $8",
                self.key(params![&turn.agent, until, now, Value::message(layout), base, turn.aside]),
            ),
        };
        batch.execute("INSERT INTO turns VALUES ($1, $2, $3, $4, $5, $6, $7)", row);
    }

    pub async fn has_turn(self, run_id: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM turns
            WHERE tenant = $1 AND owner = $2 AND conversation = $3 AND run_id = $4
            UNION ALL SELECT 1 FROM branch_turns
            WHERE tenant = $1 AND owner = $2 AND conversation = $3 AND run_id = $4";
        Ok(self.db.first(sql, self.key(params![run_id])).await?.is_some())
    }

    /// The conversation as a branch has it, or `None` if either does not exist.
    pub async fn get(self, branch: &str) -> Result<Option<Conversation>> {
        let sql = format!(
            "SELECT {OUTLINE} FROM conversations WHERE tenant = $1 AND owner = $2 AND id = $3"
        );
        let Some(row) = self.db.first(sql, self.key(vec![])).await? else { return Ok(None) };
        let Some(head) = self.head_of(branch).await? else { return Ok(None) };
        let branches = self.branches(&head.current).await?;
        let is_named = !branch.is_empty() || !branches.is_empty();
        Ok(Some(Conversation {
            branch: if is_named { head.branch_name() } else { String::new() },
            branches,
            agent: head.agent,
            turns: head.turns,
            untrusted: head.layout.untrusted,
            addressed_agent: head.layout.addressed_agent,
            summary: head.layout.summary,
            state: head.state.values.into_iter().collect(),
            ..outline(&row)?
        }))
    }

    /// A page of a branch's messages from the position `from`.
    pub async fn page(self, branch: &str, from: i64, size: usize) -> Result<Page> {
        let (mut found, mut bytes, mut next) = (Page::default(), 0, from);
        let stretches = self.stretches(branch).await?;
        while let Some(stretch) = stretches.iter().find(|stretch| stretch.until > next) {
            let columns = "until, run_id, started_at, body";
            let mut rows = self.select(columns, stretch, next, "ORDER BY until LIMIT 1").await?;
            let Some(row) = rows.pop() else { break };
            let Body { mut messages, memory_ids } = row.message(3)?;
            found.memory_ids.extend(memory_ids);
            let wanted = (row.get::<i64>(0)? - next) as usize;
            for mut message in messages.split_off(messages.len().saturating_sub(wanted)) {
                message.provider_data = None;
                bytes += message.encoded_len();
                let count = found.messages.len();
                if count == size || (bytes > PAGE_BYTES && count > 0) {
                    return Ok(Page { next_token: page::token(next), ..found });
                }
                let (run_id, create_time) = (row.get(1)?, Some(timestamp(row.get(2)?)));
                found.messages.push(ConversationMessage {
                    run_id,
                    message: Some(message),
                    create_time,
                    ..Default::default()
                });
                next += 1;
            }
        }
        Ok(found)
    }

    /// Fails with a conflict unless the state is still `old`.
    pub async fn replace_state(self, old: &State, new: &State) -> Result<()> {
        let mut batch = Batch::new();
        batch.require(
            "INSERT INTO conversations VALUES ($1, $2, $3, '', 0, 0, $4, $4, $7, $5, $7, NULL)
             ON CONFLICT (tenant, owner, id) DO UPDATE SET updated_at = $4, state = $5
             WHERE conversations.state = $6",
            self.key(params![time::now(), Value::message(new), Value::message(old), Vec::new()]),
        );
        self.db.commit(batch).await.map(drop)
    }

    /// Deletes the conversation with its episodes, and refuses from now on the turns that have
    /// been accepted. Returns whether any of it had been stored.
    pub async fn delete(self) -> Result<bool> {
        let Caller { tenant, user, .. } = self.caller;
        let (episodes, mut batch, now) =
            (episodes::of_user(tenant, user), Batch::new(), time::now());
        // A turn locks the partition first too. So it either commits before this, or is refused.
        episodes.lock(&mut batch);
        episodes.delete(
            &mut batch,
            "e.id IN (SELECT run_id FROM turns WHERE tenant = $1 AND owner = $3 AND conversation = $4
                UNION ALL SELECT run_id FROM branch_turns
                WHERE tenant = $1 AND owner = $3 AND conversation = $4)",
            params![user, self.id],
        );
        for table in PARTS {
            let sql = format!(
                "DELETE FROM {table} WHERE tenant = $1 AND owner = $2 AND conversation = $3"
            );
            batch.execute(sql, self.key(vec![]));
        }
        batch.execute(
            "DELETE FROM conversations WHERE tenant = $1 AND owner = $2 AND id = $3 RETURNING id",
            self.key(vec![]),
        );
        batch.execute(
            "INSERT INTO deleted_conversations VALUES ($1, $2)
             ON CONFLICT (id) DO UPDATE SET deleted_at = $2",
            params![self.digest(), now],
        );
        batch.execute(
            "DELETE FROM deleted_conversations WHERE deleted_at < $1",
            params![now - LATE_TURNS.as_millis() as i64],
        );
        Ok(!self.db.commit(batch).await?.is_empty())
    }

    pub async fn was_deleted_since(self, time: i64) -> Result<bool> {
        let sql = "SELECT 1 FROM deleted_conversations WHERE id = $1 AND deleted_at >= $2";
        Ok(self.db.first(sql, params![self.digest(), time]).await?.is_some())
    }

    fn digest(self) -> String {
        hex::encode(hash::<16>(&[&self.caller.tenant, &self.caller.user, self.id]))
    }
}

/// A turn's messages, ready to be stored.
pub struct TurnBody {
    count: i64,
    title: String,
    encoded: Vec<u8>,
}

impl TurnBody {
    pub fn new(messages: Vec<Message>, memory_ids: Vec<String>) -> Self {
        let mut texts = messages.iter().map(|message| clip(&message.text, 200));
        let title = texts.find(|text| !text.is_empty()).unwrap_or_default().to_owned();
        Self {
            count: messages.len() as i64,
            title,
            encoded: Body { messages, memory_ids }.encode_to_vec(),
        }
    }
}

/// Where a list of conversations goes on: after this time of change and this id.
pub struct Cursor(i64, String);

impl FromStr for Cursor {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (time, id) = text.split_once(' ').ok_or(())?;
        Ok(Self(time.parse().map_err(drop)?, id.to_owned()))
    }
}

/// A page of the user's conversations, and the next page's token.
pub async fn list(
    db: &Db,
    caller: &Caller,
    after: Option<Cursor>,
    size: usize,
) -> Result<(Vec<Conversation>, String)> {
    let Cursor(time, id) = after.unwrap_or(Cursor(i64::MAX, String::new()));
    let sql = format!(
        "SELECT {OUTLINE} FROM conversations
         WHERE tenant = $1 AND owner = $2 AND (updated_at, id) < ($3, $4)
         ORDER BY updated_at DESC, id DESC LIMIT $5"
    );
    let rows = db.query(sql, params![&caller.tenant, &caller.user, time, id, size as i64 + 1]);
    let mut found = rows.await?.iter().map(outline).collect::<Result<Vec<_>>>()?;
    let token = page::finish(&mut found, size, |last| {
        format!("{} {}", time::millis(&last.update_time.unwrap_or_default()), last.id)
    });
    Ok((found, token))
}

/// Deletes all of a user's conversations.
pub fn erase(batch: &mut Batch, tenant: &str, user: &str) {
    batch.execute(
        "DELETE FROM conversations WHERE tenant = $1 AND owner = $2",
        params![tenant, user],
    );
    for table in PARTS {
        let sql = format!("DELETE FROM {table} WHERE tenant = $1 AND owner = $2");
        batch.execute(sql, params![tenant, user]);
    }
}

fn outline(row: &Row) -> Result<Conversation> {
    Ok(Conversation {
        id: row.get(0)?,
        create_time: Some(timestamp(row.get(1)?)),
        agent: row.get(2)?,
        turns: row.get(3)?,
        update_time: Some(timestamp(row.get(4)?)),
        title: String::from_utf8_lossy(row.get(5)?).into_owned(),
        untrusted: row.message::<Layout>(6)?.untrusted,
        ..Default::default()
    })
}
