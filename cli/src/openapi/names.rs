//! Names for tools, arguments and definitions that every model API accepts.

use std::collections::HashSet;

use heck::ToSnakeCase;

use super::Operation;

const MAX_BYTES: usize = 64;
/// The tools that Reins has built in.
const BUILT_IN: [&str; 8] = [
    "ask_user",
    "call_tool",
    "forget",
    "read_result",
    "remember",
    "search_knowledge",
    "search_memory",
    "search_tools",
];

/// The names that have been given out.
#[derive(Default)]
pub struct Names(HashSet<String>);

impl Names {
    pub fn of_tool(&mut self, prefix: &str, operation: &Operation) -> String {
        let from_path = || {
            format!("{} {}", operation.method, operation.path.replace('{', " by ")).to_snake_case()
        };
        let words = operation
            .id()
            .map(ToSnakeCase::to_snake_case)
            .filter(|words| !words.is_empty())
            .unwrap_or_else(from_path);
        let name = format!("{prefix}{words}");
        let is_unfit = BUILT_IN.contains(&&*name) || name.starts_with(|c: char| c.is_ascii_digit());
        self.claim(&if is_unfit { format!("{}_{name}", operation.method) } else { name })
    }

    /// If another argument has the name already, `place` is added to it, as in `id_in_path`.
    pub fn of_argument(&mut self, name: &str, place: &str) -> String {
        let words = name
            .split(|c: char| !c.is_alphanumeric() && !"_.-".contains(c))
            .filter(|word| !word.is_empty());
        let name = Some(Vec::from_iter(words).join("_"))
            .filter(|name| !name.is_empty())
            .unwrap_or_else(|| place.into());
        self.claim(&if self.0.contains(&name) { format!("{name}_in_{place}") } else { name })
    }

    /// `wanted`, or as much of it as fits, with a number if that is taken.
    pub fn claim(&mut self, wanted: &str) -> String {
        let numbered = |number: usize| {
            let suffix = if number == 1 { String::new() } else { format!("_{number}") };
            format!("{}{suffix}", &wanted[..wanted.floor_char_boundary(MAX_BYTES - suffix.len())])
        };
        // After nine tries the number jumps to the count of names, so many equal names stay cheap.
        let name = (1..10)
            .chain(self.0.len().max(10)..)
            .map(numbered)
            .find(|name| !self.0.contains(name))
            .unwrap_or_default();
        self.0.insert(name.clone());
        name
    }
}
