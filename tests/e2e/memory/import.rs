//! `reins memory import`

use serde_json::json;

use super::*;

fn lines(count: usize) -> String {
    (0..count).map(|n| format!("{}\n", json!({"text": format!("Fact number {n}")}))).collect()
}

#[tokio::test]
async fn an_import_keeps_ids_and_times_shows_progress_and_can_be_repeated() {
    let mesh = Mesh::start().await;
    let first =
        r#"{"id": "D1:3", "speaker": "张三", "time": "2023-05-08T13:56:00", "text": "我下午开会"}"#;
    let file = mesh.file("m.jsonl", format!("\u{feff}{first}\r\n\r\n{}", lines(599)));
    let imported = mesh.cli(["memory", "import", &file, "--json"]).await;
    assert_eq!(imported.json()["created"], 600);
    assert!(imported.stderr.contains("256/600"), "{}", imported.stderr);
    assert_eq!(mesh.cli(["memory", "import", &file]).json().await["unchanged"], 600);
    listed(&mesh, &["memory", "list"], "memories", 600).await;

    let hit = &mesh.cli(["memory", "search", "张三", "--limit", "1"]).json().await["memories"][0];
    assert_eq!((&hit["id"], &hit["eventTime"]), (&json!("D1:3"), &json!("2023-05-08T13:56:00Z")));
}

#[tokio::test]
async fn a_bad_line_is_named_and_nothing_is_imported() {
    let mesh = Mesh::start().await;
    let long_id = json!({"text": "a", "id": "x".repeat(200)}).to_string();
    for (line, problem) in [
        (r#"{"text": "cut"#, "one JSON object"),
        (r#"{"content": "a"}"#, "`text` is missing"),
        (r#"{"text": "a", "time": "05/08/2024"}"#, "write it as 2024-05-08"),
        // Only the server knows this limit.
        (&long_id, "`id` must be one line"),
    ] {
        let file = mesh.file("m.jsonl", lines(300) + line);
        let output = mesh.cli(["memory", "import", &file]).await;
        output.fails(2, "m.jsonl:301: ");
        output.fails(2, problem);
    }
    assert!(search(&mesh, "fact", &[]).await.is_empty());
}

#[tokio::test]
async fn an_answer_is_found_by_the_question_before_it() {
    let mesh = Mesh::start().await;
    let dialogue = [
        ("Ann", "2024-05-08T10:00", "Which instrument do you play?"),
        ("Bob", "2024-05-08T10:01", "The cello, mostly."),
        ("Ann", "2024-06-01T09:00", "It rained all day."),
    ];
    let lines = dialogue
        .map(|(speaker, time, text)| json!({"speaker": speaker, "time": time, "text": text}));
    let lines = lines.map(|line| line.to_string()).join("\n");
    mesh.cli(["memory", "import", "-"]).stdin(lines).await.ok();
    assert_eq!(search(&mesh, "instrument", &[]).await, [dialogue[0].2, dialogue[1].2]);
}
