//! Turns a file into text. A parser runs in a process of its own, with limits on time and memory, so
//! that one bad file stops no other.

use std::io::{self, Read};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::ValueEnum;
use encoding_rs::{Encoding, GBK, UTF_8};
use reins_documents::Converted;
use reins_proto::v1::DocumentFormat;
use rustix::process::{Resource, Rlimit, setrlimit};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::output;
use crate::text_file::{decode, is_gbk};

/// The most text of a document, which is the server's limit.
pub const TEXT_MIB: u64 = 8;
const FILE_MIB: u64 = 100;
const TIME_LIMIT: Duration = Duration::from_secs(60);
const MEMORY_LIMIT: u64 = 3 << 30;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Markdown,
    Text,
    Html,
    Pdf,
    Word,
}

impl Format {
    pub fn of(path: &Path) -> Option<Self> {
        Some(match &*path.extension()?.to_str()?.to_lowercase() {
            "md" | "markdown" | "mdx" => Self::Markdown,
            "txt" | "text" | "rst" => Self::Text,
            "html" | "htm" | "xhtml" => Self::Html,
            "pdf" => Self::Pdf,
            "docx" | "doc" => Self::Word,
            _ => return None,
        })
    }

    pub fn most_mib(self) -> u64 {
        if matches!(self, Self::Markdown | Self::Text) { TEXT_MIB } else { FILE_MIB }
    }

    /// The format of the text that a file of this one becomes.
    pub fn converted(self) -> DocumentFormat {
        if self == Self::Text { DocumentFormat::Text } else { DocumentFormat::Markdown }
    }
}

/// A text file is read as `encoding`, unless it is plainly another.
pub async fn text(
    format: Format,
    bytes: Vec<u8>,
    encoding: Option<&'static Encoding>,
) -> Result<Converted> {
    let decoded = |declared: &'static Encoding| {
        let usual = || if declared == UTF_8 && is_gbk(&bytes) { GBK } else { declared };
        decode("line", &bytes, encoding.unwrap_or_else(usual))
            .map_err(|error| anyhow!("{}, or give --encoding", error.0.replacen(':', " ", 1)))
    };
    let converted = match format {
        Format::Markdown | Format::Text => {
            Converted { markdown: decoded(UTF_8)?, warnings: Vec::new() }
        }
        Format::Html => {
            let page = decoded(reins_text::declared_encoding("text/html", &bytes))?;
            in_child(format, page.as_bytes()).await?
        }
        Format::Pdf | Format::Word => in_child(format, &bytes).await?,
    };
    ensure!(!converted.markdown.trim().is_empty(), "it has no text");
    ensure!(
        converted.markdown.len() as u64 <= TEXT_MIB << 20,
        "it has over {TEXT_MIB} MiB of text; split it"
    );
    Ok(converted)
}

/// What the child prints: the text with its warnings, or why there is none.
type Report = Result<(String, Vec<String>), String>;

async fn in_child(format: Format, bytes: &[u8]) -> Result<Converted> {
    let name = format.to_possible_value().context("the format has no name")?;
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["knowledge", "convert", name.get_name()]).env_clear().kill_on_drop(true);
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let mut input = child.stdin.take().context("the child has no input")?;
    let exchange = async move {
        // A child that stops reading has died, which the lack of a report shows.
        let _ = input.write_all(bytes).await;
        drop(input);
        child.wait_with_output().await
    };
    let done = tokio::time::timeout(TIME_LIMIT, exchange).await;
    let done = done.map_err(|_| {
        anyhow!("reading it took over {TIME_LIMIT:?}; it is broken, or must be split")
    })??;
    let report: Report = serde_json::from_slice(&done.stdout).map_err(|_| {
        anyhow!("it is broken, or needs over {} GiB of memory to read", MEMORY_LIMIT >> 30)
    })?;
    let (markdown, warnings) = report.map_err(anyhow::Error::msg)?;
    Ok(Converted { markdown, warnings })
}

/// Converts standard input, and prints a [`Report`].
pub fn as_child(format: Format) -> Result<()> {
    for (resource, limit) in [
        (Resource::Data, MEMORY_LIMIT),
        (Resource::Cpu, TIME_LIMIT.as_secs() * 2),
        (Resource::Core, 0),
    ] {
        // This fails only if the limit is lower already.
        let _ = setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) });
    }
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes)?;
    let converted = match format {
        Format::Pdf => reins_documents::pdf(bytes),
        Format::Word => reins_documents::word(bytes),
        _ => reins_documents::html(&String::from_utf8(bytes)?),
    };
    let report: Report = match converted {
        Ok(it) if it.markdown.len() as u64 > TEXT_MIB << 20 => {
            Err(format!("it has over {TEXT_MIB} MiB of text; split it"))
        }
        Ok(Converted { markdown, warnings }) => Ok((markdown, warnings)),
        Err(error) => Err(format!("{error:#}")),
    };
    output::raw(&serde_json::to_vec(&report)?);
    Ok(())
}
