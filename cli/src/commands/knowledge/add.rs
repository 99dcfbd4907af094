//! `reins knowledge add`

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use encoding_rs::Encoding;
use indicatif::ProgressBar;
use reins_proto::v1::{
    Document, GetCollectionRequest, PutDocumentsRequest, Readers, SetCollectionRequest,
};
use serde::Serialize;
use tonic::{Code, Status};

use super::files::{File, Found};
use super::{BATCH, Client, convert, delete_documents, documents};
use crate::client::{Context, repeating};
use crate::error::BadInput;
use crate::output::{self, Style};
use crate::text_file::encoding_named;

/// The text in one request, unless a single document has more.
const BATCH_BYTES: usize = 512 << 10;
const POLL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    /// The collection, which is created if need be
    name: String,
    /// Files of Markdown, text, HTML, PDF or Word, and folders of them
    #[arg(required_unless_present_any = ["role", "everyone", "trusted", "untrusted"])]
    paths: Vec<PathBuf>,
    /// Remove the documents whose files are gone from these folders
    #[arg(long)]
    prune: bool,
    /// Let only admins and callers with this role read the collection; may be repeated
    #[arg(long)]
    role: Vec<String>,
    /// Let every user read the collection, as a new one does
    #[arg(long, conflicts_with = "role")]
    everyone: bool,
    /// Trust the documents, so that reading them makes no write need approval
    #[arg(long)]
    trusted: bool,
    /// Treat the documents as untrusted content, as a new collection does
    #[arg(long, conflicts_with = "trusted")]
    untrusted: bool,
    /// The encoding of text files that are neither Unicode nor GBK, such as big5 or windows-1252
    #[arg(long, value_parser = encoding_named)]
    encoding: Option<&'static Encoding>,
}

#[derive(Default, Serialize)]
struct Outcome {
    added: i32,
    updated: i32,
    unchanged: i32,
    removed: usize,
    failed: Vec<Failure>,
}

#[derive(Serialize)]
struct Failure {
    path: String,
    cause: String,
}

pub async fn run(args: Args, client: Client, cx: &Context) -> Result<()> {
    let mut found = Found::at(&args.paths)?;
    if !args.paths.is_empty() && found.files.is_empty() && found.failures.is_empty() && !args.prune
    {
        bail!(BadInput("there is no file of Markdown, text, HTML, PDF or Word to add".into()));
    }
    let settings = SetCollectionRequest {
        name: args.name.clone(),
        readers: (args.everyone || !args.role.is_empty())
            .then(|| Readers { roles: args.role.clone() }),
        trusted: (args.trusted || args.untrusted).then_some(args.trusted),
    };
    if args.paths.is_empty() {
        // Otherwise a misspelt name would leave the collection that was meant as it is.
        client.clone().get_collection(GetCollectionRequest { name: args.name.clone() }).await?;
    }
    client.clone().set_collection(settings).await?;
    let known = documents(&client, &args.name).await?;
    note_some(
        "have longer names, since other files have their short ones",
        found.settle_names(&known).iter(),
    );

    let progress = output::progress_bar(found.files.len(), "files")?;
    let mut upload = Upload { client: &client, args: &args, progress, outcome: Outcome::default() };
    found.failures.iter().for_each(|(path, cause)| upload.fail(path, cause));
    upload
        .files(&found.files, &known)
        .await
        .context("not all files were added; repeat the command to finish")?;
    let Upload { mut outcome, progress, .. } = upload;
    drop(progress);

    let gone = found.gone(&known);
    if args.prune {
        delete_documents(&client, &args.name, &gone).await?;
        outcome.removed = gone.len();
        note_some("were removed", gone.iter());
    } else {
        note_some("have no file any more, and --prune would remove them", gone.iter());
    }
    note_some("were skipped for their format", found.skipped.iter().map(|path| path.display()));
    await_embedding(&client, &args.name).await?;
    report(&outcome, &args.name, cx)
}

struct Upload<'a> {
    client: &'a Client,
    args: &'a Args,
    progress: ProgressBar,
    outcome: Outcome,
}

