//! `reins conversations`

use anyhow::Result;
use reins_proto::v1::conversation_service_client::ConversationServiceClient;
use reins_proto::v1::{
    Conversation, DeleteConversationRequest, GetConversationRequest,
    ListConversationMessagesRequest, ListConversationMessagesResponse, ListConversationsRequest,
    ListConversationsResponse, Message, Role, UpdateConversationStateRequest,
};

use super::flags::parse_pair;
use crate::client::{Context, pages};
use crate::output::{self, Style, Table};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List conversations, the latest first
    List {
        #[arg(long, default_value_t = 50)]
        limit: usize,
    },
    /// Print a conversation's messages
    Show { id: String },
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
    let mut client = ConversationServiceClient::new(cx.connect().await?);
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
        Action::Show { id } => {
            let messages = pages(usize::MAX, async |page_token| {
                let request = ListConversationMessagesRequest {
                    conversation_id: id.clone(),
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
            messages.iter().flat_map(|stored| &stored.message).for_each(print_message);
        }
        Action::State { id: conversation_id, values, remove: remove_keys } => {
            let on_behalf_of = cx.on_behalf_of();
            let conversation = if values.is_empty() && remove_keys.is_empty() {
                let request = GetConversationRequest { conversation_id, on_behalf_of };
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

fn print_message(message: &Message) {
    let aside =
        |text: String| output::print(Style::Faint, &format!("  {}\n", output::line(&text, 120)));
    match message.role() {
        Role::Tool => aside(format!("← {}", output::unescape(&message.text))),
        _ if message.text.is_empty() => {}
        role => {
            output::print(Style::Strong, &format!("{}: ", output::enum_word(role)));
            outln!("{}", message.text);
        }
    }
    for call in &message.tool_calls {
        aside(format!("→ {} {}", call.name, output::unescape(&call.arguments)));
    }
}
