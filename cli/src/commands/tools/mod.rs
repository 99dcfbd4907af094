//! `reins tools`

mod backtest;
mod import;

use anyhow::{Result, bail};
use reins_proto::v1::tool_service_client::ToolServiceClient;
use reins_proto::v1::{ListToolsRequest, ListToolsResponse, RunSpec, SearchToolsRequest, ToolInfo};
use serde_json::{Map, Value};

use super::flags::parse_pair;
use crate::client::{Context, pages};
use crate::error::BadInput;
use crate::follow::{self, StartOptions};
use crate::output::{self, Table, enum_word};
use crate::text_file::read_text;

const DESCRIPTION_COLUMNS: usize = 60;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List tools, those of MCP servers and executors included
    List {
        /// Only names that match, as in an agent's tool list: `crm_*`
        #[arg(value_name = "PATTERN")]
        patterns: Vec<String>,
    },
    /// Call one tool, with the usual permissions and approvals
    Call {
        name: String,
        /// The arguments as a JSON object, or `-` to read them from standard input
        #[arg(default_value = "{}", value_name = "JSON")]
        arguments: String,
        /// A value for the tool's `bind` and rules. Repeat for more
        #[arg(long = "var", value_name = "KEY=VALUE", value_parser = parse_pair)]
        variables: Vec<(String, String)>,
        #[command(flatten)]
        options: StartOptions,
    },
    /// Find the tools that fit a task
    Search {
        query: String,
        /// How many to show, at most 100
        #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(i32).range(1..=100))]
        limit: i32,
    },
    /// Print Tool resources for the operations of an OpenAPI 3.0 or 3.1 description
    Import(import::Args),
    /// Show what a tool's rules would have decided on past calls, before they are applied
    Backtest(backtest::Args),
}

pub async fn run(args: Args, cx: &Context) -> Result<()> {
    match args.action {
        Action::List { patterns } => list(cx, patterns).await,
        Action::Call { name: tool, arguments: input, variables, options } => {
            let variables = variables.into_iter().collect();
            call(cx, RunSpec { tool, input, variables, ..Default::default() }, options).await
        }
        Action::Search { query, limit } => search(cx, query, limit).await,
        Action::Import(args) => import::run(&args, cx),
        Action::Backtest(args) => backtest::run(args, cx).await,
    }
}

async fn list(cx: &Context, patterns: Vec<String>) -> Result<()> {
    let mut client = ToolServiceClient::new(cx.connect().await?);
    let mut warnings = Vec::new();
    let tools = pages(usize::MAX, async |page_token| {
        let (patterns, on_behalf_of) = (patterns.clone(), cx.on_behalf_of());
        let request = ListToolsRequest {
            pinned_revision: 0,
            page_size: 1000,
            page_token,
            patterns,
            on_behalf_of,
        };
        let page = client.list_tools(request).await?.into_inner();
        warnings = page.warnings;
        Ok((page.tools, page.next_page_token))
    })
    .await?;
    if cx.json {
        return output::json(&ListToolsResponse { tools, warnings, ..Default::default() });
    }
    let mut table = Table::new(["NAME", "SOURCE", "EFFECT", "APPROVAL", "DESCRIPTION"]);
    for tool @ ToolInfo { name, description, .. } in &tools {
        let (source, effect) = (enum_word(tool.source()), enum_word(tool.effect()));
        let description = output::line(description, DESCRIPTION_COLUMNS);
        table.row([name, &source, &effect, &enum_word(tool.approval()), &description]);
    }
    table.print("No tools. Define a Tool or an McpServer with `reins apply`.");
    output::warn(&warnings);
    Ok(())
}

async fn call(cx: &Context, spec: RunSpec, options: StartOptions) -> Result<()> {
    let input = if spec.input == "-" { read_text("-".as_ref(), 1)? } else { spec.input };
    if let Err(error) = serde_json::from_str::<Map<String, Value>>(&input) {
        let example = r#"'{"city": "Paris"}'"#;
        bail!(BadInput(format!("the arguments must be a JSON object, as in {example}: {error}")));
    }
    follow::start(cx, RunSpec { input, ..spec }, options).await
}

async fn search(cx: &Context, query: String, limit: i32) -> Result<()> {
    let on_behalf_of = cx.on_behalf_of();
    let request = SearchToolsRequest { query, limit, on_behalf_of, ..Default::default() };
    let mut client = ToolServiceClient::new(cx.connect().await?);
    let response = client.search_tools(request).await?.into_inner();
    if cx.json {
        return output::json(&response);
    }
    let mut table = Table::new(["NAME", "SCORE", "DESCRIPTION"]);
    for hit in &response.hits {
        let description = output::line(&hit.description, DESCRIPTION_COLUMNS);
        table.row([&hit.name, &format!("{:.2}", hit.score), &description]);
    }
    table.print("No tool fits. Try other words, or `reins tools list`.");
    output::warn(&response.warnings);
    Ok(())
}
