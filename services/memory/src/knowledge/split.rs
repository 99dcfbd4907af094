//! Splits a document into passages: at pages, then at headings, then between blocks and sentences.

use std::ops::Range;

use pulldown_cmark::HeadingLevel;
use reins_mesh::error::invalid;
use reins_proto::v1::{Document, DocumentFormat, Passage};
use text_splitter::{ChunkConfig, ChunkSizer, TextSplitter};
use tonic::Status;

use super::markdown::{self, Outline};

const PASSAGE_BYTES: usize = 1000;
/// A paragraph that has to be cut repeats its last sentences, up to this size, after the cut.
const OVERLAP_BYTES: usize = 250;
/// A longer head of a table is not repeated.
const TABLE_HEAD_BYTES: usize = 300;
/// The splitter's time grows faster than its input, so it is given this much at a time.
const STRETCH_BYTES: usize = 64 << 10;
const MAX_PASSAGES: usize = 30_000;

/// Each document, without its text, and its passages.
pub(super) fn all(
    collection: &str,
    documents: Vec<Document>,
) -> Result<Vec<(Document, Vec<Passage>)>, Status> {
    let mut room = MAX_PASSAGES;
    let split = |(index, mut document): (usize, Document)| {
        let field = format!("documents[{index}].text");
        let mut passages = passages(&std::mem::take(&mut document.text), document.format(), room);
        if passages.is_empty() {
            return Err(invalid(&field, "is empty"));
        }
        room = room.checked_sub(passages.len()).ok_or_else(|| {
            invalid(&field, format!("makes over {MAX_PASSAGES} passages; split the document"))
        })?;
        for passage in &mut passages {
            passage.collection = collection.to_owned();
            passage.document.clone_from(&document.name);
        }
        Ok((Document { passages: passages.len() as i32, ..document }, passages))
    };
    documents.into_iter().enumerate().map(split).collect()
}

/// The passages of a text. It stops once there are more than `most`.
pub fn passages(text: &str, format: DocumentFormat, most: usize) -> Vec<Passage> {
    let lines =
        text.trim_start_matches('\u{feff}').lines().map(|it| it.trim_end_matches([' ', '\t']));
    let text = Vec::from_iter(lines).join("\n").replace('\u{a0}', " ");
    let (mut splitter, has_pages) = (Splitter::default(), text.contains('\x0c'));
    for (number, page) in (1..).zip(text.split('\x0c')) {
        splitter.page = if has_pages { number } else { 0 };
        let page =
            &if format == DocumentFormat::Text { page.into() } else { markdown::visible(page) };
        let outline =
            if format == DocumentFormat::Text { Outline::default() } else { Outline::of(page) };
        let mut start = 0;
        for heading in outline.headings.iter().map(Some).chain([None]) {
            let end = heading.map_or(page.len(), |heading| heading.range.start);
            splitter.section(page, start..end, &outline.tables);
            if splitter.passages.len() > most {
                return splitter.passages;
            }
            if let Some(heading) = heading {
                splitter.close(heading.level);
                splitter.headings.push((heading.level, heading.text.clone()));
                splitter.is_bare = true;
                start = heading.range.end;
            }
        }
    }
    splitter.close(HeadingLevel::H1);
    splitter.passages
}

#[derive(Default)]
struct Splitter {
    passages: Vec<Passage>,
    page: i32,
    headings: Vec<(HeadingLevel, String)>,
    /// Whether the innermost heading has no passage yet.
    is_bare: bool,
}

impl Splitter {
    fn section(&mut self, page: &str, mut rest: Range<usize>, tables: &[Range<usize>]) {
        while !rest.is_empty() {
            let stretch = stretch(&page[rest.clone()]);
            for (offset, chunk) in chunks(stretch) {
                let head = table_head(page, tables, rest.start + offset);
                self.add([head, chunk].concat());
            }
            rest.start += stretch.len();
        }
    }

    /// Ends the sections of this level and below. A heading with nothing under it is a passage too.
    fn close(&mut self, level: HeadingLevel) {
        if let Some((_, text)) = self.headings.pop_if(|it| self.is_bare && it.0 >= level) {
            self.add(text);
        }
        self.headings.retain(|it| it.0 < level);
    }

