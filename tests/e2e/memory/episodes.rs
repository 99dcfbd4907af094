//! Past runs, as an agent is shown them.

use serde_json::json;

use super::*;

#[tokio::test]
async fn an_agent_that_opts_in_sees_similar_runs_both_good_and_bad() {
    let (fake, mesh) = assistant("").await;
    fake.script([Reply::call("lookup", json!({})), Reply::text("Booked")]);
    let bad = ask(&mesh, "Book a cheap flight to Lima for the whole team", &[]).await;
    for input in ["Book a flight to Oslo", "Book a flight to Rome", "Water the plants"] {
        ask(&mesh, input, &[]).await;
    }
    assert!(!last_request(&fake).contains("<episodes>"));
    let found = listed(&mesh, &["memory", "episodes", "flight plants"], "episodes", 4).await;
    assert_eq!(found[0]["steps"], json!([{"tool": "lookup", "status": "CALL_STATUS_SUCCEEDED"}]));
    assert_eq!(found[0]["ending"], "ENDING_ANSWERED");
    let id = bad["id"].as_str().unwrap();
    mesh.cli(["runs", "feedback", id, "--bad", "-m", "Wrong airport"]).await.ok();
    let rated = async || {
        let found = mesh.cli(["memory", "episodes", "Lima"]).json().await;
        (found["episodes"][0]["feedback"]["comment"] == "Wrong airport").then_some(())
    };
    eventually("the feedback", rated).await;

    mesh.apply(&(fake.assistant(&[("lookup", "read")]) + "memory: {episodes: 2}\n")).await;
    ask(&mesh, "Book a flight to Bern", &[]).await;
    let note = last_request(&fake);
    assert!(
        note.contains(r#""went_well":true"#) && note.contains(r#""went_well":false"#),
        "{note}"
    );
    assert!(note.contains("Wrong airport") && !note.contains("plants"));

    ask(&mesh, "Book a flight to Bern", &["--user", "bob"]).await;
    assert!(!last_request(&fake).contains("<episodes>"));
}
