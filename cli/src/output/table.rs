//! Aligned columns, measured as a terminal draws them.

use std::fmt;

use unicode_width::UnicodeWidthStr;

use super::{Style, line};

/// The most columns that a cell takes. `--json` has the whole value.
const WIDEST_CELL: usize = 80;

/// A table of `N` columns under a header.
pub struct Table<const N: usize> {
    rows: Vec<[String; N]>,
}

impl<const N: usize> Table<N> {
    pub fn new(header: [&str; N]) -> Self {
        Self { rows: vec![header.map(str::to_owned)] }
    }

    pub fn row(&mut self, cells: [&dyn fmt::Display; N]) {
        self.rows.push(cells.map(|cell| line(&cell.to_string(), WIDEST_CELL)));
    }

    /// Prints the table, or says `if_empty` on standard error when it has no rows.
    pub fn print(&self, if_empty: &str) {
        match self.rows.len() {
            1 => super::note(Style::Faint, if_empty),
            _ => super::print(Style::Plain, &self.to_string()),
        }
    }
}

impl<const N: usize> fmt::Display for Table<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widest = |column: usize| self.rows.iter().map(|row| row[column].width()).max();
        let widths: [usize; N] = std::array::from_fn(|column| widest(column).unwrap_or(0));
        for row in &self.rows {
            let mut text = String::new();
            for (cell, width) in row.iter().zip(widths) {
                text += cell;
                text += &" ".repeat(width - cell.width() + 2);
            }
            writeln!(f, "{}", text.trim_end())?;
        }
        Ok(())
    }
}

#[test]
fn chinese_cells_line_up() {
    let mut table = Table::new(["NAME", "N"]);
    table.row([&"张三丰", &1]);
    table.row([&"Li\nSi", &22]);
    assert_eq!(table.to_string(), "NAME    N\n张三丰  1\nLi Si   22\n");
}
