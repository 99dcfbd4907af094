//! A response, and expectations of it that say exactly where they fail.

use anyhow::{Result, bail, ensure};
use serde_json::Value;

/// How much of a value a failure quotes.
const QUOTED: usize = 300;

/// A response in the proto3 JSON mapping, or a part of one.
#[derive(Clone, Debug)]
pub struct Answer {
    /// Such as `GetRun.run.calls[0]`.
    place: String,
    pub json: Value,
}

impl Answer {
    pub fn new(source: &str, json: Value) -> Self {
        Self { place: source.to_owned(), json }
    }

    /// The part at a path such as `run.calls.0`, which is null if there is none.
    pub fn at(&self, path: &str) -> Self {
        path.split('.').fold(self.clone(), |whole, step| match step.parse::<usize>() {
            Ok(index) => Self::new(&format!("{}[{index}]", whole.place), whole.json[index].clone()),
            Err(_) => Self::new(&format!("{}.{step}", whole.place), whole.json[step].clone()),
        })
    }

    /// The text at `path`, which must not be empty.
    pub fn text(&self, path: &str) -> Result<String> {
        let part = self.at(path);
        match part.json.as_str() {
            Some(text) if !text.is_empty() => Ok(text.to_owned()),
            _ => bail!("{} is not set, in {}", part.place, self.quoted()),
        }
    }

    pub fn items(&self, path: &str) -> Vec<Self> {
        let list = self.at(path);
        let items = list.json.as_array().into_iter().flatten().enumerate();
        items.map(|(at, item)| Self::new(&format!("{}[{at}]", list.place), item.clone())).collect()
    }

    pub fn is_set(&self, path: &str) -> bool {
        !self.at(path).json.is_null()
    }

    /// Expects the keys that `expected` has, at any depth, and leaves others free. A list must
    /// have just as many items, and null stands for a field that is not set.
    pub fn has(self, expected: Value) -> Result<Self> {
        self.compare(&expected)?;
        Ok(self)
    }

    fn compare(&self, expected: &Value) -> Result<()> {
        let is_same = match (expected, &self.json) {
            (Value::Object(fields), Value::Object(actual)) => {
                for (key, expected) in fields {
                    let is_missing = !expected.is_null() && !actual.contains_key(key);
                    ensure!(!is_missing, "{} has no `{key}`: {}", self.place, self.quoted());
                    self.at(key).compare(expected)?;
                }
                true
            }
            (Value::Array(items), Value::Array(actual)) => {
                let (wanted, found) = (items.len(), actual.len());
                let (place, quoted) = (&self.place, self.quoted());
                ensure!(
                    wanted == found,
                    "{place} should have {wanted} items, not {found}: {quoted}"
                );
                for (index, expected) in items.iter().enumerate() {
                    self.at(&index.to_string()).compare(expected)?;
                }
                true
            }
            (Value::Number(expected), actual) => expected.as_f64() == actual.as_f64(),
            (expected, actual) => expected == actual,
        };
        let expected = expected.to_string();
        ensure!(is_same, "{} should be {expected:.QUOTED$}, and is {}", self.place, self.quoted());
        Ok(())
    }

    /// Expects `words`, which JSON must not need to escape, somewhere in it.
    pub fn mentions(&self, words: &str) -> Result<()> {
        let is_there = self.json.to_string().contains(words);
        ensure!(is_there, "{} should mention {words:?}, and is {}", self.place, self.quoted());
        Ok(())
    }

    /// The opposite of [`Self::mentions`].
    pub fn omits(&self, words: &str) -> Result<()> {
        let is_there = self.json.to_string().contains(words);
        ensure!(!is_there, "{} must not mention {words:?}, and is {}", self.place, self.quoted());
        Ok(())
    }

    fn quoted(&self) -> String {
        let text = self.json.to_string();
        let more = if text.chars().count() > QUOTED { "…" } else { "" };
        format!("{text:.QUOTED$}{more}")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn complaint(expected: Value) -> Option<String> {
        let run = json!({"run": {"id": "r", "cost": 1.0, "calls": [{"tool": "a"}, {"tool": "b"}]}});
        Answer::new("GetRun", run).has(expected).err().map(|error| error.to_string())
    }

    #[test]
    fn fields_that_are_not_named_are_free() {
        assert_eq!(complaint(json!({"run": {"cost": 1, "calls": [{}, {}], "error": null}})), None);
    }

    #[test]
    fn a_difference_is_reported_with_its_place() {
        let wrong = complaint(json!({"run": {"calls": [{"tool": "a"}, {"tool": "c"}]}}));
        assert_eq!(wrong.unwrap(), r#"GetRun.run.calls[1].tool should be "c", and is "b""#);
    }

    #[test]
    fn what_is_missing_or_extra_is_a_difference() {
        assert!(complaint(json!({"run": {"calls": [{}]}})).unwrap().contains("1 items, not 2"));
        assert!(complaint(json!({"run": {"ids": "r"}})).unwrap().contains("has no `ids`"));
        assert!(complaint(json!({"run": {"id": null}})).unwrap().contains("should be null"));
        assert!(complaint(json!({"run": {"id": {}}})).is_some());
    }
}
