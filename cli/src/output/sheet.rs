//! CSV that a spreadsheet opens as it is meant.

use anyhow::Result;

/// A cell that stays text. A spreadsheet would run one that starts like a formula, and would rewrite
/// one that looks like a number or a date, so an apostrophe goes before those.
pub fn text(cell: &str) -> String {
    let cell = super::safe(cell);
    let is_formula = cell.starts_with('\t')
        || cell.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    let is_short_integer = cell.parse::<u32>().is_ok_and(|number| number.to_string() == cell);
    let is_numeric = cell.contains(|c: char| c.is_ascii_digit())
        && cell.chars().all(|c| c.is_ascii_digit() || "-+/.,:%$()eE ".contains(c));
    let is_altered =
        is_numeric && !is_short_integer || ["true", "false"].contains(&&*cell.to_lowercase());
    if is_formula || is_altered { format!("'{cell}") } else { cell.into_owned() }
}

pub fn print(rows: impl Iterator<Item = Vec<String>>) -> Result<()> {
    // Every text is quoted, for spreadsheets that take a semicolon for the separator.
    let mut writer =
        csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(Vec::new());
    for row in rows {
        writer.write_record(row)?;
    }
    let bytes = writer.into_inner()?;
    // Without this mark, Excel reads a file in the system's legacy encoding.
    if !bytes.is_ascii() {
        super::raw("\u{feff}".as_bytes());
    }
    super::raw(&bytes);
    Ok(())
}

#[test]
fn what_a_spreadsheet_would_run_or_alter_is_marked_as_text() {
    for marked in [
        "=1+1",
        " +SUM(A1)",
        "-2+3",
        "@A1",
        "\t=1",
        "＝1",
        "007",
        "3-4",
        "1,000",
        "true",
        "1e5",
        "110101199003071234",
    ] {
        assert_eq!(text(marked), format!("'{marked}"));
    }
    for plain in ["li@example.com", "张三", "42", "a=b", "nan", ""] {
        assert_eq!(text(plain), plain);
    }
}
