//! Fits captured content into a limit. JSON stays JSON, since backends parse it.

use serde_json::Value;

/// Shorter strings are ids, names and roles, and are never cut.
const SHORTEST_CUT: usize = 64;

pub(crate) fn shorten(mut content: String, limit: usize) -> String {
    if content.len() <= limit {
        return content;
    }
    let Ok(mut json) = serde_json::from_str::<Value>(&content) else {
        return content[..content.floor_char_boundary(limit)].to_owned();
    };
    let mut most = limit;
    while content.len() > limit && most > 0 {
        most /= 2;
        cut(&mut json, most);
        content = json.to_string();
    }
    content
}

/// Cuts each string to about `most` bytes, and each list and object to `most` entries.
fn cut(json: &mut Value, most: usize) {
    match json {
        Value::String(text) if text.len() > most.max(SHORTEST_CUT) => {
            text.replace_range(text.floor_char_boundary(most.max(SHORTEST_CUT) - 3).., "…");
        }
        Value::Array(items) => {
            items.truncate(most);
            items.iter_mut().for_each(|item| cut(item, most));
        }
        Value::Object(members) => {
            *members = std::mem::take(members).into_iter().take(most).collect();
            members.values_mut().for_each(|member| cut(member, most));
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn long_json_is_cut_inside_its_strings() {
        let messages = json!([{"role": "user", "content": "长\"".repeat(9000)}, {"role": "tool"}]);
        let short = shorten(messages.to_string(), 1000);
        let parsed: Value = serde_json::from_str(&short).unwrap();
        assert!(short.len() <= 1000 && parsed[0]["content"].as_str().unwrap().ends_with('…'));
        assert_eq!(parsed[1], json!({"role": "tool"}));
    }

    #[test]
    fn a_long_list_and_plain_text_fit_too() {
        let short = shorten(json!(vec![1; 9000]).to_string(), 1000);
        assert!(short.len() <= 1000 && serde_json::from_str::<Value>(&short).is_ok());
        assert_eq!(shorten("长".repeat(9), 7), "长长");
    }
}
