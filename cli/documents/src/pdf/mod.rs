//! The text of a PDF. A PDF has only glyphs and their places, so lines, paragraphs and headings are
//! inferred from gaps and sizes.

mod layout;
mod lines;
mod margins;

use anyhow::{Result, anyhow, ensure};
use hayro_interpret::hayro_syntax::{LoadPdfError, Pdf};
use hayro_interpret::kurbo::Rect;
use hayro_interpret::{
    Context, InterpreterCache, InterpreterSettings, TransformExt, interpret_page,
};

use self::lines::Page;
use crate::Converted;

const REMEDY: &str = "run it through OCR first";

pub fn pdf(bytes: Vec<u8>) -> Result<Converted> {
    let pdf = Pdf::new(bytes).map_err(|error| match error {
        LoadPdfError::Decryption(_) => anyhow!("it is encrypted; save a copy without its password"),
        LoadPdfError::Invalid => anyhow!("it is broken, or is no PDF"),
    })?;
    let (cache, mut pages) = (InterpreterCache::new(), Vec::new());
    for page in pdf.pages().iter() {
        let (width, height) = page.render_dimensions();
        let area = Rect::new(0.0, 0.0, width.into(), height.into());
        let upright = page.initial_transform(true).to_kurbo();
        let mut context =
            Context::new(upright, area, &cache, pdf.xref(), InterpreterSettings::default());
        let mut read = Page::default();
        read.height = height.into();
        read.is_broken = page.raw().contains_key(b"Contents") && page.page_stream().is_none();
        interpret_page(page, &mut context, &mut read);
        pages.push(read);
    }

    let has_text = pages.iter().any(|page| page.problem().is_none() && page.has_text());
    let mut warnings = Vec::new();
    for problem in Problem::ALL {
        let numbers = (1..).zip(&pages).filter(|(_, page)| page.problem() == Some(problem));
        let numbers = Vec::from_iter(numbers.map(|(number, _): (u32, _)| number.to_string()));
        if !numbers.is_empty() {
            ensure!(has_text, "it is {}", problem.describe());
            warnings.push(format!("page {} is {}", numbers.join(", "), problem.describe()));
        }
    }
    ensure!(has_text, "it has no text; if it is scanned, {REMEDY}");
    margins::remove_running_lines(&mut pages);
    Ok(Converted { markdown: layout::markdown(&pages), warnings })
}

/// Why the text of a page cannot be read.
#[derive(Clone, Copy, PartialEq)]
enum Problem {
    Scanned,
    UnknownGlyphs,
    Broken,
}

impl Problem {
    const ALL: [Self; 3] = [Self::Scanned, Self::UnknownGlyphs, Self::Broken];

    fn describe(self) -> String {
        match self {
            Self::Scanned => format!("scanned, with images and no text; {REMEDY}"),
            Self::UnknownGlyphs => {
                format!("set in fonts that do not name their characters; {REMEDY}")
            }
            Self::Broken => "broken".into(),
        }
    }
}
