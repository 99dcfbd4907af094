//! Where a report is written: a terminal, or Markdown.

use crate::output::{self, Style, Table};

/// Any text that is passed in may be a user's, a model's or a tool's, and is shown as text.
pub trait Page {
    /// How many entries of a long list to show.
    const SHOWN: usize;

    fn heading(&mut self, text: &str);
    /// Our own words, followed by text from elsewhere.
    fn line(&mut self, style: Style, words: &str, quoted: &str);
    /// An entry of a list, with its details.
    fn item(&mut self, title: &str, details: &[String]);
    fn table<const N: usize>(&mut self, header: [&str; N], rows: &[[String; N]]);

    /// The first few of `items`, and how many more there are.
    fn list<T>(&mut self, items: &[T], entry: impl Fn(&T) -> (String, Vec<String>)) {
        for (title, details) in items.iter().take(Self::SHOWN).map(entry) {
            self.item(&title, &details);
        }
        if let Some(more @ 1..) = items.len().checked_sub(Self::SHOWN) {
            self.line(Style::Faint, &format!("And {more} more, which --json lists."), "");
        }
    }
}

#[derive(Default)]
pub struct Terminal {
    begun: bool,
    after_table: bool,
}

impl Terminal {
    fn part(&mut self, gap: bool) {
        if self.begun && (gap || self.after_table) {
            outln!();
        }
        self.begun = true;
        self.after_table = false;
    }
}

impl Page for Terminal {
    const SHOWN: usize = 20;

    fn heading(&mut self, text: &str) {
        self.part(true);
        output::print(Style::Strong, &format!("{text}\n"));
    }

    fn line(&mut self, style: Style, words: &str, quoted: &str) {
        self.part(false);
        output::print(style, &(output::line(&format!("{words} {quoted}"), 400) + "\n"));
    }

    fn item(&mut self, title: &str, details: &[String]) {
        outln!("  {}", output::line(title, 100));
        details.iter().for_each(|detail| outln!("      {}", output::line(detail, 400)));
    }

    fn table<const N: usize>(&mut self, header: [&str; N], rows: &[[String; N]]) {
        self.part(false);
        let header = header.map(str::to_uppercase);
        let mut table = Table::new(header.each_ref().map(String::as_str));
        rows.iter().for_each(|row| table.row(row.each_ref().map(|cell| cell as _)));
        table.print("");
        self.after_table = true;
    }
}

#[derive(Default)]
pub struct Markdown(pub String);

impl Markdown {
    fn block(&mut self, text: &str) {
        self.0 += &format!("{}{text}\n", if self.0.is_empty() { "" } else { "\n" });
    }
}

impl Page for Markdown {
    const SHOWN: usize = 50;

    fn heading(&mut self, text: &str) {
        self.block(&format!("### {text}"));
    }

    fn line(&mut self, _: Style, words: &str, quoted: &str) {
        self.block(format!("{words} {}", code(quoted)).trim());
    }

    fn item(&mut self, title: &str, details: &[String]) {
        let details: String = details.iter().map(|it| format!("\n  - {}", code(it))).collect();
        self.block(&format!("- {}{details}", code(title)));
    }

    fn table<const N: usize>(&mut self, header: [&str; N], rows: &[[String; N]]) {
        let row = |cells: [String; N]| format!("| {} |", cells.join(" | "));
        let mut lines = vec![row(header.map(Into::into)), "|---".repeat(N) + "|"];
        lines.extend(rows.iter().map(|cells| row(cells.each_ref().map(|text| cell(text)))));
        self.block(&lines.join("\n"));
    }
}

/// A code span is the one place where Markdown makes no link, mention, emoji or HTML.
fn code(text: &str) -> String {
    let text = output::line(text, 400);
    match text.split(|char| char != '`').map(str::len).max().unwrap_or(0) {
        _ if text.is_empty() => text,
        0 => format!("`{text}`"),
        longest => format!("{0} {text} {0}", "`".repeat(longest + 1)),
    }
}

fn cell(text: &str) -> String {
    let harmless = |char: char| char.is_alphanumeric() || " .,;%+-=".contains(char);
    if text.chars().all(harmless) && !text.to_lowercase().contains("www.") {
        return text.into();
    }
    // Renderers disagree on whether a bar inside a code span ends the cell.
    code(&text.replace('|', "¦"))
}

#[test]
fn markup_stays_text_in_markdown() {
    let mut page = Markdown::default();
    page.item("`` <img src=x>\n# @all", &[]);
    page.table(["A", "B"], &[["[x](y) \\| z".into(), "+1.5%".into()]]);
    let expected =
        "- ``` `` <img src=x> # @all ```\n\n| A | B |\n|---|---|\n| `[x](y) \\¦ z` | +1.5% |\n";
    assert_eq!(page.0, expected);
}