    fn add(&mut self, text: String) {
        let headings = self.headings.iter().map(|(_, text)| text.clone()).collect();
        self.passages.push(Passage { text, headings, page: self.page, ..Default::default() });
        self.is_bare = false;
    }
}

/// The start of `text`, up to the end of a paragraph or a line if there is one.
fn stretch(text: &str) -> &str {
    let start = &text[..text.floor_char_boundary(STRETCH_BYTES)];
    let end = ["\n\n", "\n", " "].into_iter().find_map(|gap| Some(start.rfind(gap)? + gap.len()));
    if start.len() == text.len() { text } else { &start[..end.unwrap_or(start.len())] }
}

/// Cuts at blank lines if it can, and otherwise at lines, sentences or words.
fn chunks(text: &str) -> Vec<(usize, &str)> {
    struct Bytes;
    impl ChunkSizer for Bytes {
        fn size(&self, chunk: &str) -> usize {
            chunk.len()
        }
    }

    let config = ChunkConfig::new(PASSAGE_BYTES).with_sizer(Bytes).with_overlap(OVERLAP_BYTES);
    let config = config.expect("the overlap is less than a passage");
    TextSplitter::new(config).chunk_indices(text).collect()
}

/// The two lines that name the columns, if `offset` is among the rows of a table.
fn table_head<'a>(page: &'a str, tables: &[Range<usize>], offset: usize) -> &'a str {
    let table = tables.get(tables.partition_point(|table| table.end <= offset));
    let Some(table) = table.filter(|table| table.start < offset) else { return "" };
    let length: usize = page[table.clone()].split_inclusive('\n').take(2).map(str::len).sum();
    let is_wanted = table.start + length <= offset && length <= TABLE_HEAD_BYTES;
    if is_wanted { &page[table.start..][..length] } else { "" }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn markdown(text: &str) -> Vec<(String, i32, String)> {
        let passages = passages(text, DocumentFormat::Markdown, MAX_PASSAGES).into_iter();
        passages.map(|it| (it.headings.join("/"), it.page, it.text)).collect()
    }

    #[test]
    fn a_passage_keeps_its_headings_and_page() {
        let text = "Intro\r\n\r\n# *Returns*\n## Time\x0c30\u{a0}days. \n```\n# no heading\n```\n## Empty\n# 运费\n免费。";
        let expected = [
            ("", 1, "Intro"),
            ("Returns/Time", 2, "30 days.\n```\n# no heading\n```"),
            ("Returns", 2, "Empty"),
            ("运费", 2, "免费。"),
        ];
        assert_eq!(markdown(text), expected.map(|(a, page, b)| (a.to_owned(), page, b.to_owned())));
        assert_eq!(passages("# a\nb", DocumentFormat::Text, 9)[0].text, "# a\nb");
    }

    #[test]
    fn every_part_of_a_table_names_its_columns() {
        let rows = String::from_iter((0..200).map(|row| format!("| part {row} | {row} EUR |\n")));
        let passages = markdown(&format!("| Part | Price |\n|---|---|\n{rows}"));
        assert!(passages.len() > 3);
        assert!(
            passages.iter().all(|it| it.2.starts_with("| Part | Price |\n|---|---|\n| part ")),
            "{passages:?}"
        );
    }

    #[test]
    fn no_sentence_of_a_long_text_is_lost_or_cut() {
        let sentences = Vec::from_iter((0..4000).map(|n| format!("Sentence number {n} is here.")));
        let passages =
            markdown(&sentences.chunks(100).map(|it| it.join(" ") + "\n\n").collect::<String>());
        assert!(passages.iter().all(|it| it.2.len() <= PASSAGE_BYTES && it.2.ends_with("here.")));
        let all = String::from_iter(passages.into_iter().map(|it| it.2));
        assert!(sentences.iter().step_by(7).all(|sentence| all.contains(sentence)));
    }

    #[test]
    fn a_document_of_too_many_passages_is_refused() {
        let document = Document { text: "# a\nb\n".repeat(MAX_PASSAGES + 9), ..Default::default() };
        assert!(all("c", vec![document]).unwrap_err().message().contains("over 30000 passages"));
    }
}
