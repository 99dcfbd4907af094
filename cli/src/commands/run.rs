//! `reins run`

use std::path::Path;

use anyhow::Result;
use reins_proto::v1::RunSpec;

use super::flags::parse_pair;
use crate::client::Context;
use crate::follow::{self, StartOptions};
use crate::text_file::read_text;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    turn: Turn,
    /// What to ask, or - to read it from standard input
    text: String,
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
    /// An earlier version of the agent
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(1..))]
    agent_version: Option<i64>,
    /// The user's time zone, such as Asia/Shanghai [default: this machine's]
    #[arg(long, value_name = "ZONE")]
    time_zone: Option<String>,
    /// A note of your own on the run. Repeat for more
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = parse_pair)]
    labels: Vec<(String, String)>,
}

impl Turn {
    pub fn spec(&self, input: String) -> RunSpec {
        RunSpec {
            agent: self.agent.clone(),
            input,
            conversation_id: self.session.clone().unwrap_or_default(),
            time_zone: self.time_zone.clone().unwrap_or_else(follow::local_time_zone),
            agent_version: self.agent_version.unwrap_or(0),
            labels: self.labels.iter().cloned().collect(),
            ..Default::default()
        }
    }
}

pub async fn run(args: Args, cx: &Context) -> Result<()> {
    let input = match args.text.as_str() {
        "-" => read_text(Path::new("-"), 4)?.trim_end().to_owned(),
        _ => args.text,
    };
    follow::start(cx, args.turn.spec(input), args.start).await
}
