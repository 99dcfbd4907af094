//! Images and PDFs, in the shape that each API takes.

use reins_models::Contents;
use reins_proto::v1::{Attachment, MediaKind};

use crate::support::*;

const PNG: &str = "data:image/png;base64,AQID";
const PDF: &str = "data:application/pdf;base64,BAUG";
const OF_PNG: &str = "[Attachment att_1, image/png]";
const OF_PDF: &str = r#"[Attachment att_2, "a.pdf", application/pdf]"#;

/// The request for a history in which the user sends an image, and the first of two results has a PDF.
async fn request(api: ModelApi, accepts: &[MediaKind]) -> Value {
    let attached = |id: &str, name: &str, media_type: &str| {
        vec![Attachment {
            id: id.into(),
            name: name.into(),
            media_type: media_type.into(),
            ..Default::default()
        }]
    };
    let history = [
        Message { attachments: attached("att_1", "", "image/png"), ..user("Look") },
        assistant("", &[("c1", "weather", "{}"), ("c2", "weather", "{}")]),
        Message {
            attachments: attached("att_2", "a.pdf", "application/pdf"),
            ..result("c1", "Here")
        },
        result("c2", "Sunny"),
    ];
    let contents =
        Contents::from([("att_1".into(), vec![1, 2, 3]), ("att_2".into(), vec![4, 5, 6])]);
    let server = Server::start([answer(api, "Yes")]).await;
    let spec =
        v1::Model { accepts: accepts.iter().map(|it| *it as i32).collect(), ..server.spec(api) };
    let prompt = Prompt { contents: Some(&contents), is_one_off: true, ..prompt(&history) };
    let reply = complete(&[&spec], &prompt).await.0.unwrap();
    let again = Model::new("m", &spec).unwrap().request(&prompt, reply.request_changes).unwrap();
    let sent = server.requests()[0].body.clone();
    assert_eq!(serde_json::from_slice::<Value>(&again).unwrap(), sent);
    sent
}

const BOTH: &[MediaKind] = &[MediaKind::Image, MediaKind::Pdf];

fn text(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

#[tokio::test]
async fn chat_gets_a_results_file_after_all_of_the_steps_results() {
    let messages = request(OpenaiChat, BOTH).await["messages"].clone();
    let image = json!({"type": "image_url", "image_url": {"url": PNG, "detail": "high"}});
    assert_eq!(messages[1]["content"], json!([text("Look"), text(OF_PNG), image]));
    assert_eq!(
        (&messages[3]["content"], &messages[4]["content"]),
        (&json!("Here\n[See below for att_2.]"), &json!("Sunny"))
    );
    let file = json!({"type": "file", "file": {"filename": "a.pdf", "file_data": PDF}});
    assert_eq!((&messages[5]["role"], &messages[5]["content"][2]), (&json!("user"), &file));
}

#[tokio::test]
async fn responses_gets_it_within_the_result() {
    let input = request(OpenaiResponses, BOTH).await["input"].clone();
    let text = |text| json!({"type": "input_text", "text": text});
    let image = json!({"type": "input_image", "image_url": PNG, "detail": "high"});
    assert_eq!(input[0]["content"], json!([text("Look"), text(OF_PNG), image]));
    let file = json!({"type": "input_file", "filename": "a.pdf", "file_data": PDF});
    assert_eq!(input[3]["output"], json!([text("Here"), text(OF_PDF), file]));
}

#[tokio::test]
async fn so_does_anthropic_as_bare_base64() {
    let messages = request(Anthropic, BOTH).await["messages"].clone();
    let source = |kind, data| json!({"type": "base64", "media_type": kind, "data": data});
    let image = json!({"type": "image", "source": source("image/png", "AQID")});
    assert_eq!(messages[0]["content"], json!([text("Look"), text(OF_PNG), image]));
    let file =
        json!({"type": "document", "source": source("application/pdf", "BAUG"), "title": "a.pdf"});
    assert_eq!(messages[2]["content"][0]["content"], json!([text("Here"), text(OF_PDF), file]));
}

#[tokio::test]
async fn what_a_model_does_not_accept_is_only_named() {
    for api in APIS {
        let sent = request(api, &[MediaKind::Image]).await.to_string();
        assert_says(&sent, "application/pdf. It is not shown, since you cannot read its type.]");
        assert!(sent.contains("AQID") && !sent.contains("BAUG"));
    }
}
