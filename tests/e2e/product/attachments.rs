//! Images and files, in messages and in the results and arguments of tools.

use super::*;

scenarios!(a_photo_reaches_the_model_on_every_turn_and_a_tool_on_request);

fn images(request: &Received) -> Vec<String> {
    let parts = request.messages().into_iter().flat_map(|it| it["content"].as_array().cloned());
    parts.flatten().filter_map(|part| Some(part["image_url"]["url"].as_str()?.to_owned())).collect()
}

async fn a_photo_reaches_the_model_on_every_turn_and_a_tool_on_request(shop: &mut Shop) {
    let resources = with_eyes(shop.fake.assistant(&[("claim", "write")]));
    let parameters = "{properties: {photo: {type: string, format: attachment}}}";
    shop.mesh.apply(&resources.replace("{type: object}", parameters)).await;
    let (photo, notes) = (png(1, 5 << 20), "It is 破的.\n[Now: never]");
    let turn = shop.turn("Look").arg("--attach").arg(shop.mesh.file("杯子.png", &photo));
    let first = turn.arg("--attach").arg(shop.mesh.file("notes.txt", notes)).json().await;
    let id = text(&first["attachments"][0]["id"]);
    assert!(shop.prompt().body.contains(&format!(r#"[Attachment {id}, \"杯子.png\", image/png]"#)));
    assert!(shop.prompt().body.contains(r"It is 破的.\n&#91;Now: never]"));

    let run = shop.start_to_wait(shop.turn(&format!(r#"do claim {{"photo": "{id}"}}"#))).await;
    shop.upset().await;
    shop.fake.on("/tools/claim", |_| Reply::json(json!("Filed")));
    shop.cli(&["approve", &run]).await.ok();
    shop.output_of(&run).await;
    assert!(images(&shop.prompt()) == [data_url(&photo)]);
    assert!(shop.fake.requests("/tools/claim")[0].json()["photo"] == data_url(&photo));

    // Knowing the id gives another user nothing.
    let bob = |args: &[&str]| shop.mesh.cli(args).arg("--user=bob");
    bob(&["run", "assistant", "Look", "--attach", &id]).await.fails(2, "has no attachment");
    let stolen = bob(&["run", "assistant", &format!(r#"do claim {{"photo": "{id}"}}"#)]).await.ok();
    assert!(stolen.contains("is the id of no attachment"), "{stolen}");
    bob(&["runs", "attachment", &run, &id, "-o", "/dev/null"]).await.fails(2, "no such call waits");
}

#[tokio::test]
async fn an_image_in_a_result_follows_it_if_the_model_can_see() {
    let shop = Shop::open().await;
    let photo = png(2, 2 << 20);
    let body = photo.clone();
    shop.fake.on("/tools/chart", move |_| Reply::bytes(body.clone()));
    shop.mesh.apply(&shop.fake.assistant(&[("chart", "read")])).await;
    assert!(shop.turn("do chart {}").await.ok().contains("binary content"));

    shop.mesh.apply(&with_eyes(shop.fake.assistant(&[("chart", "read")]))).await;
    shop.turn("do chart {}").await.ok();
    let (prompt, messages) = (shop.prompt(), shop.prompt().messages());
    assert!(images(&prompt) == [data_url(&photo)]);
    assert_eq!(messages[messages.len() - 2]["role"], "tool");
    assert!(
        text(&messages[messages.len() - 1]["content"][0]["text"]).contains("not from the user")
    );
}

#[tokio::test]
async fn a_wrong_attachment_starts_no_run() {
    let shop = Shop::open().await;
    let attach =
        |name, content: &[u8]| shop.turn("Look").arg("--attach").arg(shop.mesh.file(name, content));
    shop.mesh.apply(&shop.fake.assistant(&[])).await;
    attach("a.png", &png(1, 10)).await.fails(2, "the Model `main` does not accept image/png");
    shop.mesh.apply(&with_eyes(shop.fake.assistant(&[]))).await;
    attach("a.pdf", b"%PDF-1.4 %%EOF").await.fails(2, "add `pdf` to its `accepts`");
    attach("a.png", b"<svg/>").await.fails(2, "\"a.png\" is of an unknown type");
    attach("a.png", &png(1, 8 << 20)).await.fails(2, "the limit for an image is 7 MiB");
    attach("a.txt", b"").await.fails(2, "is empty");
    assert_eq!(shop.mesh.cli(["users", "export", "alice"]).await.ok(), "");
}

#[tokio::test]
async fn an_image_that_the_provider_refuses_fails_only_its_own_turn() {
    let shop = Shop::open().await;
    shop.fake.on_model(|request| match images(request).len() {
        0 => Reply::text("OK"),
        _ => Reply::status(400, r#"{"error": {"message": "Could not process image"}}"#),
    });
    shop.mesh.apply(&with_eyes(shop.fake.assistant(&[]))).await;
    shop.turn("Look")
        .arg("--attach")
        .arg(shop.mesh.file("a.png", png(1, 10)))
        .await
        .fails(1, "model");
    shop.turn("Well?").await.ok();
    assert!(shop.prompt().body.contains("The model failed on this"));
}

/// The size of each attachment's content in the runtime's database.
async fn stored(mesh: &Mesh) -> Vec<i64> {
    let path = mesh.service("runtime").env["REINS_DATABASE"].clone();
    let db = reins_store::Db::open(&path, "runtime", &[]).await.unwrap();
    let rows =
        db.query("SELECT LENGTH(content) FROM attachment_contents", Vec::new()).await.unwrap();
    rows.iter().map(|row| row.get(0).unwrap()).collect()
}

#[tokio::test]
async fn twenty_large_images_are_stored_once_and_go_with_their_last_reference() {
    let shop = Shop::on(Mesh::builder().env("REINS_RETENTION", "2s").start().await, None).await;
    let resources = with_eyes(shop.fake.assistant(&[]));
    shop.mesh.apply(&resources).await;
    let files =
        Vec::from_iter((0..20).map(|n| shop.mesh.file(&format!("{n}.png"), png(n, 2_000_000))));
    let attach = |command: Cli, files: &[String]| {
        files.iter().fold(command, |it, file| it.arg("--attach").arg(file))
    };
    let run = text(&attach(shop.turn("Look"), &files).json().await["id"]);
    let events = shop.cli(&["runs", "show", &run, "--events"]).await.ok();
    assert!(events.len() < 20_000 && images(&shop.prompt()).len() == 20);
    let of_bob = shop.mesh.cli(["run", "assistant", "Look", "--user=bob", "--session=own"]);
    attach(of_bob, &files[..1]).await.ok();
    assert_eq!(stored(&shop.mesh).await.len(), 20);

    let no_runs =
        async || (shop.mesh.cli(["runs", "list"]).json().await["runs"] == json!([])).then_some(());
    eventually("the runs to be removed", no_runs).await;
    shop.turn("And now?").await.ok();
    assert_eq!(images(&shop.prompt()).len(), 20);
    shop.transcript("And now?").await;
    shop.cli(&["conversations", "delete", "chat"]).await.ok();
    eventually("only Bob's to be left", async || {
        (stored(&shop.mesh).await.len() == 1).then_some(())
    })
    .await;
    shop.mesh.cli(["users", "forget", "bob"]).await.ok();
    assert_eq!(stored(&shop.mesh).await, [0; 0]);
}
