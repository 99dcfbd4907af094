//! What splitting needs to know of Markdown: what no reader sees, and where headings and tables are.

use std::ops::Range;

use pulldown_cmark::{Event, HeadingLevel, Options, Parser, Tag, TagEnd};

/// A longer heading is taken for text.
const HEADING_BYTES: usize = 300;

/// The text without its front matter, its comments and its embedded images. The title in the front
/// matter becomes a heading, unless there is one of the first level.
pub fn visible(markdown: &str) -> String {
    let options = Options::ENABLE_YAML_STYLE_METADATA_BLOCKS;
    let (mut text, mut kept_until, mut title, mut has_title) = (String::new(), 0, None, false);
    for (event, range) in Parser::new_ext(markdown, options).into_offset_iter() {
        let source = &markdown[range.clone()];
        let hidden = match event {
            Event::Start(Tag::MetadataBlock(_)) if range.start == 0 => {
                title = source.lines().find_map(|line| line.strip_prefix("title:"));
                range
            }
            Event::Start(Tag::HtmlBlock) | Event::InlineHtml(_) if source.starts_with("<!--") => {
                range.start..source.find("-->").map_or(range.start, |end| range.start + end + 3)
            }
            Event::Start(Tag::Image { dest_url, .. }) if dest_url.starts_with("data:") => range,
            Event::Start(Tag::Heading { level: HeadingLevel::H1, .. }) => {
                has_title = true;
                continue;
            }
            _ => continue,
        };
        if hidden.start >= kept_until {
            text.push_str(&markdown[kept_until..hidden.start]);
            kept_until = hidden.end;
        }
    }
    text.push_str(&markdown[kept_until..]);
    match title {
        Some(title) if !has_title => {
            format!("# {}\n{text}", title.trim().trim_matches(['"', '\'']))
        }
        _ => text,
    }
}

/// Where the headings and the tables of some Markdown are.
#[derive(Default)]
pub struct Outline {
    pub headings: Vec<Heading>,
    pub tables: Vec<Range<usize>>,
}

pub struct Heading {
    pub level: HeadingLevel,
    pub text: String,
    pub range: Range<usize>,
}

impl Outline {
    pub fn of(markdown: &str) -> Self {
        let options = Options::ENABLE_TABLES | Options::ENABLE_HEADING_ATTRIBUTES;
        let (mut outline, mut text, mut depth) = (Self::default(), String::new(), 0);
        for (event, range) in Parser::new_ext(markdown, options).into_offset_iter() {
            match event {
                Event::Start(tag) => {
                    if depth == 0 {
                        text.clear();
                    }
                    if matches!(tag, Tag::Table(_)) {
                        outline.tables.push(range);
                    }
                    depth += 1;
                }
                Event::End(tag) => {
                    depth -= 1;
                    if let (TagEnd::Heading(level), 0) = (tag, depth)
                        && (1..=HEADING_BYTES).contains(&text.trim().len())
                    {
                        outline.headings.push(Heading { level, text: text.trim().into(), range });
                    }
                }
                Event::Text(part) | Event::Code(part) => text.push_str(&part),
                Event::SoftBreak | Event::HardBreak => text.push(' '),
                _ => {}
            }
        }
        outline
    }
}

#[test]
fn what_no_reader_sees_is_left_out() {
    let text = "---\ntitle: \"Returns\"\nslug: x\n---\n<!-- draft -->\n\nSee ![a](data:image/png;base64,QUJD)<!-- b --> it.\n\n`<!-- c -->`";
    assert_eq!(visible(text), "# Returns\n\n\n\nSee  it.\n\n`<!-- c -->`");
}
