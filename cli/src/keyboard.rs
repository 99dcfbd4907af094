//! Lines that a person types.

use std::io::{self, IsTerminal};
use std::sync::LazyLock;

use rustix::termios::{QueueSelector, tcflush};
use tokio::io::{AsyncBufReadExt, BufReader, Split, Stdin};
use tokio::sync::Mutex;

use crate::error::BadInput;
use crate::output::{self, Style};

/// Whether there is someone to ask. Without a terminal, nothing prompts.
pub fn is_present() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Forgets what has been typed or pasted so far, which cannot be the answer to a new question.
pub fn discard_typed_ahead() {
    // This fails only without a terminal, where nobody types.
    let _ = tcflush(io::stdin(), QueueSelector::IFlush);
}

/// The next line of standard input, or nothing at its end. Dropping the future loses no input.
pub async fn ask(prompt: &str) -> anyhow::Result<Option<String>> {
    static LINES: LazyLock<Mutex<Split<BufReader<Stdin>>>> =
        LazyLock::new(|| Mutex::new(BufReader::new(tokio::io::stdin()).split(b'\n')));
    if is_present() {
        output::prompt(Style::Strong, prompt);
    }
    // Erasing a Chinese character leaves part of it behind on a terminal that counts in bytes.
    let whole_characters = |line: Vec<u8>| line.utf8_chunks().map(|chunk| chunk.valid()).collect();
    let Some(line) = LINES.lock().await.next_segment().await? else { return Ok(None) };
    if is_present() {
        return Ok(Some(whole_characters(line)));
    }
    let text =
        String::from_utf8(line).map_err(|_| BadInput("standard input is not UTF-8".into()))?;
    Ok(Some(text.trim_start_matches('\u{feff}').to_owned()))
}
