//! `reins demo`: a throwaway mesh with the agent of `examples/demo`.

mod model;
mod office;
mod tour;

use std::fs::{self, Permissions};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context as _, Result, ensure};
use reins_mesh::Service;
use reins_mesh::pki::write_private;
use reins_proto::v1::long_term_memory_service_client::LongTermMemoryServiceClient;
use reins_proto::v1::secret_service_client::SecretServiceClient;
use reins_proto::v1::{ImportMemoriesRequest, Memory};
use tokio::net::TcpListener;

use super::apply;
use crate::client::Context;
use crate::document::resource::Files;
use crate::error::{BadInput, Exit};
use crate::home::Home;
use crate::launcher::{Mesh, Options, StopSignals, parse_member};
use crate::output::{self, Style};

const RESOURCES: &str = include_str!("../../../../examples/demo/scheduler.yaml");
const MEMORIES: &str = include_str!("../../../../examples/demo/memories.jsonl");
/// Where those resources expect their tools.
const OFFICE: &str = "127.0.0.1:7480";

#[derive(clap::Args)]
pub struct Args {
    /// Ask this in place of the demo's own questions
    question: Option<String>,
    /// A real model: openai, anthropic or deepseek, with its key in OPENAI_API_KEY and so on
    #[arg(long, value_name = "PROVIDER[:MODEL]")]
    model: Option<String>,
    /// Leave the mesh running until Ctrl-C, to try other commands on it
    #[arg(long)]
    keep: bool,
    /// Use your own implementation of a service, which has its certificate from `reins certs init`
    #[arg(long = "replace", value_name = "SERVICE=ADDR", value_parser = parse_member)]
    replacements: Vec<(Service, String)>,
    /// Only serve the demo's tools, for the files of examples/demo on a mesh of your own
    #[arg(long, conflicts_with_all = ["question", "model", "keep", "replacements"])]
    tools_only: bool,
}

pub async fn run(args: Args, cx: &Context) -> Result<()> {
    if args.tools_only {
        let listener =
            TcpListener::bind(OFFICE).await.context(format!("cannot listen on {OFFICE}"))?;
        outln!("The demo's tools are at http://{OFFICE}");
        return Ok(office::serve(listener).await?);
    }
    let model = model::choose(args.model.as_deref())?;
    let any_port = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    let listener = TcpListener::bind(any_port).await?;
    let office = listener.local_addr()?;
    tokio::spawn(office::serve(listener));

    let mut signals = StopSignals::listen()?;
    let mut folder = tempfile::Builder::new();
    let folder =
        folder.prefix("reins-demo-").permissions(Permissions::from_mode(0o700)).tempdir()?;
    let home = Home::new(folder.path());
    if !args.replacements.is_empty() {
        borrow_authority(&cx.home()?, &home)?;
    }
    let options = Options { replacements: args.replacements, ..options(any_port) };
    let mut mesh = Mesh::start(home, &options)?;
    let show = async {
        mesh.ready().await?;
        let admin = Context { json: cx.json, ..mesh.admin()? };
        set_up(&admin, &model, office).await?;
        tour::give(&admin, &model.introduction, args.question).await?;
        if args.keep {
            mesh.publish()?;
            let home = folder.path().display();
            let hint = format!(
                "\nThe mesh runs until Ctrl-C. In another terminal:\n  export REINS_HOME={home}\n  reins chat scheduler\n  reins console"
            );
            output::note(Style::Plain, &hint);
            match mesh.tend().await {}
        }
        Ok(())
    };
    let result = tokio::select! {
        result = show => result,
        () = signals.next() => Err(Exit::Interrupted.into()),
    };
    mesh.stop(&mut signals).await;
    result
}

fn options(listen: SocketAddr) -> Options {
    Options {
        listen,
        hosts: Vec::new(),
        database: None,
        replacements: Vec::new(),
        replicas: Vec::new(),
        // Two memories can be searched by their words, with nothing to download.
        defaults: vec![
            ("REINS_LOG", "error"),
            ("REINS_LOG_FORMAT", "text"),
            ("REINS_EMBEDDING_MODEL", "off"),
        ],
    }
}

/// Has the demo's mesh use the CA that a replacement has its certificate from.
fn borrow_authority(lender: &Home, demo: &Home) -> Result<()> {
    let root = lender.root().display();
    let problem = format!("--replace needs the CA in {root}; make one with `reins certs init`");
    ensure!(lender.ca().exists(), BadInput(problem));
    for name in ["ca.crt", "ca.key"] {
        let path = lender.certs().join(name);
        let pem = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        write_private(&demo.certs().join(name), pem)?;
    }
    Ok(())
}

/// Stores the demo's secret, resources and memories, as the example's README tells a user to.
async fn set_up(admin: &Context, model: &model::Choice, office: SocketAddr) -> Result<()> {
    let connection = admin.connect().await?;
    if let Some(secret) = &model.secret {
        SecretServiceClient::new(connection.clone()).set_secret(secret.clone()).await?;
    }
    let resources = RESOURCES.replace(OFFICE, &office.to_string());
    let mut files = Files::parse([("scheduler.yaml", resources.as_str())])?;
    files.resources.push(model.resource.clone());
    apply::apply(connection.clone(), &files).await?;

    let mut memories = Vec::new();
    for line in MEMORIES.lines() {
        let fact: serde_json::Value = serde_json::from_str(line)?;
        memories.push(Memory {
            text: fact["text"].as_str().unwrap_or_default().into(),
            ..Default::default()
        });
    }
    let request = ImportMemoriesRequest { memories, ..Default::default() };
    LongTermMemoryServiceClient::new(connection).import_memories(request).await?;
    Ok(())
}
