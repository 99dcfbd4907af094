//! `reins conversations`

use anyhow::Result;
use reins_proto::v1::conversation_service_client::ConversationServiceClient;
use reins_proto::v1::{
    AddReplyRequest, Conversation, ConversationMessage, DeleteConversationRequest,
    GetConversationRequest, ListConversationMessagesRequest, ListConversationMessagesResponse,
    ListConversationsRequest, ListConversationsResponse, Message, Role, RunState,
    UpdateConversationStateRequest,
};

use super::flags::parse_pair;
use crate::client::{Context, pages};
use crate::output::{self, Style, Table};
use crate::{attachment, follow};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List conversations, the latest first
    List {
        /// The most to list
        #[arg(long, default_value_t = 50)]
        limit: usize,
    },
    /// Print a conversation's messages
    Show {
        id: String,
        /// The branch [default: the current one]
        #[arg(long, value_name = "ID")]
        branch: Option<String>,
    },
    /// List the branches that forks have given a conversation
    Branches { id: String },
    /// Add a person's reply to a conversation, without a model call
    Reply {
        id: String,
        text: String,
        /// The person's name
        #[arg(long, value_name = "NAME")]
        author: String,
        /// The branch [default: the current one]
        #[arg(long, value_name = "ID")]
        branch: Option<String>,
    },
    /// Print or change the values that the model is shown with each message of a conversation
    State {
        id: String,
        /// A value to set
        #[arg(value_name = "KEY=VALUE", value_parser = parse_pair)]
        values: Vec<(String, String)>,
        /// A key to remove
        #[arg(long, value_name = "KEY")]
        remove: Vec<String>,
    },
    /// Delete a conversation. Its runs stay
    Delete { id: String },
}

pub async fn run(args: Args, cx: &Context) -> Result<()> {
    let mut client = ConversationServiceClient::new(cx.connect().await?)
        .max_decoding_message_size(reins_mesh::MAX_MESSAGE);
    match args.action {
        Action::List { limit } => {
            let conversations = pages(limit, async |page_token| {
                let (page_size, on_behalf_of) = (limit.min(1000) as i32, cx.on_behalf_of());
                let request = ListConversationsRequest { page_size, page_token, on_behalf_of };
                let page = client.list_conversations(request).await?.into_inner();
                Ok((page.conversations, page.next_page_token))
            })
            .await?;
            if cx.json {
                let response = ListConversationsResponse { conversations, ..Default::default() };
                return output::json(&response);
            }
            print_table(&conversations);
        }
        Action::Show { id, branch } => {
            let messages = pages(usize::MAX, async |page_token| {
                let request = ListConversationMessagesRequest {
                    conversation_id: id.clone(),
                    branch: branch.clone().unwrap_or_default(),
                    page_size: 1000,
                    page_token,
                    on_behalf_of: cx.on_behalf_of(),
                };
                let page = client.list_conversation_messages(request).await?.into_inner();
                Ok((page.messages, page.next_page_token))
            })
            .await?;
            if cx.json {
                let response = ListConversationMessagesResponse { messages, ..Default::default() };
                return output::json(&response);
            }
            print_messages(&messages);
        }
        Action::Branches { id: conversation_id } => {
            let request = GetConversationRequest {
                conversation_id,
                on_behalf_of: cx.on_behalf_of(),
                ..Default::default()
            };
            let conversation = client
                .get_conversation(request)
                .await?
                .into_inner()
                .conversation
                .unwrap_or_default();
            if cx.json {
                return output::json(&conversation);
            }
            let mut table = Table::new(["BRANCH", "CURRENT", "PARENT", "FORK OF", "CREATED"]);
            for it in &conversation.branches {
                let current = if it.current { "yes" } else { "" };
                table.row([
                    &it.id,
                    &current,
                    &it.parent,
                    &it.source_run_id,
                    &output::time(it.create_time.or(conversation.create_time)),
                ]);
            }
            table.print("It has only the branch `main`. Make another with `reins runs fork`.");
        }
        Action::Reply { id: conversation_id, text, author, branch } => {
            let (branch, on_behalf_of) = (branch.unwrap_or_default(), cx.on_behalf_of());
            let request = AddReplyRequest {
                conversation_id,
                text,
                author,
                branch,
                on_behalf_of,
                ..Default::default()
            };
            let added = follow::client(cx.connect().await?).add_reply(request).await?;
            let run = added.into_inner().run.unwrap_or_default();
            if cx.json {
                return output::json(&run);
            }
            outln!(
                "{}",
                if run.state().is_final() {
                    "Added"
                } else {
                    "It is added once the turn before it has ended"
                }
            );
        }
        Action::State { id: conversation_id, values, remove: remove_keys } => {
            let on_behalf_of = cx.on_behalf_of();
            let conversation = if values.is_empty() && remove_keys.is_empty() {
                let request =
                    GetConversationRequest { conversation_id, on_behalf_of, ..Default::default() };
                client.get_conversation(request).await?.into_inner().conversation
            } else {
                let values = values.into_iter().collect();
                let request = UpdateConversationStateRequest {
                    conversation_id,
                    values,
                    remove_keys,
                    on_behalf_of,
                };
                client.update_conversation_state(request).await?.into_inner().conversation
            };
            let conversation = conversation.unwrap_or_default();
            if cx.json {
                return output::json(&conversation);
            }
            let mut state = Vec::from_iter(conversation.state);
            state.sort();
            state.iter().for_each(|(key, value)| outln!("{key}={value}"));
        }
        Action::Delete { id } => {
            let (conversation_id, on_behalf_of) = (id.clone(), cx.on_behalf_of());
            let request = DeleteConversationRequest { conversation_id, on_behalf_of };
            let response = client.delete_conversation(request).await?.into_inner();
            if cx.json {
                return output::json(&response);
            }
            outln!("Conversation {id} deleted");
        }
    }
    Ok(())
}

