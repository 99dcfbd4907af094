//! Reads memories from JSON Lines.

use std::collections::{BTreeSet, HashMap};

use jiff::tz::Offset;
use jiff::{Timestamp, civil};
use reins_proto::v1::Memory;
use serde_json::{Map, Value};

use crate::document::Problem;

/// The server's limit, checked here too so that no request outgrows a message.
const TEXT_BYTES: usize = 8 << 10;
/// Dates as people and spreadsheets write them, in the forms that have only one reading.
const DATES: [&str; 5] = ["%Y-%m-%d", "%d %B %Y", "%d %b %Y", "%B %d, %Y", "%b %d, %Y"];
const CLOCKS: [&str; 3] = ["", " %H:%M", " %H:%M:%S"];

#[derive(Default)]
pub struct File {
    pub lines: Vec<Line>,
    /// Exports of other systems carry more, which is no reason to refuse them.
    pub unknown_keys: BTreeSet<String>,
    /// Whom the lines say that they belong to. A line that names nobody counts as the empty name.
    pub owners: BTreeSet<String>,
}

pub struct Line {
    pub number: usize,
    pub memory: Memory,
}

/// Every line of a file, or all that is wrong with it.
pub fn parse(text: &str) -> Result<File, Vec<Problem>> {
    if text.trim_start().starts_with('[') {
        let problem = "this is a JSON array; `jq -c '.[]' FILE` puts one object on each line";
        return Err(vec![Problem::new(1, problem.to_owned())]);
    }
    if serde_json::from_str::<Value>(text).is_ok_and(|whole| whole["results"].is_array()) {
        let problem =
            "this is Mem0's whole reply; `jq -c '.results[]' FILE` puts one memory on each line";
        return Err(vec![Problem::new(1, problem.to_owned())]);
    }
    let (mut file, mut problems) = (File::default(), Vec::new());
    let mut by_id: HashMap<String, usize> = HashMap::new();
    for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()) {
        let memory = match memory(line.trim(), &mut file) {
            Ok(memory) => memory,
            Err(problem) => {
                problems.push(Problem::new(number, problem));
                // Each further line of a file in another format would only say the same.
                if file.lines.is_empty() && problems.len() == 3 {
                    break;
                }
                continue;
            }
        };
        let first = *by_id.entry(memory.id.clone()).or_insert(file.lines.len());
        if let Some(first) = file.lines.get(first)
            && !memory.id.is_empty()
            && first.memory != memory
        {
            let problem = format!("line {} has the same `id`; give each its own", first.number);
            problems.push(Problem::new(number, problem));
        }
        file.lines.push(Line { number, memory });
    }
    if problems.is_empty() { Ok(file) } else { Err(problems) }
}

