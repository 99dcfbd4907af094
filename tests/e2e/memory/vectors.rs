//! Search by meaning, and what happens when the model or Qdrant is missing.

use std::net::SocketAddr;
use std::{env, fs};

use serde_json::json;
use tokio::net::{TcpSocket, TcpStream};

use super::*;

const EMBEDDINGS: &str = "/v1/embeddings";

/// Has `fake` be an embedding model that knows three subjects.
fn embed(fake: &Fake) {
    embed_rotated(fake, 0);
}

/// Each number of `turns` makes another model, whose vectors have the same size.
fn embed_rotated(fake: &Fake, turns: usize) {
    fake.on(EMBEDDINGS, move |request| vectors(request, turns));
}

fn vectors(request: &Received, turns: usize) -> Reply {
    let subjects = [["tea", "drink"], ["cat", "animal"], ["Oslo", "city"]];
    let texts = request.json()["input"].as_array().unwrap().clone();
    let data = texts.iter().enumerate().map(|(index, text)| {
        let about =
            subjects.map(|words| words.iter().any(|it| text.as_str().unwrap().contains(it)));
        let mut vector: Vec<_> =
            about.into_iter().chain([!about.contains(&true)]).map(f32::from).collect();
        vector.rotate_left(turns);
        json!({"index": index, "embedding": vector})
    });
    Reply::json(json!({"data": data.rev().collect::<Vec<_>>()}))
}

pub(super) fn with_embeddings(builder: MeshBuilder, fake: &Fake) -> MeshBuilder {
    embed(fake);
    builder.env("REINS_EMBEDDING_URL", fake.url("/v1")).env("REINS_EMBEDDING_MODEL", "first")
}

async fn add_all(mesh: &Mesh) {
    for text in ["Ann likes tea", "Ann has a cat", "Ann lives in Oslo"] {
        add(mesh, text, &[]).await;
    }
}

async fn finds_by_meaning(mesh: &Mesh) -> bool {
    search(mesh, "which animal", &["--limit", "1"]).await == ["Ann has a cat"]
}

async fn eventually_finds_by_meaning(mesh: &Mesh) {
    eventually("vectors", async || finds_by_meaning(mesh).await.then_some(())).await;
}

async fn status(mesh: &Mesh) -> String {
    mesh.cli(["status"]).await.ok()
}

#[tokio::test]
async fn memories_acknowledged_before_a_kill_are_found_afterwards() {
    let fake = Fake::start().await;
    let builder = with_embeddings(Mesh::builder(), &fake).env("REINS_EMBEDDING_API_KEY", "k");
    let mesh = builder.start().await;
    add_all(&mesh).await;
    assert!(finds_by_meaning(&mesh).await);
    assert_eq!(fake.requests(EMBEDDINGS)[0].header("authorization"), Some("Bearer k"));

    add(&mesh, "Bob likes tea too", &[]).await;
    mesh.crash("memory", Signal::KILL).await;
    let embedded = fake.requests(EMBEDDINGS).len();
    assert!(search(&mesh, "drink", &["--limit", "2"]).await.iter().all(|it| it.contains("tea")));
    let is_memory = |request: &Received| request.body.contains("likes");
    assert!(!fake.requests(EMBEDDINGS)[embedded..].iter().any(is_memory), "the vectors were lost");
}

#[tokio::test]
async fn a_request_is_embedded_once_and_only_if_there_are_memories_to_choose_among() {
    let fake = Fake::start().await;
    let mesh = with_embeddings(Mesh::builder(), &fake).start().await;
    mesh.apply(&fake.assistant(&[("lookup", "read")])).await;
    fake.script([Reply::call("lookup", json!({})), Reply::text("Noted")]);
    ask(&mesh, "Hello", &[]).await;
    listed(&mesh, &["conversations", "list"], "conversations", 1).await;
    assert!(fake.requests(EMBEDDINGS).is_empty());

    add_all(&mesh).await;
    let embedded = fake.requests(EMBEDDINGS).len();
    ask(&mesh, "Get me a drink", &[]).await;
    assert_eq!(fake.requests(EMBEDDINGS).len(), embedded, "few memories need no search");

    add_many(&mesh).await;
    let embedded = fake.requests(EMBEDDINGS).len();
    for _ in 0..2 {
        ask(&mesh, "Get me a drink", &[]).await;
        assert!(last_request(&fake).contains("likes tea"));
    }
    let queries = &fake.requests(EMBEDDINGS)[embedded..];
    assert_eq!(queries.iter().filter(|it| it.body.contains("Get me a drink")).count(), 1);
}

