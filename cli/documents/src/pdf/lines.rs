//! Gathers a page's glyphs into lines, in the order in which they are drawn. That is nearly always the
//! order of reading, in columns too.

use hayro_interpret::font::{Glyph, GlyphRun, PositionedGlyph};
use hayro_interpret::hayro_cmap::{BfString, WritingMode};
use hayro_interpret::kurbo::{Affine, BezPath, Point, Vec2};
use hayro_interpret::{
    BlendMode, ClipPath, Device, DrawMode, DrawProps, Image, ImageDrawProps, SoftMask,
};
use reins_text::is_cjk;
use unicode_normalization::UnicodeNormalization;

use super::Problem;

/// The size of a font, in the units of its glyphs.
const EM: f64 = 1000.0;
/// The gaps that mean a space, as a share of the font's size. Justified Chinese has wide ones.
const WORD_GAP: f64 = 0.15;
const CJK_GAP: f64 = 0.6;

#[derive(Default)]
pub(super) struct Page {
    pub lines: Vec<Line>,
    pub height: f64,
    pub is_broken: bool,
    has_image: bool,
    glyphs: usize,
    unknown_glyphs: usize,
}

pub(super) struct Line {
    pub text: String,
    /// The size of most of its glyphs.
    pub size: f64,
    pub start: Point,
    pub end: Point,
    /// A unit vector along it.
    pub direction: Vec2,
    last_glyph: Point,
    /// By how many glyphs those of `size` outnumber the others.
    lead: u32,
}

impl Page {
    pub fn has_text(&self) -> bool {
        self.lines.iter().any(|line| !line.text.trim().is_empty())
    }

    pub fn problem(&self) -> Option<Problem> {
        if self.is_broken {
            Some(Problem::Broken)
        } else if self.unknown_glyphs * 3 > self.glyphs {
            Some(Problem::UnknownGlyphs)
        } else {
            (self.has_image && !self.has_text()).then_some(Problem::Scanned)
        }
    }

    fn add(&mut self, text: String, start: Point, advance: Vec2, size: f64, direction: Vec2) {
        let continues = |line: &&mut Line| {
            let (gap, size) = (start - line.end, size.max(line.size));
            gap.cross(direction).abs() < size * 0.6 && gap.dot(direction) > -size * 2.0
        };
        let end = start + advance;
        let Some(line) = self.lines.last_mut().filter(continues) else {
            return self.lines.push(Line {
                text,
                size,
                start,
                end,
                direction,
                last_glyph: start,
                lead: 1,
            });
        };
        // Some writers make a glyph bold by drawing it twice.
        if start.distance(line.last_glyph) < size * 0.08 && line.text.ends_with(&text) {
            return;
        }
        let is_chinese = line.text.ends_with(is_cjk) && text.starts_with(is_cjk);
        let is_gap =
            (start - line.end).dot(direction) > size * if is_chinese { CJK_GAP } else { WORD_GAP };
        if is_gap && !line.text.ends_with(' ') && !text.starts_with(' ') {
            line.text.push(' ');
        }
        line.text.push_str(&text);
        line.end = end;
        line.last_glyph = start;
        line.count(size);
    }
}

impl Line {
    /// Keeps `self.size` at the size of most glyphs, by the Boyer-Moore majority vote.
    fn count(&mut self, size: f64) {
        if self.lead == 0 {
            self.size = size;
        }
        self.lead = if (self.size - size).abs() < 0.1 { self.lead + 1 } else { self.lead - 1 };
    }
}

/// What a glyph stands for. Ligatures, and the radicals that fonts share with characters, become plain.
fn text_of(glyph: &PositionedGlyph<'_>) -> Option<String> {
    let text = match glyph.as_unicode()? {
        BfString::Char(character) => character.into(),
        BfString::String(text) => text,
    };
    let is_form = |c| matches!(c, '\u{fb00}'..='\u{fb06}' | '\u{2e80}'..='\u{2fdf}' | '\u{a0}');
    let text = if text.contains(is_form) { text.nfkc().collect() } else { text };
    Some(text.replace(char::is_control, " "))
}

impl Device<'_> for Page {
    fn draw_glyph_run(&mut self, run: &GlyphRun<'_, '_>, props: DrawProps<'_>, _: &DrawMode) {
        for glyph in run.glyphs() {
            self.glyphs += 1;
            let Some(text) = text_of(glyph) else {
                self.unknown_glyphs += 1;
                continue;
            };
            let placed: Affine = props.transform * glyph.transform();
            let start = placed * Point::ZERO;
            let (right, up) =
                (placed * Point::new(EM, 0.0) - start, placed * Point::new(0.0, EM) - start);
            let width = match &**glyph {
                Glyph::Outline(glyph) => glyph.advance_width(),
                Glyph::Type3(glyph) => glyph.advance_width(),
            };
            let (along, ems) = match run.writing_mode() {
                WritingMode::Vertical => (-up, 1.0),
                WritingMode::Horizontal => {
                    (right, width.map_or(0.5, |width| f64::from(width) / EM))
                }
            };
            self.add(text, start, along * ems, up.length(), along.normalize());
        }
    }

    fn draw_image(&mut self, _: Image<'_, '_>, _: ImageDrawProps<'_>) {
        self.has_image = true;
    }

    fn draw_path(&mut self, _: &BezPath, _: DrawProps<'_>, _: &DrawMode) {}
    fn push_clip_path(&mut self, _: &ClipPath) {}
    fn pop_clip(&mut self) {}
    fn push_transparency_group(
        &mut self,
        _: f32,
        _: Option<SoftMask<'_>>,
        _: BlendMode,
        _: bool,
        _: bool,
    ) {
    }
    fn pop_transparency_group(&mut self) {}
}
