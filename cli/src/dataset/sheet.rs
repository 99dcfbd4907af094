//! CSV as spreadsheets save it: any delimiter, rows above the header, and blank rows.

use super::case::{self, Key};
use super::{json, parse_part};
use crate::document::{Data, Entry, Node, Problem};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// How far down the header may be.
const MOST_TITLE_ROWS: usize = 50;

type Column<'a> = (&'a str, &'static str);

struct Row {
    line: usize,
    cells: Vec<String>,
    /// What is wrong with its quotes.
    flaw: Option<&'static str>,
}

pub fn parse(text: &str) -> Result<Vec<Node>, Vec<Problem>> {
    let known = |row: &Row| row.cells.iter().filter(|cell| case::key(cell).is_known()).count();
    let headers = DELIMITERS.into_iter().flat_map(|delimiter| {
        rows(text, delimiter)
            .take(MOST_TITLE_ROWS)
            .filter(is_header)
            .map(move |row| (delimiter, row))
    });
    let Some((delimiter, header)) = headers.min_by_key(|(_, row)| std::cmp::Reverse(known(row)))
    else {
        let first_row = text
            .lines()
            .next()
            .unwrap_or_default()
            .split(|it| DELIMITERS.map(char::from).contains(&it));
        let remedy = first_row.map(tidy).find_map(|name| match case::key(&name) {
            Key::Foreign(remedy) => Some(format!("`{name}` {remedy}")),
            _ => None,
        });
        return Err(vec![Problem::new(
            1,
            remedy.unwrap_or("no row is a header with a column named `input`".into()),
        )]);
    };
    let columns = columns(&header)?;

    let (mut nodes, mut problems) = (Vec::new(), Vec::new());
    for row in rows(text, delimiter).filter(|row| row.line > header.line) {
        // Sheets that were joined repeat their header.
        if row.cells != header.cells
            && row.cells.iter().any(|cell| !cell.is_empty())
            && !is_fence(&row)
        {
            match check_named(&header, &row, columns.len()).and_then(|()| read(row, &columns)) {
                Ok(node) => nodes.push(node),
                Err(problem) => problems.push(problem),
            }
        }
    }
    if problems.is_empty() { Ok(nodes) } else { Err(problems) }
}

/// Refuses a cell in a column that has no name. The first column is exempt if it numbers the rows.
fn check_named(header: &Row, row: &Row, width: usize) -> Result<(), Problem> {
    for (index, (name, cell)) in header.cells[..width].iter().zip(&row.cells).enumerate() {
        let is_row_number = index == 0 && cell.parse::<u64>().is_ok();
        if name.is_empty() && !cell.is_empty() && !is_row_number {
            return Err(Problem::new(
                row.line,
                format!("column {} has a value and no name", index + 1),
            ));
        }
    }
    Ok(())
}

/// Whether the row is the end of the Markdown block that the sheet was copied from.
fn is_fence(row: &Row) -> bool {
    row.cells[0] == "```" && row.cells[1..].iter().all(String::is_empty)
}

fn is_header(row: &Row) -> bool {
    row.cells.iter().any(|cell| matches!(case::key(cell), Key::Known("input")))
}

/// The name and the key of each column up to the last named one, unless it is to be ignored.
fn columns(header: &Row) -> Result<Vec<Option<Column<'_>>>, Vec<Problem>> {
    let width = header.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1);
    let refuse = |message| Err(vec![Problem::new(header.line, message)]);
    let mut columns = Vec::<Option<Column>>::new();
    for cell in &header.cells[..width] {
        columns.push(match case::key(cell) {
            Key::Known(key) if columns.iter().flatten().any(|it| it.1 == key) => {
                return refuse(format!("there are two columns named `{key}`"));
            }
            Key::Known(key) => Some((cell, key)),
            Key::Foreign(_) => Some((cell, "")),
            Key::Note => None,
            Key::Unknown if cell.is_empty() => None,
            // An unknown column may hold checks, and without them a wrong answer would pass.
            Key::Unknown => {
                let unknown = case::unknown("column", cell);
                return refuse(format!(
                    "{unknown}; begin its name with `#` if it is only for people"
                ));
            }
        });
    }
    Ok(columns)
}

fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = Row> {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true);
    let mut reader = builder.from_reader(text.as_bytes());
    let (mut record, mut start, mut line) = (csv::StringRecord::new(), 0, 1);
    std::iter::from_fn(move || {
        // The text is in memory and is UTF-8, so reading it cannot fail.
        reader.read_record(&mut record).ok().filter(|more| *more)?;
        let end = reader.position().byte() as usize;
        let raw = text.get(std::mem::replace(&mut start, end)..end)?;
        let first = line + raw.len() - raw.trim_start_matches('\n').len();
        line += raw.matches('\n').count();
        Some(Row {
            line: first,
            flaw: check_quotes(raw, &record).err(),
            cells: record.iter().map(tidy).collect(),
        })
    })
}

/// Checks that the cells spell the row. The reader forgives a quote that is never closed, by taking
/// the next rows into the cell, and splits a quoted cell that has a space before it.
fn check_quotes(raw: &str, cells: &csv::StringRecord) -> Result<(), &'static str> {
    let mut rest = raw.trim_start_matches(['\r', '\n']);
    for cell in cells {
        let after = match rest.strip_prefix('"') {
            Some(inside) => past_closing_quote(inside, cell),
            None if cell.trim_start().starts_with('"') && cell.matches('"').count() % 2 == 1 => {
                return Err("remove the space before the opening quote");
            }
            None => rest.strip_prefix(cell),
        };
        let after = after.ok_or("a quote is not closed; inside a quoted cell, write it twice")?;
        rest = after.get(1..).unwrap_or_default();
    }
    Ok(())
}

/// What follows a quoted cell. The reader adds spaces after the closing quote to the cell.
fn past_closing_quote<'a>(inside: &'a str, cell: &str) -> Option<&'a str> {
    let rest = inside.strip_prefix(&cell.trim_end_matches(' ').replace('"', "\"\""))?;
    Some(rest.trim_start_matches(' ').strip_prefix('"')?.trim_start_matches(' '))
}

/// Trims a cell, and removes the quotes that the CSV reader keeps if a space comes before them.
fn tidy(cell: &str) -> String {
    let trimmed = cell.trim();
    let quoted = trimmed.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    match quoted {
        Some(inner) if cell.starts_with(' ') => inner.replace("\"\"", "\""),
        _ => trimmed.into(),
    }
}

fn read(Row { line, cells, flaw }: Row, columns: &[Option<Column<'_>>]) -> Result<Node, Problem> {
    if let Some(flaw) = flaw {
        return Err(Problem::new(line, flaw));
    }
    if cells.iter().skip(columns.len()).any(|cell| !cell.is_empty()) {
        let message =
            "the row has more cells than the header; quote a cell that holds the delimiter";
        return Err(Problem::new(line, message));
    }
    let mut entries = Vec::new();
    for (key, cell) in columns.iter().zip(cells).filter(|(_, cell)| !cell.is_empty()) {
        let Some((name, key)) = key else { continue };
        let value = value(key, cell, line)
            .map_err(|problem| Problem::new(line, format!("{key}: {problem}")))?;
        entries.push(Entry { key: (*name).into(), line, value });
    }
    Ok(Node { line, data: Data::Map(entries) })
}

/// A cell holds text, or JSON where its column takes a list or an object.
fn value(key: &str, cell: String, line: usize) -> Result<Node, String> {
    let structured = match key {
        "input" | "memories" => serde_json::from_str::<Vec<String>>(&cell).is_ok(),
        _ => case::STRUCTURED.contains(&key) && cell.starts_with(['[', '{']),
    };
    if !structured {
        return Ok(Node { line, data: Data::Text(cell) });
    }
    match serde_json::from_str::<serde::de::IgnoredAny>(&cell) {
        Err(_) if cell.contains(['“', '”', '‘', '’']) => {
            Err("JSON needs straight quotes".into())
        }
        // YAML also reads lists as people and Python write them, such as `[a, b]` and `['a']`.
        _ => parse_part(&cell, line).map_err(|_| json::invalid(&cell, line).message),
    }
}
