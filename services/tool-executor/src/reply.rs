//! What the model is given of an HTTP response besides its text, and which part of a JSON body.

use indexmap::IndexMap;
use reqwest::Response;
use reqwest::header::{CONTENT_RANGE, LINK};
use serde_json::value::RawValue;
use url::Url;

/// The members in which APIs say how much there is and where it goes on, in lower case and without `_`.
/// Beside a list, they are kept whatever a tool keeps.
#[rustfmt::skip]
const PAGING: &[&str] = &[
    "next", "nextcursor", "nextlink", "nextpage", "nextpagetoken", "nexttoken", "@odata.nextlink", "cursor",
    "hasmore", "hasnextpage", "istruncated", "count", "total", "totalcount", "page", "pages", "totalpages",
    "pageinfo", "pagination", "paging",
];
/// The headers that name the next page.
const NEXT_PAGE: [&str; 4] =
    ["x-next-page", "x-next-cursor", "x-next-page-token", "x-ms-continuation"];
/// The headers that count the items on all pages.
const TOTAL: [&str; 3] = ["x-total-count", "x-total", "x-wp-total"];
const MAX_DEPTH: usize = 32;

fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok().filter(|value| !value.is_empty())
}

/// A line for each of these headers that the response has.
pub fn headers(response: &Response, names: &[String]) -> Vec<String> {
    let values = |name| {
        response
            .headers()
            .get_all(name)
            .into_iter()
            .map(|it| String::from_utf8_lossy(it.as_bytes()))
    };
    names
        .iter()
        .flat_map(|name| values(name).map(move |value| format!("[{name}: {value:.2000}]")))
        .collect()
}

/// The line that says that the headers show more pages after this `body`, if they do.
pub fn more(response: &Response, body: &str) -> Option<String> {
    let links = response.headers().get_all(LINK).into_iter().filter_map(|it| it.to_str().ok());
    let next = links.filter_map(next_link).find_map(|link| response.url().join(link).ok());
    let total = TOTAL.iter().find_map(|name| header(response, name)?.parse::<usize>().ok());
    let range = header(response, CONTENT_RANGE.as_str()).filter(|range| is_short_of_end(range));
    let how = match (next, NEXT_PAGE.iter().find_map(|name| header(response, name)), range) {
        (Some(next), ..) => match changes(response.url(), &next) {
            changes if changes.is_empty() => "There are more pages".to_owned(),
            changes => format!("There are more pages. The next has {changes:.2000}"),
        },
        (_, Some(next), _) => format!("There are more pages. The next is {next:.2000}"),
        (_, _, Some(range)) => format!("This is only the part {range:.80}"),
        // A total beside links that lead no further is that of the last page.
        _ if response.headers().contains_key(LINK) => return None,
        _ => {
            let items = count_items(total.map(|_| body)?)?;
            (total? > items).then(|| format!("This page has {items} items"))?
        }
    };
    Some(format!(
        "[{how}.{}]",
        total.map(|total| format!(" All pages have {total} items.")).unwrap_or_default()
    ))
}

fn next_link(header: &str) -> Option<&str> {
    header.split('<').find_map(|link| {
        let (target, parameters) = link.split_once('>')?;
        let mut relations =
            parameters.split([';', ',']).filter_map(|it| it.trim().strip_prefix("rel="));
        relations
            .any(|it| it.trim_matches('"').split(' ').any(|it| it.eq_ignore_ascii_case("next")))
            .then_some(target)
    })
}

/// Whether a range such as `0-24/80` ends before the whole does.
fn is_short_of_end(range: &str) -> bool {
    let ends = || {
        let (last, total) = range.rsplit_once('-')?.1.split_once('/')?;
        Some(last.parse::<u64>().ok()?.saturating_add(1) < total.parse().ok()?)
    };
    ends() == Some(true)
}

/// The parameters in which the next page differs. The others may be bound, or hold a secret.
fn changes(current: &Url, next: &Url) -> String {
    let changed =
        next.query_pairs().filter(|pair| current.query_pairs().all(|known| known != *pair));
    Vec::from_iter(changed.map(|(name, value)| format!("{name}={value}"))).join(" and ")
}

