//! Tools' names: the form that every model API accepts, and the patterns that select them.

use ring::digest::{SHA256, digest};
use wildmatch::WildMatchPattern;

const MAX_OFFERED: usize = 64;
const DIGEST_BYTES: usize = 5;

/// The name under which models see a tool. A name that has to change gets a digest of the
/// original, so that `a.b` and `a_b` stay apart whatever else the catalogue holds.
pub fn offered(name: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    // Gemini also wants a letter or an underscore first.
    let starts_well = |text: &str| text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
    if name.len() <= MAX_OFFERED && name.chars().all(plain) && starts_well(name) {
        return name.to_owned();
    }
    let mut words: Vec<_> = name.split(|c| !plain(c)).filter(|word| !word.is_empty()).collect();
    if !words.first().is_some_and(|word| starts_well(word)) {
        words.insert(0, "tool");
    }
    let mut stem = words.join("_");
    stem.truncate(MAX_OFFERED - 1 - 2 * DIGEST_BYTES);
    format!("{stem}_{}", hex::encode(&digest(&SHA256, name.as_bytes()).as_ref()[..DIGEST_BYTES]))
}

/// An entry of an agent's tool list. `*` matches any run of characters.
#[derive(Clone, Copy)]
pub struct Pattern<'a>(pub &'a str);

impl<'a> Pattern<'a> {
    pub fn is_literal(self) -> bool {
        !self.0.contains('*')
    }

    pub fn matches(self, name: &str) -> bool {
        self.matcher()(name)
    }

    /// Whether it can match a name that starts with `prefix`.
    pub fn reaches(self, prefix: &str) -> bool {
        self.head().starts_with(prefix) || (!self.is_literal() && prefix.starts_with(self.head()))
    }

    /// The matching ones of `items`, which are sorted by name.
    pub fn select<T>(self, items: &[T], name: fn(&T) -> &str) -> impl Iterator<Item = &T> {
        let (head, matches) = (self.head(), self.matcher());
        let rest = &items[items.partition_point(|item| name(item) < head)..];
        let candidates = &rest[..rest.partition_point(|item| name(item).starts_with(head))];
        candidates.iter().filter(move |item| matches(name(item)))
    }

    /// What every match starts with.
    fn head(self) -> &'a str {
        self.0.split_once('*').map_or(self.0, |(head, _)| head)
    }

    fn matcher(self) -> impl Fn(&str) -> bool {
        // Names hold no control characters, so NUL turns off the wildcard for one character.
        let glob = (!self.is_literal()).then(|| WildMatchPattern::<'*', '\0'>::new(self.0));
        move |name| glob.as_ref().map_or(name == self.0, |glob| glob.matches(name))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_name_changes_only_if_it_must_and_stays_readable() {
        assert_eq!(offered("query_calendar"), "query_calendar");
        assert!(offered("math.hypot").starts_with("math_hypot_"));
        assert!(offered("查询日历").starts_with("tool_"));
        assert!(offered("2fa").starts_with("tool_2fa_"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), ..Default::default() })]

        #[test]
        fn offered_names_suit_every_api_and_differ(
            stem in "[a0._&查-]{0,80}", a in "[a._查询]{1,2}", b in "[a._查询]{1,2}",
        ) {
            let name = offered(&format!("{stem}{a}"));
            prop_assert!((1..=64).contains(&name.len()));
            prop_assert!(name.bytes().all(|c| c.is_ascii_alphanumeric() || b"_-".contains(&c)));
            prop_assert_eq!(name == offered(&format!("{stem}{b}")), a == b);
        }

        #[test]
        fn selecting_from_a_sorted_list_finds_every_match(
            names in prop::collection::btree_set("[ab?]{1,4}", 0..20), pattern in "[ab?*]{1,4}",
        ) {
            let (names, pattern) = (Vec::from_iter(names), Pattern(&pattern));
            let expected: Vec<_> = names.iter().filter(|name| pattern.matches(name)).collect();
            prop_assert!(expected.iter().all(|name| pattern.reaches(&name[..1])));
            prop_assert_eq!(pattern.select(&names, String::as_str).collect::<Vec<_>>(), expected);
        }
    }
}
