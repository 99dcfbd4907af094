//! `reins memory`

mod import;
mod jsonl;

use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Result, bail};
use reins_proto::v1::long_term_memory_service_client::LongTermMemoryServiceClient;
use reins_proto::v1::{
    CreateMemoryRequest, DeleteMemoryRequest, Episode, GetMemoryRequest, ListMemoriesRequest,
    ListMemoriesResponse, Memory, SearchEpisodesRequest, SearchMemoriesRequest,
};

use crate::client::{Context, pages};
use crate::error::BadInput;
use crate::keyboard;
use crate::output::{self, Style, Table};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// Act on the memories that the whole tenant shares. A search always includes them
    #[arg(long, global = true)]
    shared: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Remember a fact
    Add {
        text: String,
        /// The memory's id. New text under an id that exists corrects that memory
        #[arg(long)]
        id: Option<String>,
        /// The memory that this one corrects
        #[arg(long, value_name = "ID")]
        replaces: Option<String>,
        /// Forget it after this long, such as 30d
        #[arg(long, value_name = "DURATION")]
        ttl: Option<humantime::Duration>,
    },
    /// Remember each line of a JSON Lines file: `text`, and optionally `id`, `speaker` and `time`
    Import {
        /// The file, or - for standard input
        file: PathBuf,
    },
    /// Find memories, the best first
    Search {
        query: String,
        /// The most to list, up to 100
        #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(i32).range(1..=100))]
        limit: i32,
    },
    /// List memories, the newest first
    List {
        /// Include those that have been corrected
        #[arg(long)]
        all: bool,
        /// The most to list [default: all]
        #[arg(long)]
        limit: Option<usize>,
    },
    /// Show a memory in full, with those that it corrected
    Show { id: String },
    /// Delete a memory and those that it corrected or, given only --user, all of that user's data
    Forget { id: Option<String> },
    /// Find past runs whose task was like this one
    Episodes {
        query: String,
        /// Only runs of this agent
        #[arg(long)]
        agent: Option<String>,
        /// The most to list, up to 100
        #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(i32).range(1..=100))]
        limit: i32,
    },
}

pub async fn run(Args { action, shared }: Args, cx: &Context) -> Result<()> {
    let mut client = LongTermMemoryServiceClient::new(cx.connect().await?);
    let on_behalf_of = cx.on_behalf_of();
    match action {
        Action::Add { text, id, replaces, ttl } => {
            let expiry = ttl.map(|ttl| SystemTime::now().checked_add(*ttl));
            let expiry = expiry.map(|time| time.ok_or(BadInput("--ttl is too long".into())));
            let expire_time = expiry.transpose()?.map(Into::into);
            let (id, replaces) = (id.unwrap_or_default(), replaces.unwrap_or_default());
            let memory = Some(Memory { id, text, expire_time, ..Default::default() });
            let request = CreateMemoryRequest { memory, replaces, shared, on_behalf_of };
            let response = client.create_memory(request).await?.into_inner();
            let memory = response.memory.unwrap_or_default();
            if cx.json {
                return output::json(&memory);
            }
            outln!("{} as {}", if response.merged { "Known" } else { "Remembered" }, memory.id);
        }
        Action::Import { file } => import::run(&file, shared, client, cx).await?,
        Action::Search { query, limit } => {
            let request = SearchMemoriesRequest { query, limit, on_behalf_of };
            let response = client.search_memories(request).await?.into_inner();
            output::warn(&response.warnings);
            if cx.json {
                return output::json(&response);
            }
            print_memories(&response.memories, "No memory matches.");
        }
        Action::List { all, limit } => {
            let limit = limit.unwrap_or(usize::MAX);
            let memories = pages(limit, async |page_token| {
                let request = ListMemoriesRequest {
                    page_size: limit.min(1000) as i32,
                    page_token,
                    shared,
                    show_superseded: all,
                    on_behalf_of: cx.on_behalf_of(),
                };
                let page = client.list_memories(request).await?.into_inner();
                Ok((page.memories, page.next_page_token))
            })
            .await?;
            if cx.json {
                return output::json(&ListMemoriesResponse { memories, ..Default::default() });
            }
            print_memories(&memories, "No memories. Add one with `reins memory add TEXT`.");
        }
        Action::Show { id } => {
            let request = GetMemoryRequest { id, shared, on_behalf_of };
            let response = client.get_memory(request).await?.into_inner();
            if cx.json {
                return output::json(&response);
            }
            for memory in response.memory.iter().chain(&response.history) {
                let heading = format!(
                    "{}  {}  {}\n",
                    memory.id,
                    output::time(memory.event_time),
                    source(memory)
                );
                output::print(Style::Faint, &heading);
                outln!("{}", said(memory));
            }
        }
        Action::Forget { id: None } => forget_user(shared, cx).await?,
        Action::Forget { id: Some(id) } => {
            let request = DeleteMemoryRequest { id: id.clone(), shared, on_behalf_of };
            let response = client.delete_memory(request).await?.into_inner();
            if cx.json {
                return output::json(&response);
            }
            outln!("Memory {id} forgotten");
        }
        Action::Episodes { query, agent, limit } => {
            let agent = agent.unwrap_or_default();
            let request = SearchEpisodesRequest { query, limit, agent, on_behalf_of };
            let response = client.search_episodes(request).await?.into_inner();
            output::warn(&response.warnings);
            if cx.json {
                return output::json(&response);
            }
            print_episodes(&response.episodes);
        }
    }
    Ok(())
}

