//! Joins lines into paragraphs, and takes the short ones in large type for headings.

use std::collections::{BTreeMap, BTreeSet};

use reins_text::is_cjk;

use super::lines::{Line, Page};

/// A heading's type is at least this much larger than that of the body.
const HEADING_SCALE: f64 = 1.14;
const HEADING_BYTES: usize = 200;
/// Lines that are further apart than this many times their size are in different paragraphs.
const PARAGRAPH_GAP: f64 = 1.9;
/// A line with this share of the widest one's width was broken for lack of room.
const FULL_LINE: f64 = 0.75;

struct Paragraph {
    text: String,
    /// In half points.
    size: u32,
}

pub(super) fn markdown(pages: &[Page]) -> String {
    let pages = Vec::from_iter(pages.iter().map(paragraphs));
    let mut bytes = BTreeMap::<u32, usize>::new();
    pages.iter().flatten().for_each(|it| *bytes.entry(it.size).or_default() += it.text.len());
    let body = bytes.into_iter().max_by_key(|&(_, bytes)| bytes).map_or(0, |(size, _)| size);
    let is_heading = |it: &Paragraph| {
        f64::from(it.size) >= f64::from(body) * HEADING_SCALE && it.text.len() <= HEADING_BYTES
    };
    let sizes =
        BTreeSet::from_iter(pages.iter().flatten().filter(|it| is_heading(it)).map(|it| it.size));

    let mut markdown = String::new();
    for page in &pages {
        for paragraph in page {
            if is_heading(paragraph) {
                let marks = "#".repeat(sizes.range(paragraph.size..).count().min(6));
                markdown.extend([&marks, " ", &paragraph.text.replace('\n', " "), "\n"]);
            } else {
                paragraph.text.lines().for_each(|line| markdown.extend([escape(line), line, "\n"]));
            }
            markdown.push('\n');
        }
        markdown.push('\x0c');
    }
    markdown
}

fn paragraphs(page: &Page) -> Vec<Paragraph> {
    if page.problem().is_some() {
        return Vec::new();
    }
    let lines = Vec::from_iter(page.lines.iter().filter(|line| !line.text.trim().is_empty()));
    let width = |line: &Line| line.start.distance(line.end);
    let widest = lines.iter().map(|line| width(line)).fold(0.0, f64::max);
    let half_points = |line: &Line| (line.size * 2.0).round() as u32;
    let follows = |last: &&Line, next: &&Line| {
        let gap = (next.start - last.start).cross(last.direction).abs();
        half_points(last) == half_points(next) && gap < last.size * PARAGRAPH_GAP
    };
    let join = |lines: &[&Line]| {
        let mut text = lines[0].text.trim().to_owned();
        for pair in lines.windows(2) {
            let next = pair[1].text.trim();
            if width(pair[0]) < widest * FULL_LINE {
                text.push('\n');
            } else if text.ends_with('\u{ad}') {
                text.pop();
            } else if !text.ends_with('-') && !text.ends_with(is_cjk) && !next.starts_with(is_cjk) {
                text.push(' ');
            }
            text.push_str(next);
        }
        Paragraph { text, size: half_points(lines[0]) }
    };
    lines.chunk_by(follows).map(join).collect()
}

/// What must come before a line that Markdown would take for a heading, or for the start of code.
fn escape(line: &str) -> &'static str {
    let is_markup = line.trim_start_matches('#').starts_with(' ')
        || ["```", "~~~"].iter().any(|fence| line.starts_with(fence))
        || line.chars().all(|c| c == '-' || c == '=');
    if is_markup { "\\" } else { "" }
}
