//! `reins knowledge add` with files and folders.

use std::fs;

use serde_json::json;

use super::*;

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/e2e/memory/documents");

async fn best(mesh: &Mesh, query: &str) -> Value {
    mesh.cli(["knowledge", "search", "kb", query]).json().await["passages"][0].clone()
}

async fn names(mesh: &Mesh) -> Vec<String> {
    each(&mesh.cli(["knowledge", "list", "kb"]).json().await["documents"], "name")
}

#[tokio::test]
async fn each_format_keeps_its_structure_and_a_bad_file_stops_no_other() {
    let mesh = Mesh::start().await;
    let page = "<meta charset=gbk><nav>Menu</nav><h1>营业时间</h1><script>x()</script><p>周一休息。<img src=a alt=门>";
    let page = mesh.file("hours.html", encoding_rs::GBK.encode(page).0);
    let notes = Vec::from_iter(
        "\u{feff}# Not a heading\r\nCall Zoë.".encode_utf16().flat_map(u16::to_le_bytes),
    );
    let [notes, cut, fake, empty, huge] = [
        ("notes.TXT", notes),
        ("cut.pdf", b"%PDF-1.7\n1 0 obj".into()),
        ("fake.docx", b"plain text".into()),
        ("empty.md", b"\n".into()),
        ("huge.md", vec![b'a'; 9 << 20]),
    ]
    .map(|(name, bytes)| mesh.file(name, bytes));

    let added = mesh
        .cli(["knowledge", "add", "kb", SAMPLES, &page, &notes, &cut, &fake, &empty, &huge])
        .await;
    for cause in [
        "scanned.pdf: it is scanned",
        "encrypted.pdf: it is encrypted",
        "cut.pdf: it is broken",
        "fake.docx: it is broken",
        "empty.md: it has no text",
        "huge.md: it is larger than 8 MiB",
    ] {
        added.fails(2, cause);
    }
    assert_eq!(names(&mesh).await, ["handbook.pdf", "hours.html", "notes.TXT", "warranty.docx"]);
    for (query, headings, page, text) in [
        (
            "unused item",
            json!(["Shop handbook", "Returns"]),
            json!(1),
            "and the office refunds the difference to the card",
        ),
        (
            "偏远地区",
            json!(["Shop handbook", "运费"]),
            json!(2),
            "订单满九十九元免运费，偏远地区除外。",
        ),
        ("kettle", json!(["Warranty", "Kettles"]), json!(0), "| Lid | 4 EUR |"),
        ("休息", json!(["营业时间"]), json!(0), "周一休息。门"),
        ("Zoë", json!([]), json!(0), "# Not a heading\nCall Zoë."),
    ] {
        let passage = best(&mesh, query).await;
        assert_eq!((&passage["headings"], &passage["page"]), (&headings, &page), "{passage}");
        assert!(passage["text"].as_str().unwrap().contains(text), "{passage}");
    }
    assert!(best(&mesh, "menu").await.is_null());
}

#[tokio::test]
async fn adding_a_folder_again_updates_what_changed_and_can_remove_what_is_gone() {
    let mesh = Mesh::start().await;
    let [faq, blog, moved] = ["faq", "blog", "moved"].map(|name| mesh.dir().join(name));
    for folder in [&faq.join("deep"), &faq.join(".git"), &blog] {
        fs::create_dir_all(folder).unwrap();
    }
    for name in [
        "faq/README.md",
        "faq/deep/a.md",
        "faq/b.txt",
        "faq/.git/c.md",
        "faq/d.png",
        "blog/README.md",
    ] {
        mesh.file(name, format!("This is {name}"));
    }
    let add = async |folder: &std::path::Path, flags: &[&str]| {
        let done = mesh.cli([&["knowledge", "add", "kb"], flags].concat()).arg(folder).json().await;
        ["added", "updated", "unchanged", "removed"].map(|count| done[count].as_u64().unwrap())
    };
    assert_eq!(add(&faq, &[]).await, [3, 0, 0, 0]);
    assert_eq!(add(&blog, &["--prune"]).await, [1, 0, 0, 0]);
    assert_eq!(names(&mesh).await, ["README.md", "b.txt", "blog/README.md", "deep/a.md"]);

    mesh.file("faq/deep/a.md", "Now about otters");
    fs::remove_file(faq.join("b.txt")).unwrap();
    assert_eq!(add(&faq, &[]).await, [0, 1, 1, 0]);
    assert_eq!(add(&faq.join("deep/a.md"), &[]).await, [0, 0, 1, 0]);
    assert_eq!(best(&mesh, "otter").await["document"], "deep/a.md");

    fs::rename(&faq, &moved).unwrap();
    assert_eq!(add(&moved, &["--prune"]).await, [0, 0, 2, 1]);
    mesh.cli(["knowledge", "delete", "kb", "README.md"]).await.ok();
    mesh.cli(["knowledge", "delete", "kb", "README.md"]).await.fails(2, "no document");
    assert_eq!(names(&mesh).await, ["blog/README.md", "deep/a.md"]);
    let listed = mesh.cli(["knowledge", "list"]).json().await["collections"][0].take();
    assert_eq!((&listed["documents"], &listed["passages"]), (&json!(2), &json!(2)));
}

#[tokio::test]
async fn another_folder_with_one_file_of_the_same_name_replaces_and_removes_nothing() {
    let mesh = Mesh::start().await;
    for (folder, names) in
        [("export", ["README.md", "refunds.md"]), ("hr", ["README.md", "leave.md"])]
    {
        let path = mesh.dir().join(folder);
        fs::create_dir(&path).unwrap();
        names.iter().for_each(|name| drop(mesh.file(&format!("{folder}/{name}"), folder)));
        mesh.cli(["knowledge", "add", "kb", "--prune"]).arg(&path).await.ok();
        fs::remove_dir_all(path).unwrap();
    }
    assert_eq!(names(&mesh).await, ["README.md", "hr/README.md", "leave.md", "refunds.md"]);
    mesh.cli(["knowledge", "add", "bk", "--role", "hr"]).await.fails(2, "no collection `bk`");
}
