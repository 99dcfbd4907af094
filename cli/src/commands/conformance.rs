//! `reins conformance`

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::pin::pin;

use anyhow::{Result, ensure};
use futures::StreamExt;
use reins_conformance::{Target, Verdict};
use reins_mesh::Service;
use serde_json::json;

use crate::client::Context;
use crate::error::{BadInput, Exit};
use crate::launcher::{Record, parse_address, parse_inner, parse_member};
use crate::output::{self, Style};

#[derive(clap::Args)]
pub struct Args {
    /// The contract: runtime, tool-registry, tool-executor, memory or evaluator
    #[arg(value_parser = parse_inner)]
    service: Service,
    /// Where the implementation listens, as HOST:PORT
    #[arg(value_name = "ADDR", value_parser = parse_address)]
    address: String,
    /// Run only the checks whose names contain this
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    /// The folder with a folder of certificates for each service [default: the local mesh's]
    #[arg(long, value_name = "DIR")]
    certs: Option<PathBuf>,
    /// A service that the one under test calls [default: the local mesh's]
    #[arg(long = "peer", value_name = "SERVICE=ADDR", value_parser = parse_member)]
    peers: Vec<(Service, String)>,
    /// Where the checks serve their HTTP tools. Executors must be able to reach it
    #[arg(long, default_value = "127.0.0.1:0", value_name = "IP:PORT")]
    witness: SocketAddr,
}

pub async fn run(args: Args, cx: &Context) -> Result<()> {
    let (mut checks, only) = (reins_conformance::checks(args.service), args.only.as_deref());
    checks.retain(|check| check.name().contains(only.unwrap_or_default()));
    ensure!(!checks.is_empty(), BadInput("no check's name contains the text of --only".into()));

    let mut verdicts = pin!(reins_conformance::run(target(&args, cx)?, checks).await?);
    let (mut results, mut counts) = (Vec::new(), BTreeMap::<_, usize>::new());
    while let Some((check, verdict)) = verdicts.next().await {
        let (style, word, detail) = match verdict {
            Verdict::Passed => (Style::Good, "passed", String::new()),
            Verdict::Failed(why) => (Style::Bad, "failed", why),
            Verdict::Skipped(why) => (Style::Attention, "skipped", why),
        };
        if !cx.json {
            output::print(style, &format!("{word:9}"));
            outln!("{}", check.name());
            detail.lines().for_each(|line| outln!("{:11}{line}", ""));
        }
        *counts.entry(word).or_default() += 1;
        results.push(json!({"name": check.name(), "verdict": word, "detail": detail}));
    }

    let [passed, failed, skipped] =
        ["passed", "failed", "skipped"].map(|word| counts.get(word).copied().unwrap_or(0));
    if cx.json {
        let report =
            json!({"passed": passed, "failed": failed, "skipped": skipped, "checks": results});
        output::print_json(&report);
    } else {
        let (service, address) = (args.service, args.address);
        outln!(
            "\nThe {service} at {address}: {passed} passed, {failed} failed, {skipped} skipped."
        );
    }
    ensure!(failed == 0, Exit::Failure);
    Ok(())
}

fn target(args: &Args, cx: &Context) -> Result<Target> {
    let certs = args.certs.clone().map_or_else(|| cx.home().map(|home| home.certs()), Ok)?;
    ensure!(
        certs.is_dir(),
        BadInput(format!(
            "there are no certificates in {}; make them with `reins certs init`, or set --certs",
            certs.display()
        ))
    );
    ensure!(
        !args.witness.ip().is_unspecified(),
        BadInput("--witness needs the IP address at which executors reach this machine".into())
    );

    let mut addresses = BTreeMap::from([(args.service, args.address.clone())]);
    for &peer in reins_conformance::peers_needed(args.service) {
        let given = args.peers.iter().rfind(|(service, _)| *service == peer);
        let address = given.map(|(_, address)| address.clone()).or_else(|| in_local_mesh(cx, peer));
        let missing = format!(
            "these checks also need the {peer} that the {} calls; start `reins up`, or set --peer \
             {peer}=HOST:PORT",
            args.service
        );
        addresses.insert(peer, address.ok_or(BadInput(missing))?);
    }
    Ok(Target { service: args.service, addresses, certs, witness: args.witness })
}

/// Where the local mesh finds a service, whether that is built in or a replacement.
fn in_local_mesh(cx: &Context, service: Service) -> Option<String> {
    let member = Record::read_all(&cx.home().ok()?).pop()?;
    let mut peers = member.env.get("REINS_PEERS")?.split(' ');
    peers.find_map(|peer| peer.strip_prefix(&format!("{service}="))).map(str::to_owned)
}