impl Upload<'_> {
    async fn files(&mut self, files: &[File], known: &[Document]) -> Result<(), Status> {
        let known = HashMap::<_, _>::from_iter(known.iter().map(|it| (&it.name, it)));
        let (mut batch, mut bytes) = (Vec::new(), 0);
        for file in files {
            match self.read(file, known.get(&file.name).copied()).await {
                Ok(Some(document)) => {
                    if batch.len() == BATCH || bytes + document.text.len() > BATCH_BYTES {
                        self.send(&std::mem::take(&mut batch)).await?;
                        bytes = 0;
                    }
                    bytes += document.text.len();
                    batch.push((file, document));
                }
                Ok(None) => self.outcome.unchanged += 1,
                Err(error) if known.contains_key(&file.name) => {
                    self.fail(&file.path, &format!("{error:#} (its earlier version stays)"));
                }
                Err(error) => self.fail(&file.path, &format!("{error:#}")),
            }
            self.progress.inc(1);
        }
        self.send(&batch).await
    }

    /// The file as a document, unless the collection has it already.
    async fn read(&self, file: &File, known: Option<&Document>) -> Result<Option<Document>> {
        let (bytes, digest) = file.read()?;
        let is_known = known.is_some_and(|it| it.digest == digest && it.origin == file.origin);
        if is_known && self.args.encoding.is_none() {
            return Ok(None);
        }
        let converted = convert::text(file.format, bytes, self.args.encoding).await?;
        let warnings = converted.warnings.iter().map(|it| format!("{}: {it}", file.path.display()));
        self.progress.suspend(|| output::warn(&Vec::from_iter(warnings)));
        Ok(Some(Document {
            name: file.name.clone(),
            text: converted.markdown,
            format: file.format.converted().into(),
            digest,
            origin: file.origin.clone(),
            ..Default::default()
        }))
    }

    /// If the server refuses a batch for one of its documents, each is sent alone.
    async fn send(&mut self, batch: &[(&File, Document)]) -> Result<(), Status> {
        let documents = Vec::from_iter(batch.iter().map(|(_, document)| document.clone()));
        if documents.is_empty() {
            return Ok(());
        }
        let request = PutDocumentsRequest { collection: self.args.name.clone(), documents };
        match (
            repeating(|| async { self.client.clone().put_documents(request.clone()).await }).await,
            batch,
        ) {
            (Ok(done), _) => {
                self.outcome.added += done.added;
                self.outcome.updated += done.updated;
                self.outcome.unchanged += done.unchanged;
            }
            (Err(status), _) if status.code() != Code::InvalidArgument => return Err(status),
            (Err(status), [(file, _)]) => {
                self.fail(&file.path, &status.message().replace("documents[0].", "its "))
            }
            (Err(_), _) => {
                for one in batch.chunks(1) {
                    Box::pin(self.send(one)).await?;
                }
            }
        }
        Ok(())
    }

    fn fail(&mut self, path: &Path, cause: &str) {
        let path = path.display().to_string();
        self.progress.suspend(|| output::note(Style::Bad, &format!("not added: {path}: {cause}")));
        self.outcome.failed.push(Failure { path, cause: cause.into() });
    }
}

/// The server embeds in the background, and goes on if this is interrupted.
async fn await_embedding(client: &Client, name: &str) -> Result<()> {
    let progress = output::progress_bar(0, "passages embedded")?;
    loop {
        let request = GetCollectionRequest { name: name.into() };
        let status =
            repeating(|| async { client.clone().get_collection(request.clone()).await }).await?;
        let left = status.unembedded_passages as u64;
        if let Some(cause) = status.warnings.first() {
            let warning = format!("{left} passages will be embedded later: {cause}");
            progress.suspend(|| output::warn(&[warning]));
        }
        if left == 0 || !status.warnings.is_empty() {
            return Ok(());
        }
        let total = progress.length().unwrap_or(0).max(left);
        progress.set_length(total);
        progress.set_position(total - left);
        tokio::time::sleep(POLL.max(progress.elapsed() / 50).min(POLL * 25)).await;
    }
}

fn note_some(predicate: &str, names: impl Iterator<Item = impl ToString>) {
    let names = Vec::from_iter(names.map(|name| name.to_string()));
    if !names.is_empty() {
        let some = output::line(&names.join(", "), 200);
        output::note(
            Style::Attention,
            &format!("note: these {predicate} ({}): {some}", names.len()),
        );
    }
}

fn report(outcome: &Outcome, name: &str, cx: &Context) -> Result<()> {
    let Outcome { added, updated, unchanged, removed, failed } = outcome;
    if cx.json {
        output::print_json(&serde_json::to_value(outcome)?);
    } else {
        outln!(
            "{name}: {added} added, {updated} updated, {unchanged} unchanged, {removed} removed"
        );
    }
    ensure!(
        failed.is_empty(),
        BadInput(format!("{} of the files could not be added", failed.len()))
    );
    Ok(())
}