fn memory(line: &str, file: &mut File) -> Result<Memory, String> {
    let object: Map<String, Value> = serde_json::from_str(line).map_err(|error| {
        let cause = error.to_string().replace("line 1 ", "");
        format!(r#"{cause}; each line must be one JSON object, such as {{"text": "A fact"}}"#)
    })?;
    let (mut memory, mut owner, mut created) = (Memory::default(), String::new(), None);
    let has_text = object.keys().any(|key| key.trim().eq_ignore_ascii_case("text"));
    for (key, value) in object {
        let string = || match &value {
            Value::Null => Ok(String::new()),
            Value::String(text) => Ok(text.trim().to_owned()),
            Value::Number(number) => Ok(number.to_string()),
            _ => Err(format!("`{key}` must be a string")),
        };
        match key.trim().to_lowercase().as_str() {
            "text" => memory.text = string()?,
            "id" => memory.id = string()?,
            "speaker" => memory.speaker = string()?,
            "time" => memory.event_time = time(&string()?)?,
            // Mem0's names.
            "memory" if !has_text => memory.text = string()?,
            "created_at" | "createdat" => {
                created =
                    time(&string()?).map_err(|it| it.replace("`time`", &format!("`{key}`")))?
            }
            "user_id" | "userid" => owner = string()?,
            _ => drop(file.unknown_keys.insert(format!("`{key}`"))),
        }
    }
    memory.event_time = memory.event_time.or(created);
    file.owners.insert(owner);
    match memory.text.len() {
        0 => Err("`text` is missing or empty".into()),
        1..=TEXT_BYTES => Ok(memory),
        bytes => Err(format!("`text` has {bytes} bytes; split it into facts of at most 8 KiB")),
    }
}

/// An ISO 8601 date or time, in UTC unless it has an offset, or Unix seconds or milliseconds.
fn time(text: &str) -> Result<Option<prost_types::Timestamp>, String> {
    if text.is_empty() {
        return Ok(None);
    }
    // With the year first, other separators cannot mislead.
    let iso = text.replacen(['/', '年', '月'], "-", 2).replacen('日', "", 1);
    let in_utc = |time: civil::DateTime| Offset::UTC.to_timestamp(time).ok();
    // Twelve or fourteen digits are more likely a date without separators, such as 202405081356.
    let unix = || match text.parse::<f64>().ok()? {
        seconds @ 1e8..1e10 => Timestamp::from_second(seconds as i64).ok(),
        millis @ 1e12..1e13 => Timestamp::from_millisecond(millis as i64).ok(),
        _ => None,
    };
    let informal = || {
        let mut formats =
            DATES.iter().flat_map(|date| CLOCKS.map(|clock| format!("{date}{clock}")));
        let time = formats.find_map(|format| civil::DateTime::strptime(format, &iso).ok());
        in_utc(time.filter(|time| time.year() >= 1000)?)
    };
    let time = unix().or_else(|| text.parse().ok()).or_else(|| in_utc(iso.parse().ok()?));
    let time = time.or_else(informal).ok_or_else(|| {
        let given = crate::output::line(text, 40);
        format!("`time` is \"{given}\"; write it as 2024-05-08 or 2024-05-08T13:56:00+08:00")
    })?;
    Ok(Some(reins_proto::time::timestamp(time.as_millisecond())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_that_cannot_mislead_are_read_and_others_refused() {
        let midnight = 1_715_126_400;
        for text in [
            "2024-05-08",
            "2024/5/8",
            "2024/5/8 0:00",
            "2024年5月8日",
            "8 May 2024",
            "May 8, 2024 00:00:00",
            "2024-05-08 00:00",
            "2024-05-08T08:00:00+08:00",
            "1715126400",
            "1715126400000",
        ] {
            assert_eq!(time(text).unwrap().unwrap().seconds, midnight, "{text}");
        }
        for text in ["05/08/2024", "5/8/24", "2024-02-30", "yesterday", "45420", "202405081356"] {
            assert!(time(text).is_err(), "{text}");
        }
    }

    #[test]
    fn an_array_is_refused_once_with_the_remedy() {
        let problems = parse("[\n  {\"text\": \"a\"},\n  {\"text\": \"b\"}\n]").err().unwrap();
        assert!(matches!(&problems[..], [only] if only.at("m.json").contains("jq -c")));
    }

    #[test]
    fn an_export_of_mem0_keeps_its_dates_and_owners() {
        let text =
            r#"{"memory": "Rows", "created_at": "2024-05-07T17:00:00.0-07:00", "user_id": "li"}"#;
        let file = parse(text).unwrap();
        let Memory { text, event_time, .. } = &file.lines[0].memory;
        assert_eq!((&**text, event_time.unwrap().seconds), ("Rows", 1_715_126_400));
        assert_eq!(Vec::from_iter(file.owners), ["li"]);
        assert!(parse("{\n \"results\": []}").err().unwrap()[0].message.contains(".results[]"));
    }

    #[test]
    fn every_bad_line_is_named() {
        let text =
            "{\"text\": \"a\", \"id\": 1}\n\n{\"text\": \"b\", \"id\": \"1\"}\n[]\n{\"id\": 2}";
        let problems = parse(text).err().unwrap();
        assert_eq!(problems.iter().map(|problem| problem.line).collect::<Vec<_>>(), [3, 4, 5]);
    }
}
