//! The names of resources and secrets.

pub(crate) const MAX_NAME_BYTES: usize = 256;

/// Any printable text will do, since tools often keep the names of what they wrap.
pub(crate) fn check(name: &str) -> Result<(), String> {
    if name.is_empty() {
        Err("a name is required".to_owned())
    } else if name.len() > MAX_NAME_BYTES {
        Err(format!("the name has {} bytes; shorten it to {MAX_NAME_BYTES}", name.len()))
    } else if name.contains(char::is_control) || name.trim() != name {
        Err(format!("remove control characters and outer spaces from the name {name:?}"))
    } else {
        Ok(())
    }
}

/// The one of `names` that `wanted` is most likely a misspelling of.
pub fn nearest<'a>(wanted: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // The work grows with the square of the length, for each of thousands of names.
    const LONGEST: usize = 64;
    if wanted.chars().nth(LONGEST).is_some() {
        return None;
    }
    let wanted = wanted.to_lowercase();
    let length = wanted.chars().count();
    let allowed = length.div_ceil(3);
    names
        .into_iter()
        .filter(|name| name.chars().count().abs_diff(length) <= allowed)
        .map(|name| (strsim::osa_distance(&wanted, &name.to_lowercase()), name))
        .filter(|(distance, _)| *distance <= allowed && *distance < length)
        .min()
        .map(|(_, name)| name)
}

/// An unchecked name, cut to a length that fits in a status.
pub(crate) fn shortened(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
}

/// The first few of `items`, and how many more there are.
pub(crate) fn some_of(items: &[String]) -> String {
    const SHOWN: usize = 3;
    match items.len().saturating_sub(SHOWN) {
        0 => items.join(", "),
        more => format!("{} and {more} more", items[..SHOWN].join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_misspelling_finds_its_name_and_a_stranger_finds_none() {
        let names = ["assistant", "main", "查询日历", "x"];
        assert_eq!(nearest("asistant", names), Some("assistant"));
        assert_eq!(nearest("Mian", names), Some("main"));
        assert_eq!(nearest("查看日历", names), Some("查询日历"));
        assert_eq!(nearest("planner", names), None);
        assert_eq!(nearest("y", names), None);
    }

    #[test]
    fn names_are_printable_and_short() {
        for name in ["math.hypot", "PDF&URL Tool", "查询日历"] {
            assert_eq!(check(name), Ok(()));
        }
        for name in ["", " a", "a\n", "a\0b", &"长".repeat(86)] {
            assert!(check(name).is_err(), "{name:?}");
        }
    }
}
