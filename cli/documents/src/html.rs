//! The content of a web page, without what its site puts around it.

use anyhow::Result;
use htmd::HtmlToMarkdown;
use htmd::element_handler::{Element, HandlerResult, Handlers};
use htmd::node::Node;

use crate::Converted;

/// Hidden elements are kept, since the answers of a FAQ often start out hidden.
const SKIPPED: [&str; 9] =
    ["head", "script", "style", "noscript", "template", "nav", "dialog", "svg", "iframe"];

pub fn html(page: &str) -> Result<Converted> {
    let converter = HtmlToMarkdown::builder()
        .skip_tags(SKIPPED.into())
        .add_handler(vec!["body"], body)
        .add_handler(vec!["table"], table)
        .add_handler(vec!["img"], image);
    Ok(Converted { markdown: converter.build().convert(page)?, warnings: Vec::new() })
}

/// The main part if the page marks one, under the page's title if it has no heading of its own.
fn body(handlers: &dyn Handlers, body: &Element) -> Option<HandlerResult> {
    let main = find(body.node, &["main"]);
    let main = main.as_ref().unwrap_or(body.node);
    let content = handlers.walk_children_content(main, body.context);
    let title = body
        .node
        .parent()
        .and_then(|page| find(&page, &["head"]))
        .and_then(|head| find(&head, &["title"]));
    let title = title.and_then(|title| Some(one_line(&title.first_child()?.text()?)));
    Some(match title {
        Some(title) if find(main, &["h1"]).is_none() => {
            format!("# {title}\n\n{}", content.trim_start()).into()
        }
        _ => content.into(),
    })
}

/// The converter takes a table without header cells for layout, and loses its rows.
fn table(handlers: &dyn Handlers, table: &Element) -> Option<HandlerResult> {
    let parts = Vec::from_iter(children(table.node));
    let is_special = |part: &Node| {
        children(part).any(|row| find(&row, &["th", "table", "h1", "h2", "h3"]).is_some())
    };
    if parts.iter().any(is_special) {
        return handlers.fallback(table);
    }
    let mut lines = Vec::new();
    for part in &parts {
        if part.tag_name() == Some("caption") {
            lines.push(handlers.walk_children_content(part, table.context) + "\n");
        }
        for row in children(part).filter(|row| row.tag_name() == Some("tr")) {
            let cells = children(&row).filter(|cell| cell.tag_name() == Some("td"));
            let texts =
                cells.map(|cell| one_line(&handlers.walk_children_content(&cell, table.context)));
            lines.push(format!("| {} |", Vec::from_iter(texts).join(" | ")));
        }
    }
    Some(format!("\n\n{}\n\n", lines.join("\n")).into())
}

/// Keeps only an image's description, since a `data:` address holds the whole image.
fn image(_: &dyn Handlers, image: &Element) -> Option<HandlerResult> {
    image.node.attr("alt").map(|description| description.to_string().into())
}

fn children<'a>(node: &Node<'a>) -> impl Iterator<Item = Node<'a>> + use<'a> {
    std::iter::successors(node.first_child(), Node::next_sibling)
}

fn find<'a>(within: &Node<'a>, tags: &[&str]) -> Option<Node<'a>> {
    within.find(|node| node.tag_name().is_some_and(|tag| tags.contains(&tag)))
}

fn one_line(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

#[test]
fn a_page_keeps_its_title_and_its_rows_and_loses_its_frame() {
    let page = "<title>Plans</title><div>Cookies?</div><main><table><tr><td>Plan<td>Price<tr><td><p>Pro<td>20</table></main>";
    assert_eq!(html(page).unwrap().markdown.trim(), "# Plans\n\n| Plan | Price |\n| Pro | 20 |");
}
