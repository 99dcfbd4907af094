//! What a streamed answer costs by each protocol. All come by HTTP/2 with TLS.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;
use reins_proto::v1::{RunSpec, StreamRunRequest};
use serde_json::json;

use crate::mesh::Mesh;
use crate::stand_in::{self, WORDS};
use crate::usage::Usage;

const RPC: &str = "reins.v1.RunService/StreamRun";
const ROUNDS: usize = 5;
const RUNS: u32 = 96;
const AT_ONCE: usize = 24;

pub async fn measure(reins: &Path) -> Result<()> {
    let url = format!("{}/talking", stand_in::serve_apart().await?);
    let resources = json!([
        {"kind": "Model", "name": "main", "api": "openai-chat", "base_url": url, "model": "talking"},
        {"kind": "Agent", "name": "talker", "model": "main"},
    ]);
    let settings = [("REINS_EMBEDDING_MODEL", "off")];
    let mesh = Mesh::start_in(&std::env::temp_dir(), reins, &settings, Some(resources)).await?;
    let (address, key) =
        (fs::read_to_string(mesh.home.address())?, fs::read_to_string(mesh.home.admin_key())?);
    reins_mesh::tls::install_provider();
    let ca = reqwest::Certificate::from_pem(&fs::read(mesh.home.ca())?)?;
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([ca]).build()?;

    let requests = requests();
    let mut costs = vec![Vec::new(); requests.len()];
    for _ in 0..ROUNDS {
        for ((_, path, content_type, body), costs) in requests.iter().zip(&mut costs) {
            let stream = async |_| {
                let request =
                    client.post(format!("{}/{path}", address.trim())).bearer_auth(key.trim());
                let mut request = request.header("content-type", *content_type);
                if *path != RPC {
                    request = request.header("x-reins-user", "li");
                }
                let answer = request.body(body.clone()).send().await?.bytes().await?;
                let words = String::from_utf8_lossy(&answer).matches("word").count();
                ensure!(words >= WORDS, "{path} as {content_type} gave only {words} words");
                Ok(())
            };
            let before = cpu(&mesh)?;
            stream::iter(0..RUNS).map(stream).buffer_unordered(AT_ONCE).try_collect::<()>().await?;
            tokio::time::sleep(Duration::from_millis(500)).await;
            let after = cpu(&mesh)?;
            costs.push([0, 1].map(|part| (after[part] - before[part]) / RUNS));
        }
    }

    let medians = Vec::from_iter(
        costs.iter().map(|costs| [0, 1].map(|part| median(costs.iter().map(|it| it[part])))),
    );
    println!("CPU time for an answer of {WORDS} pieces, in the gateway and in all processes");
    for ((name, ..), [gateway, all]) in requests.iter().zip(&medians) {
        let ratios = [gateway.div_duration_f64(medians[0][0]), all.div_duration_f64(medians[0][1])];
        println!("{name:<18} {gateway:>9.2?} {:.2}× {all:>9.2?} {:.2}×", ratios[0], ratios[1]);
    }
    Ok(())
}

/// The name, path, content type and body of the same request by each protocol, gRPC first.
fn requests() -> [(&'static str, &'static str, &'static str, Vec<u8>); 6] {
    let frame =
        |message: Vec<u8>| [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
    let spec = RunSpec { agent: "talker".into(), input: "Talk".into(), ..RunSpec::default() };
    let proto = frame(StreamRunRequest { spec: Some(spec), ..Default::default() }.encode_to_vec());
    let json = frame(json!({"spec": {"agent": "talker", "input": "Talk"}}).to_string().into());
    let chat = json!({"model": "talker", "stream": true, "messages": [{"role": "user", "content": "Talk"}]});
    let responses = json!({"model": "talker", "stream": true, "input": "Talk"});
    [
        ("gRPC", RPC, "application/grpc", proto.clone()),
        ("gRPC-Web", RPC, "application/grpc-web", proto.clone()),
        ("Connect, protobuf", RPC, "application/connect+proto", proto),
        ("Connect, JSON", RPC, "application/connect+json", json),
        ("Chat Completions", "v1/chat/completions", "application/json", chat.to_string().into()),
        ("Responses", "v1/responses", "application/json", responses.to_string().into()),
    ]
}

/// The gateway's CPU time so far, and the whole mesh's.
fn cpu(mesh: &Mesh) -> Result<[Duration; 2]> {
    let each = Usage::of_each(mesh)?;
    Ok([each["gateway"].cpu, Usage::total(&each).cpu])
}

fn median(values: impl Iterator<Item = Duration>) -> Duration {
    let mut sorted = Vec::from_iter(values);
    sorted.sort();
    sorted[sorted.len() / 2]
}
