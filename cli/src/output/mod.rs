//! Everything that the CLI prints. Results go to standard output, and progress to standard error.
//!
//! Much of it was written by a model, a tool or another user, so all of it passes through
//! [`safe`]. Print with [`outln!`] and [`note`], not with `println!`.

mod escapes;
mod json;
pub mod sheet;
mod table;
mod text;

use std::io::{self, IsTerminal, Write};
use std::{env, process};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub use escapes::unescape;
pub use json::{descriptors, json, json_line, print_json, print_json_text, to_json};
pub use table::Table;
pub use text::{duration, enum_word, is_deceptive, line, safe, time, took};

/// Prints a line of the command's result, with control characters made visible.
#[macro_export]
macro_rules! outln {
    () => { $crate::output::raw(b"\n") };
    ($($format:tt)+) => {
        $crate::output::print($crate::output::Style::Plain, &(format!($($format)+) + "\n"))
    };
}

/// How text looks on a terminal.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Style {
    Plain,
    Strong,
    Faint,
    Good,
    Attention,
    Bad,
}

impl Style {
    fn paint(self, text: &str, stream: &impl IsTerminal) -> String {
        let text = safe(text);
        let code = match self {
            Self::Plain => return text.into_owned(),
            Self::Strong => 1,
            Self::Faint => 2,
            Self::Bad => 31,
            Self::Good => 32,
            Self::Attention => 33,
        };
        if stream.is_terminal() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()) {
            format!("\x1b[{code}m{text}\x1b[0m")
        } else {
            text.into_owned()
        }
    }
}

/// Prints part of the result at once, with no newline added.
pub fn print(style: Style, text: &str) {
    raw(style.paint(text, &io::stdout()).as_bytes());
}

/// Prints a line of progress or a warning on standard error.
pub fn note(style: Style, text: &str) {
    prompt(style, text);
    prompt(Style::Plain, "\n");
}

/// Prints each of a response's warnings on standard error.
pub fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| note(Style::Attention, &format!("warning: {warning}")));
}

/// As [`note`], with no newline added.
pub fn prompt(style: Style, text: &str) {
    // There is nowhere left to report a failure to write here.
    let _ = io::stderr().write_all(style.paint(text, &io::stderr()).as_bytes());
}

/// A bar on standard error, which is drawn only on a terminal and is cleared when it is dropped.
pub fn progress_bar(length: usize, unit: &str) -> anyhow::Result<ProgressBar> {
    let style = ProgressStyle::with_template(&format!(
        "{{bar:30}} {{human_pos}}/{{human_len}} {unit}, {{eta}} left"
    ))?;
    Ok(ProgressBar::new(length as u64).with_style(style).with_finish(ProgressFinish::AndClear))
}

/// Writes bytes to standard output as they are, for exports that a program will read.
pub fn raw(bytes: &[u8]) {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Ok(()) => {}
        // The reader has seen enough, as `head` does. Go on, so that the exit code is the true one.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
        Err(error) => {
            note(Style::Bad, &format!("error: cannot write the output: {error}"));
            process::exit(1);
        }
    }
}