fn print_table(conversations: &[Conversation]) {
    let mut table = Table::new(["ID", "AGENT", "TURNS", "UPDATED", "FIRST MESSAGE"]);
    for it in conversations {
        let (updated, title) = (output::time(it.update_time), output::line(&it.title, 60));
        table.row([&it.id, &it.agent, &it.turns, &updated, &title]);
    }
    table.print("No conversations. Begin one with `reins chat AGENT`.");
}

pub fn print_messages(messages: &[ConversationMessage]) {
    for turn in messages.chunk_by(|a, b| a.run_id == b.run_id) {
        turn.iter().flat_map(|it| &it.message).for_each(print_message);
        if turn[0].state() != RunState::Unspecified {
            let state = output::enum_word(turn[0].state());
            output::print(Style::Attention, &format!("  (run {} is {state})\n", turn[0].run_id));
        }
    }
}

fn print_message(message: &Message) {
    let aside =
        |text: String| output::print(Style::Faint, &format!("  {}\n", output::line(&text, 120)));
    for line in message.note.lines().filter_map(|line| line.strip_prefix("[Reins: ")) {
        output::print(Style::Faint, &format!("  ({})\n", line.trim_end_matches(']')));
    }
    match message.role() {
        Role::Tool => aside(format!("← {}", output::unescape(&message.text))),
        _ if message.text.is_empty() => {}
        role => {
            let speaker = Some(message.author.clone()).filter(|author| !author.is_empty());
            output::print(
                Style::Strong,
                &format!("{}: ", speaker.unwrap_or_else(|| output::enum_word(role))),
            );
            outln!("{}", message.text);
        }
    }
    message.attachments.iter().for_each(|it| aside(format!("+ {}", attachment::describe(it))));
    for call in &message.tool_calls {
        aside(format!("→ {} {}", call.name, output::unescape(&call.arguments)));
    }
}
