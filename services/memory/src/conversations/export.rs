//! A user's conversations, as `ReadUser` gives them.

use reins_mesh::export::{Section, record};
use reins_proto::time::timestamp;
use reins_proto::v1::user_record::Kind;
use reins_proto::v1::{Conversation, ConversationMessage, Message, UserRecord};
use reins_store::{Result, Row};

use super::{Body, OUTLINE, State, outline};
use crate::context::Layout;

pub fn sections() -> [Section; 3] {
    let of = |columns: &str, table: &str| {
        format!("SELECT {columns} FROM {table} WHERE tenant = $1 AND owner = $2")
    };
    let turn = "until AS n, conversation, run_id, started_at, body";
    let head = format!("{OUTLINE}, state");
    [
        Section { sql: of(&head, "conversations"), rows: 100, read: conversation },
        Section {
            sql: of(&format!("conversation AS a, {turn}, ''"), "turns"),
            rows: 8,
            read: messages,
        },
        Section {
            sql: of(&format!("branch AS a, {turn}, branch"), "branch_turns"),
            rows: 8,
            read: messages,
        },
    ]
}

fn conversation(row: &Row) -> Result<Vec<UserRecord>> {
    let Layout { summary, addressed_agent, .. } = row.message(6)?;
    Ok(record(Kind::Conversation(Conversation {
        state: row.message::<State>(7)?.values.into_iter().collect(),
        summary,
        addressed_agent,
        ..outline(row)?
    })))
}

fn messages(row: &Row) -> Result<Vec<UserRecord>> {
    let convert = |message| {
        let message = ConversationMessage {
            run_id: row.get(3)?,
            create_time: Some(timestamp(row.get(4)?)),
            message: Some(Message { provider_data: None, ..message }),
            ..Default::default()
        };
        let kind = Some(Kind::Message(message));
        Ok(UserRecord { parent_id: row.get(2)?, branch: row.get(6)?, kind })
    };
    row.message::<Body>(5)?.messages.into_iter().map(convert).collect()
}
