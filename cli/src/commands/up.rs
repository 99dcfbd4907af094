//! `reins up`

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use serde_json::json;

use super::{apply, console};
use crate::client::Context;
use crate::document::resource::Files;
use crate::launcher::{Mesh, Options, StopSignals};
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: Options,
    /// Resources to apply before the mesh is announced as ready. Repeat for more
    #[arg(short, long = "file", value_name = "FILE", num_args = 1..)]
    files: Vec<PathBuf>,
}

pub async fn run(args: Args, cx: &Context) -> Result<()> {
    let (started, home) = (Instant::now(), cx.home()?);
    let files = (!args.files.is_empty()).then(|| Files::read(&args.files)).transpose()?;
    let mut signals = StopSignals::listen()?;
    let mut mesh = Mesh::start(home.clone(), &args.options)?;
    let serve = async {
        mesh.ready().await?;
        if let Some(files) = &files {
            let applied = apply::apply(mesh.admin()?.connect().await?, files).await?;
            if !cx.json {
                apply::print(&applied, false);
            }
        }
        let console = console::link(&mesh.admin()?, None).await?;
        let http = console.split_once("/console/").map_or("", |(origin, _)| origin);
        std::fs::write(home.http_address(), format!("{http}\n"))?;
        mesh.publish()?;
        if cx.json {
            // On one line, since the reader cannot wait for the end of the output.
            let home = home.root().display().to_string();
            outln!(
                "{}",
                json!({"address": mesh.url(), "http": http, "home": home, "console": console})
            );
        } else {
            let took = output::duration(started.elapsed());
            outln!(
                "Reins is ready at {} after {took}. Its home is {}.",
                mesh.url(),
                home.root().display()
            );
            outln!("Clients of HTTP and of the OpenAI API need no certificate at {http}.");
            outln!(
                "Open the console with this one-time link; `reins console` prints another:\n  {console}"
            );
        }
        match mesh.tend().await {}
    };
    let result = tokio::select! {
        failure = serve => failure,
        () = signals.next() => Ok(()),
    };
    mesh.stop(&mut signals).await;
    result
}
