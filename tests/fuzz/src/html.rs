//! A web page that is added as a document.

use crate::{Target, words};

pub const TARGET: Target = Target { name: "html", run, seeds, words: || words(WORDS) };

/// Every page can be read, as in a browser, and its line endings make no difference.
fn run(input: &[u8]) {
    let Ok(page) = str::from_utf8(input) else { return };
    let read = |page: &str| reins_documents::html(page).expect("any text is a page").markdown;
    let page = page.replace('\r', "");
    assert_eq!(read(&page), read(&page.replace('\n', "\r\n")));
}

fn seeds() -> Vec<Vec<u8>> {
    let page = "<title>Returns</title><nav>Home</nav>
<main><h2>Time</h2>
<p>Within <b>30</b> days. <img alt=Box src=a.png><a href=/more>More</a>
<table><caption>Fees</caption>
<tr><td>Letter<td>3 &euro;
</table>
<ol><li>Pack<pre><code>a
b</code></pre></ol></main>";
    vec![page.into()]
}

const WORDS: &str = "
    <table>¦</table>¦<tr>¦<td>¦<th>¦<h1>¦<main>¦<body>¦<frameset>¦<template>¦<svg>¦<math>¦<script>
    <ul>¦<li>¦<ol start=¦<blockquote>¦<br>¦<em>¦<!--¦-->¦&#¦ colspan=¦张
";
