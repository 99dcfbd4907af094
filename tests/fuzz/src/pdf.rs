//! A PDF that is added as a document. A library reads the file's structure, so the input is what
//! its pages draw, from which Reins infers lines, headings and margins.

use reins_documents::Converted;

use crate::{Target, words};

pub const TARGET: Target = Target { name: "pdf", run, seeds, words: || words(WORDS) };

const MOST_PAGES: usize = 6;

fn run(input: &[u8]) {
    drop(check(&String::from_utf8_lossy(input)));
}

/// Form feeds part the pages in `drawn`. Each must keep its number, and a refusal has a cause.
pub fn check(drawn: &str) -> Option<String> {
    let pages = Vec::from_iter(drawn.split('\x0c').take(MOST_PAGES));
    match reins_documents::pdf(file(&pages).into()) {
        Ok(Converted { markdown, .. }) => {
            assert_eq!(markdown.matches('\x0c').count(), pages.len(), "{markdown:?}");
            Some(markdown)
        }
        Err(cause) => {
            assert!(cause.to_string().starts_with("it "), "{cause}");
            None
        }
    }
}

fn file(pages: &[&str]) -> String {
    let kids = String::from_iter((0..pages.len()).map(|at| format!("{} 0 R ", 4 + 2 * at)));
    let mut objects = vec![
        "<</Type/Catalog/Pages 2 0 R>>".to_owned(),
        format!("<</Type/Pages/Count {}/Kids[{kids}]/MediaBox[0 0 612 792]>>", pages.len()),
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>".to_owned(),
    ];
    for page in pages {
        let contents = objects.len() + 2;
        objects.push(format!(
            "<</Type/Page/Parent 2 0 R/Resources<</Font<</F 3 0 R>>>>/Contents {contents} 0 R>>"
        ));
        objects.push(format!("<</Length {}>>\nstream\n{page}\nendstream", page.len()));
    }
    let (mut file, size) = (String::from("%PDF-1.4\n"), objects.len() + 1);
    let mut table = format!("xref\n0 {size}\n0000000000 65535 f \n");
    for (number, object) in (1..).zip(objects) {
        table += &format!("{:010} 00000 n \n", file.len());
        file += &format!("{number} 0 obj\n{object}\nendobj\n");
    }
    let trailer = format!("trailer\n<</Size {size}/Root 1 0 R>>\nstartxref\n{}\n%%EOF", file.len());
    file + &table + &trailer
}

fn seeds() -> Vec<Vec<u8>> {
    let page = |number| {
        format!(
            "BT /F 20 Tf 72 700 Td (Returns) Tj
/F 10 Tf 0 -30 Td (Send it back with-) Tj
0 -12 Td [(in 30) -900 (days.)] TJ
200 -620 Td (Page {number}) Tj ET"
        )
    };
    vec![[1, 2, 3].map(page).join("\x0c").into()]
}

const WORDS: &str = "
    BT ¦ ET¦ Tj⏎¦ Td⏎¦/F 0 Tf ¦0 1 -1 0 9 9 Tm ¦0 0 0 0 0 0 cm ¦ Tz ¦ Tc ¦ Ts ¦3 Tr ¦99999999999 ¦(- )¦(# )¦(\\014)¦\x0c
";
