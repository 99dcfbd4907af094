//! Removes running heads and page numbers, which would otherwise be in a passage of every page.

use std::collections::{HashMap, HashSet};

use super::lines::{Line, Page};

/// The share of a page's height, at its top and at its bottom, where such lines stand.
const MARGIN: f64 = 0.09;

/// A line is removed if most pages have it in a margin, apart from the page's number.
pub(super) fn remove_running_lines(pages: &mut [Page]) {
    let mut counts = HashMap::<String, usize>::new();
    for (number, page) in (1..).zip(&*pages) {
        let patterns = page.lines.iter().filter_map(|line| pattern(line, number, page.height));
        HashSet::<_>::from_iter(patterns)
            .into_iter()
            .for_each(|it| *counts.entry(it).or_default() += 1);
    }
    let least = (pages.len() / 2 + 1).max(2);
    for (number, page) in (1..).zip(pages) {
        let height = page.height;
        let is_running =
            |line: &Line| pattern(line, number, height).is_some_and(|it| counts[&it] >= least);
        // A page that has nothing else may be a form, filled in near its edge.
        if !page.lines.iter().all(is_running) {
            page.lines.retain(|line| !is_running(line));
        }
    }
}

fn pattern(line: &Line, page: usize, height: f64) -> Option<String> {
    let is_in_margin = !(MARGIN..1.0 - MARGIN).contains(&(line.start.y / height));
    is_in_margin.then(|| line.text.trim().replacen(&page.to_string(), "#", 1))
}