async fn forget_user(shared: bool, cx: &Context) -> Result<()> {
    let (Some(user), false) = (cx.user.clone(), shared) else {
        bail!(BadInput("give a memory's id, or --user ID alone to forget that whole user".into()));
    };
    if keyboard::is_present() {
        let question = format!("Erase all runs, conversations and memories of {user}? [y/N] ");
        let answer = keyboard::ask(&question).await?.unwrap_or_default();
        if !matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
            bail!("nothing was erased");
        }
    }
    super::users::forget(user, cx).await
}

fn said(memory: &Memory) -> String {
    match memory.speaker.as_str() {
        "" => memory.text.clone(),
        speaker => format!("{speaker}: {}", memory.text),
    }
}

fn source(memory: &Memory) -> String {
    let mut parts = vec![memory.source.clone()];
    parts.extend(memory.shared.then(|| "shared".into()));
    parts.extend(memory.untrusted.then(|| "untrusted".into()));
    parts.extend(memory.expire_time.map(|time| format!("until {}", output::time(Some(time)))));
    if !memory.superseded_by.is_empty() {
        parts.push(format!("corrected by {}", memory.superseded_by));
    }
    parts.join(", ")
}

fn print_memories(memories: &[Memory], if_empty: &str) {
    let mut table = Table::new(["ID", "TIME", "SOURCE", "TEXT"]);
    for memory in memories {
        let (time, text) = (output::time(memory.event_time), output::line(&said(memory), 100));
        table.row([&memory.id, &time, &source(memory), &text]);
    }
    table.print(if_empty);
}

fn print_episodes(episodes: &[Episode]) {
    let mut table = Table::new(["RUN", "AGENT", "ENDING", "FEEDBACK", "TOOLS", "TASK"]);
    for episode in episodes {
        let feedback = episode.feedback.as_ref().map_or("-".into(), |it| it.score.to_string());
        let tools: Vec<_> = episode.steps.iter().map(|step| step.tool.as_str()).collect();
        let (tools, task) = (output::line(&tools.join(","), 40), output::line(&episode.task, 60));
        let ending = output::enum_word(episode.ending());
        table.row([&episode.run_id, &episode.agent, &ending, &feedback, &tools, &task]);
    }
    table.print("No past run is like that.");
}
