//! `reins run`

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use reins_proto::v1::{ClientTool, RunSpec};

use super::flags::parse_pair;
use crate::attachment::Attach;
use crate::client::Context;
use crate::document::{self, Data, Node, Problem};
use crate::follow::{self, StartOptions};
use crate::text_file::read_text;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    turn: Turn,
    /// What to ask, or - to read it from standard input
    text: String,
    #[command(flatten)]
    attach: Attach,
    /// Tools that you run yourself, as a YAML or JSON list; see `reins runs complete`
    #[arg(long, value_name = "FILE")]
    client_tools: Option<PathBuf>,
    #[command(flatten)]
    start: StartOptions,
}

// What `run` and `chat` share.
#[derive(clap::Args)]
pub struct Turn {
    pub agent: String,
    /// Continue the conversation with this id, or begin it
    #[arg(long, value_name = "ID")]
    pub session: Option<String>,
    /// An earlier version of the agent or, for an admin, a draft
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(1..))]
    agent_version: Option<i64>,
    /// As an admin, run the newest version of the agent and of all that it needs, drafts included
    #[arg(long, conflicts_with = "agent_version")]
    draft: bool,
    /// The user's time zone, such as Asia/Shanghai [default: this machine's]
    #[arg(long, value_name = "ZONE")]
    time_zone: Option<String>,
    /// A note of your own on the run. Repeat for more
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = parse_pair)]
    labels: Vec<(String, String)>,
    /// A value for one of the agent's `variables`. Repeat for more
    #[arg(long = "var", value_name = "KEY=VALUE", value_parser = parse_pair)]
    variables: Vec<(String, String)>,
    /// The branch of the conversation to continue [default: its current one]
    #[arg(long, value_name = "ID", requires = "session")]
    pub branch: Option<String>,
}

impl Turn {
    pub fn spec(&self, input: String) -> RunSpec {
        RunSpec {
            agent: self.agent.clone(),
            input,
            conversation_id: self.session.clone().unwrap_or_default(),
            time_zone: self.time_zone.clone().unwrap_or_else(follow::local_time_zone),
            agent_version: self.agent_version.unwrap_or(0),
            draft: self.draft,
            labels: self.labels.iter().cloned().collect(),
            variables: self.variables.iter().cloned().collect(),
            branch: self.branch.clone().unwrap_or_default(),
            ..Default::default()
        }
    }
}

pub async fn run(args: Args, cx: &Context) -> Result<()> {
    let input = match args.text.as_str() {
        "-" => read_text(Path::new("-"), 4)?.trim_end().to_owned(),
        _ => args.text,
    };
    let client_tools =
        args.client_tools.as_deref().map(read_client_tools).transpose()?.unwrap_or_default();
    let spec =
        RunSpec { attachments: args.attach.read(cx).await?, client_tools, ..args.turn.spec(input) };
    follow::start(cx, spec, args.start).await
}

fn read_client_tools(path: &Path) -> Result<Vec<ClientTool>> {
    let name = path.display().to_string();
    let refuse = |problems: Vec<Problem>| {
        document::report_in(&name, "the client tools are invalid:", &problems)
    };
    let mut tools = Vec::new();
    for list in Node::parse(&read_text(path, 1)?).map_err(|problem| refuse(vec![problem]))? {
        let Data::List(items) = &list.data else {
            bail!(refuse(vec![Problem::new(list.line, "expected a list of tools")]));
        };
        for item in items {
            tools.push(document::decode(item).map_err(refuse)?);
        }
    }
    Ok(tools)
}