/// The length of the list that a JSON text is, or of the longest among its members.
fn count_items(json: &str) -> Option<usize> {
    let count = |text| serde_json::from_str::<Vec<&RawValue>>(text).ok().map(|items| items.len());
    count(json).or_else(|| members(json)?.values().filter_map(|member| count(member.get())).max())
}

fn members(json: &str) -> Option<IndexMap<String, &RawValue>> {
    serde_json::from_str(json).ok()
}

/// The parts of a JSON text that lie on `paths`, or why there are none. Numbers keep their digits.
pub fn keep(json: &str, paths: &[String]) -> Result<String, &'static str> {
    let root: &RawValue = serde_json::from_str(json).map_err(|_| "is not JSON of up to 16 MiB")?;
    let (top, mut paths) = (members(root.get()).unwrap_or_default(), paths.to_vec());
    let is_wanted =
        |key: &String| paths.iter().any(|path| path == key || path.starts_with(&format!("{key}.")));
    if !top.is_empty() && !top.keys().any(is_wanted) {
        return Err("has none of the members that the tool keeps");
    }
    if top.values().any(|member| member.get().starts_with('[')) {
        let is_paging = |key: &String| PAGING.contains(&&*key.replace('_', "").to_lowercase());
        for (key, member) in &top {
            paths.extend(is_paging(key).then(|| key.clone()));
            let inner = members(member.get()).unwrap_or_default().into_keys().filter(is_paging);
            paths.extend(inner.map(|inner| format!("{key}.{inner}")));
        }
    }
    Ok(select(root, &Vec::from_iter(paths.iter().map(String::as_str)), 0))
}

fn select(value: &RawValue, paths: &[&str], depth: usize) -> String {
    let text = value.get();
    if depth > MAX_DEPTH {
        return "null".into();
    }
    if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(text) {
        return format!(
            "[{}]",
            Vec::from_iter(items.iter().map(|item| select(item, paths, depth + 1))).join(",")
        );
    }
    let Some(members) = members(text) else { return text.to_owned() };
    let mut kept = Vec::new();
    for (key, member) in members {
        let below = Vec::from_iter(
            paths.iter().filter_map(|path| path.strip_prefix(&key)?.strip_prefix('.')),
        );
        let text = match paths.contains(&&*key) {
            true => member.get().to_owned(),
            false if below.is_empty() || !member.get().starts_with(['{', '[', 'n']) => continue,
            false => select(member, &below, depth + 1),
        };
        kept.push(format!("{}:{text}", serde_json::Value::from(key)));
    }
    format!("{{{}}}", kept.join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_go_through_lists_and_the_sign_of_another_page_stays() {
        let json = r#"{"orders": [{"id": 12345678901234567890123, "card": "4111", "by": {"name": "张", "mail": "x"}}, {"by": null}],
            "debug": 1, "has_more": true, "meta": {"NextToken": "t", "took": 5}}"#;
        assert_eq!(
            keep(json, &["orders.id".into(), "orders.by.name".into()]).unwrap(),
            r#"{"orders":[{"id":12345678901234567890123,"by":{"name":"张"}},{"by":null}],"has_more":true,"meta":{"NextToken":"t"}}"#
        );
        assert_eq!(keep(r#"[{"id": 1, "next": 2}]"#, &["id".into()]).unwrap(), r#"[{"id":1}]"#);
        assert!(
            keep("<html>", &["id".into()]).is_err() && keep(json, &["order.id".into()]).is_err()
        );
        assert_eq!(count_items(json), Some(2));
    }

    #[test]
    fn the_next_link_is_found_among_others() {
        assert_eq!(
            next_link(r#"</a?x=1,2>; rel="prev", </b?page=3>; title="x"; rel="next last""#),
            Some("/b?page=3")
        );
        assert_eq!(next_link("</a>; rel=prev"), None);
        assert!(
            is_short_of_end("items 0-2/8") && !is_short_of_end("0-7/8") && !is_short_of_end("*/0")
        );
    }
}
