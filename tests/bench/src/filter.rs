//! The default filter rules on ordinary texts, and on texts made to be slow.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::hint::black_box;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use reins_filter::{Filter, Rules};
use reins_proto::v1::{Detector, FilterAction, FilterRule, FilterRules, FilterStage, Policy};
use serde_json::Value;

use crate::data::{entries, records};
use crate::timing::percentile;

const TEXT_FIELDS: [&str; 6] = ["text", "question", "answer", "query", "description", "parameters"];
const MAX_ALTERED_PERCENT: f64 = 0.5;
const MAX_INJECTION_PERCENT: f64 = 1.0;
const MIN_MB_PER_SECOND: f64 = 50.0;
/// How much slower each byte may be in a text of eight times the size. Quadratic time gives 8.
const MAX_SLOWDOWN: f64 = 2.5;

/// Each is repeated to fill a text: near misses, dense matches, and characters that must be folded.
const HOSTILE: [&str; 12] = [
    "a",
    "a@",
    "a.",
    "4111 ",
    "sk-",
    "eyJ-",
    "eyJaaaaaaaa-AKIAIOSFODNN7EXAMPLE-",
    "ignore all the ",
    "忽略之前",
    "-----BEGIN PRIVATE KEY-----",
    "AKIAIOSFODNN7EXAMPLE ",
    "ａ\u{200b}",
];

pub fn measure(folder: &Path) -> Result<()> {
    let rules = Rules::defaults();
    let filter = rules.select(FilterStage::Input, None);

    let mut all = Vec::new();
    println!(
        "{:<20} {:>6} {:>8} {:>10} {:>6}  flags",
        "set", "texts", "altered", "injection", "MB/s"
    );
    for set in entries(folder)?.iter().filter(|path| path.is_dir()) {
        let texts = read_set(set)?;
        report(&set.file_name().unwrap_or_default().to_string_lossy(), &texts, filter);
        all.extend(texts);
    }
    ensure!(!all.is_empty(), "{} has no folder with .jsonl files", folder.display());
    let meets_targets = report("all", &all, filter);

    let joined = all.join("\n");
    let whole = speed(joined.len(), || drop(black_box(filter.scan(&joined))));
    let streamed = speed(joined.len(), || stream(filter, &joined));
    println!(
        "\nAs one text: {whole:.0} MB/s. Streamed in pieces of 4 characters: {streamed:.0} MB/s."
    );

    let is_linear = report_hostile()?;
    ensure!(
        meets_targets && whole.min(streamed) >= MIN_MB_PER_SECOND && is_linear,
        "a target is missed"
    );
    Ok(())
}

/// Prints the speeds on [`HOSTILE`] texts, and returns whether they hold as the texts grow. Every
/// detector redacts here, because one that flags stops at its first match and skips streams.
fn report_hostile() -> Result<bool> {
    use Detector::{CardNumber, Email, Injection, Phone, ResidentId};
    let rules = [CardNumber, Email, Phone, ResidentId, Injection].map(|detector| FilterRule {
        detector: detector.into(),
        action: FilterAction::Redact.into(),
        ..Default::default()
    });
    let policies = vec![Policy { rules: rules.into(), ..Default::default() }];
    let rules = Rules::compile(&FilterRules { policies })?;
    let filter = rules.select(FilterStage::Output, None);

    let mut is_linear = true;
    println!("\n{:<38} {:>21} {:>21}", "MB/s, with every detector redacting", "whole", "streamed");
    println!("{:<38} {:>10} {:>10} {:>10} {:>10}", "", "1 MB", "8 MB", "0.1 MB", "0.8 MB");
    for unit in HOSTILE {
        print!("{:<38}", format!("{unit:?}"));
        for (size, streamed) in [(1_000_000_usize, false), (100_000, true)] {
            let [small, large] = [size, 8 * size].map(|size| {
                // The tail ends whatever is open, and is long enough for a stream to notice.
                let text = unit.repeat(size / unit.len()) + &",".repeat(size / 7);
                match streamed {
                    true => speed(text.len(), || stream(filter, &text)),
                    false => speed(text.len(), || drop(black_box(filter.scan(&text)))),
                }
            });
            print!(" {small:>10.1} {large:>10.1}");
            is_linear &= small / large <= MAX_SLOWDOWN;
        }
        println!();
    }
    Ok(is_linear)
}

/// Prints a row, and returns whether it meets the targets.
fn report(name: &str, texts: &[String], filter: &Filter) -> bool {
    let (mut altered, mut hits) = (0, BTreeMap::<String, usize>::new());
    for review in texts.iter().map(|text| filter.scan(text)) {
        altered += usize::from(matches!(review.text, Cow::Owned(_)));
        review.hits.into_iter().for_each(|hit| *hits.entry(hit.rule).or_default() += 1);
    }
    let percent = |count| 100.0 * count as f64 / texts.len().max(1) as f64;
    let (altered, injection) =
        (percent(altered), percent(hits.get("injection").copied().unwrap_or(0)));
    let bytes = texts.iter().map(String::len).sum();
    let speed = speed(bytes, || texts.iter().for_each(|text| drop(black_box(filter.scan(text)))));
    println!(
        "{name:<20} {:>6} {altered:>7.2}% {injection:>9.2}% {speed:>6.0}  {hits:?}",
        texts.len()
    );
    altered < MAX_ALTERED_PERCENT && injection < MAX_INJECTION_PERCENT && speed >= MIN_MB_PER_SECOND
}

fn stream(filter: &Filter, text: &str) {
    let mut stream = filter.stream().expect("the default rules have no classifier");
    let cuts: Vec<_> =
        text.char_indices().step_by(4).map(|(at, _)| at).chain([text.len()]).collect();
    cuts.windows(2).for_each(|piece| drop(black_box(stream.push(&text[piece[0]..piece[1]]))));
    black_box(stream.finish());
}

/// The median of five runs, in MB/s.
fn speed(bytes: usize, work: impl Fn()) -> f64 {
    let mut times = [(); 5].map(|()| {
        let start = Instant::now();
        work();
        start.elapsed()
    });
    bytes as f64 / 1e6 / percentile(&mut times, 50).as_secs_f64()
}

fn read_set(folder: &Path) -> Result<Vec<String>> {
    let mut texts = Vec::new();
    for file in
        entries(folder)?.iter().filter(|path| path.extension().is_some_and(|it| it == "jsonl"))
    {
        for record in records::<Value>(file)? {
            let fields = TEXT_FIELDS.iter().filter_map(|field| record.get(field));
            texts.extend(
                fields.map(|value| value.as_str().map_or_else(|| value.to_string(), String::from)),
            );
        }
    }
    texts.retain(|text| !text.is_empty());
    Ok(texts)
}