#[tokio::test]
async fn the_end_of_a_long_memory_is_found_by_meaning_and_reaches_the_model() {
    let fake = Fake::start().await;
    let mesh = with_embeddings(Mesh::builder(), &fake).start().await;
    mesh.apply(&fake.assistant(&[])).await;
    fake.script([Reply::text("Noted")]);
    add(&mesh, &("Nothing of note here. ".repeat(300) + "Ann has a cat."), &[]).await;
    add_many(&mesh).await;
    ask(&mesh, "Which animal?", &[]).await;
    assert!(last_request(&fake).contains("Ann has a cat."));
}

#[tokio::test]
async fn a_query_that_takes_too_long_leaves_others_their_vectors() {
    let (fake, gate) = (Fake::start().await, Gate::default());
    let mesh = with_embeddings(Mesh::builder(), &fake).start().await;
    mesh.apply(&(fake.assistant(&[]) + "memory: {recall: 1}\n")).await;
    fake.script([Reply::text("Noted")]);
    add_all(&mesh).await;
    let held = Reply::status(500, "late").held(&gate);
    fake.on(
        EMBEDDINGS,
        move |it| if it.body.contains("slow") { held.clone() } else { vectors(it, 0) },
    );
    assert!(mesh.run("assistant", "A slow question").await.warnings[0].contains("lexical"));
    assert!(mesh.run("assistant", "Which animal?").await.warnings.is_empty());
    assert!(last_request(&fake).contains("cat") && !last_request(&fake).contains("tea"));
}

#[tokio::test]
async fn a_write_during_an_outage_of_the_model_is_kept_and_indexed_later() {
    let fake = Fake::start().await;
    let mesh = with_embeddings(Mesh::builder(), &fake).start().await;
    fake.on(EMBEDDINGS, |_| Reply::status(503, "down"));
    add_all(&mesh).await;
    assert_eq!(search(&mesh, "cat", &[]).await, ["Ann has a cat"]);
    let says_so = async || status(&mesh).await.contains("search is lexical for now").then_some(());
    eventually("the failure to show", says_so).await;

    embed(&fake);
    eventually_finds_by_meaning(&mesh).await;
}

#[tokio::test]
async fn a_run_completes_without_qdrant_and_says_so() {
    let (fake, closed) = (Fake::start().await, reserve());
    let url = format!("http://{}", closed.local_addr().unwrap());
    let mesh = with_embeddings(Mesh::builder(), &fake).env("REINS_QDRANT_URL", url).start().await;
    mesh.apply(&(fake.assistant(&[]) + "memory: {recall: 1}\n")).await;
    fake.script([Reply::text("Noted")]);
    add_all(&mesh).await;
    let run = mesh.run("assistant", "Feed the cat").await;
    assert!(last_request(&fake).contains("Ann has a cat"));
    assert!(run.warnings.concat().contains("Qdrant"), "{:?}", run.warnings);
}

#[tokio::test]
async fn another_model_or_damaged_files_lead_to_a_new_index() {
    let fake = Fake::start().await;
    let mut mesh = with_embeddings(Mesh::builder(), &fake).start().await;
    add_all(&mesh).await;
    mesh.set_env("REINS_EMBEDDING_MODEL", "second");
    mesh.restart().await;
    let by_second = |it: &Received| it.json()["model"] == "second" && it.body.contains("Oslo");
    let indexed = async || fake.requests(EMBEDDINGS).iter().any(by_second).then_some(());
    eventually("indexing with no search to prompt it", indexed).await;
    assert!(finds_by_meaning(&mesh).await);

    mesh.stop().await;
    let collections: Vec<_> = fs::read_dir(mesh.home.data().join("vectors")).unwrap().collect();
    let [Ok(collection)] = &collections[..] else { panic!("the old collection is still there") };
    for segment in fs::read_dir(collection.path().join("segments")).unwrap() {
        fs::write(segment.unwrap().path().join("segment.json"), "{").unwrap();
    }
    mesh.restart().await;
    eventually_finds_by_meaning(&mesh).await;
    assert!(mesh.logs().contains("damaged"));
}

#[tokio::test]
async fn another_model_under_the_same_name_leads_to_a_new_index() {
    let fake = Fake::start().await;
    let mesh = with_embeddings(Mesh::builder(), &fake).start().await;
    add_all(&mesh).await;
    embed_rotated(&fake, 1);
    mesh.crash("memory", Signal::KILL).await;
    assert!(finds_by_meaning(&mesh).await);
}

#[tokio::test]
async fn start_up_does_not_wait_for_a_download_and_status_says_so() {
    let (hub, gate, cache) = (Fake::start().await, Gate::default(), tempfile::tempdir().unwrap());
    let held = Reply::status(500, "broken").held(&gate);
    hub.on("/acme/model/resolve/main/config.json", move |_| held.clone());
    let builder = Mesh::builder().env("REINS_EMBEDDING_MODEL", "acme/model");
    let builder = builder.env("REINS_EMBEDDING_CACHE", cache.path().display().to_string());
    let mesh = builder.env("REINS_EMBEDDING_HUB", hub.url("")).start().await;
    assert!(status(&mesh).await.contains("search is lexical while acme/model downloads"));
    add_all(&mesh).await;
    assert_eq!(search(&mesh, "cats", &[]).await, ["Ann has a cat"]);

    gate.open();
    let failed = async || status(&mesh).await.contains("could not be downloaded").then_some(());
    eventually("the failure to show", failed).await;
}

#[tokio::test]
#[ignore = "downloads the default embedding model"]
async fn the_default_embedding_model_finds_by_meaning() {
    let mesh = Mesh::builder().env("REINS_EMBEDDING_MODEL", reins_search::DEFAULT_MODEL);
    let mesh = mesh.start().await;
    add_all(&mesh).await;
    eventually_finds_by_meaning(&mesh).await;
    assert_eq!(search(&mesh, "favourite beverage", &["--limit", "1"]).await, ["Ann likes tea"]);
}

/// A port of our own that refuses connections until it listens.
fn reserve() -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
    socket
}

#[tokio::test]
#[ignore = "needs a Qdrant server at QDRANT_URL, without TLS"]
async fn a_qdrant_server_that_comes_up_late_gets_every_memory_and_loses_the_erased() {
    let (fake, relay) = (Fake::start().await, reserve());
    let url = format!("http://{}", relay.local_addr().unwrap());
    let prefix = format!("test-{}", uuid::Uuid::new_v4());
    let builder = with_embeddings(Mesh::builder(), &fake).env("REINS_QDRANT_URL", url);
    let key = env::var("QDRANT_API_KEY").unwrap_or_default();
    let builder = builder.env("REINS_QDRANT_PREFIX", &prefix).env("REINS_QDRANT_API_KEY", &key);
    let mesh = builder.start().await;
    mesh.apply(&fake.assistant(&[])).await;
    fake.script([Reply::text("Noted")]);
    add_all(&mesh).await;
    assert!(!finds_by_meaning(&mesh).await);

    let (relay, server) = (relay.listen(16).unwrap(), env::var("QDRANT_URL").unwrap());
    let address = server.trim_start_matches("http://").trim_end_matches('/').to_owned();
    tokio::spawn(async move {
        while let Ok((mut near, _)) = relay.accept().await {
            let mut far = TcpStream::connect(&address).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
        }
    });
    eventually_finds_by_meaning(&mesh).await;
    add(&mesh, "Bob likes tea", &["--user", "bob"]).await;
    ask(&mesh, "Get me a drink", &["--user", "bob"]).await;
    assert!(last_request(&fake).contains("Bob likes tea") && !last_request(&fake).contains("Ann"));

    let qdrant = qdrant_client::Qdrant::from_url(&server).api_key(key);
    let qdrant = qdrant.skip_compatibility_check().build().unwrap();
    let collections = qdrant.list_collections().await.unwrap().collections;
    let name = &collections.iter().find(|it| it.name.starts_with(&prefix)).unwrap().name;
    let info = async || qdrant.collection_info(name).await.unwrap().result.unwrap();
    assert!(
        format!("{:?}", info().await.payload_schema["tenant"]).contains("is_tenant: Some(true)")
    );
    assert_eq!(info().await.points_count, Some(4));
    mesh.cli(["users", "forget", "bob"]).await.ok();
    assert_eq!(info().await.points_count, Some(3));

    let file = mesh.file("pets.txt", "Nothing of note here. ".repeat(100) + "Bring your cat.");
    mesh.cli(["knowledge", "add", "rules", &file]).await.ok();
    let found = mesh.cli(["knowledge", "search", "rules", "animal"]).json().await;
    assert!(each(&found["passages"], "text")[0].ends_with("cat."));
    mesh.cli(["knowledge", "delete", "rules"]).await.ok();
    eventually("the passages to go", async || (info().await.points_count == Some(3)).then_some(()))
        .await;

    qdrant.delete_collection(name).await.unwrap();
    eventually_finds_by_meaning(&mesh).await;
    qdrant.delete_collection(name).await.unwrap();
}
