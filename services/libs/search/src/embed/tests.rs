use std::fs;
use std::sync::Mutex;

use axum::Router;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::reference::tiny_model;
use super::*;

async fn serve(routes: Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes).into_future());
    url
}

fn named(model: impl fmt::Display) -> EmbeddingArgs {
    EmbeddingArgs {
        embedding_model: model.to_string(),
        embedding_url: None,
        embedding_api_key: None,
        embedding_key_header: reqwest::header::AUTHORIZATION,
        embedding_cache: None,
        embedding_hub: String::new(),
        embedding_hub_token: None,
    }
}

#[tokio::test]
async fn a_batch_gives_what_the_reference_gives_for_each_piece_alone() {
    let folder = tempfile::tempdir().unwrap();
    let reference = tiny_model(folder.path());
    let embedder = Embedder::start(&named(folder.path().display())).unwrap().unwrap();
    let texts = ["tea tea 茶 tea tea tea green", "茶", "", "green tea", "tea green"];
    let embedded = embedder.embed_pieces(&texts, 4).await.unwrap();
    assert_eq!(Vec::from_iter(embedded.iter().map(Vec::len)), [2, 1, 0, 1, 1]);

    let pieces = [&[2, 2, 3, 2, 2, 2][..], &[1], &[3], &[1, 2], &[2, 1]];
    let vectors = embedded.concat();
    for (vector, tokens) in vectors.iter().zip(pieces) {
        let cosine = dot(vector, &reference.embed(tokens));
        assert!(cosine > 0.999, "{tokens:?}: {cosine}");
    }
    assert!(dot(&vectors[3], &vectors[4]) < 0.99, "the order of words makes no difference");
}

#[tokio::test]
async fn an_endpoint_gets_all_of_a_long_text_and_a_users_query_once() {
    let (embedder, sizes) = endpoint(|_, _| None).await;
    let long = "The parcel left the depot. ".repeat(100);
    assert_eq!(embedder.embed_pieces(&[long], 8).await.unwrap()[0].len(), 3);

    for user in ["ann", "ann", "bob"] {
        let asked = Flow::new("acme", user).scope(embedder.embed_query("Where is it?"));
        assert!(asked.await.unwrap().is_some());
    }
    assert_eq!(*sizes.lock().unwrap(), [3, 1, 1]);
}

#[tokio::test]
async fn two_services_download_a_model_into_one_cache() {
    let (source, cache) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    tiny_model(source.path());
    let files = source.path().to_owned();
    let hub = Router::new().fallback(async move |uri: Uri, headers: HeaderMap| {
        assert_eq!(headers["authorization"], "Bearer hf_1");
        let name = uri.path().strip_prefix("/acme/tiny/resolve/main/");
        name.and_then(|name| fs::read(files.join(name)).ok()).ok_or(StatusCode::NOT_FOUND)
    });
    let (embedding_hub, embedding_cache) = (serve(hub).await, Some(cache.path().into()));
    let args = EmbeddingArgs {
        embedding_hub,
        embedding_cache,
        embedding_hub_token: Some("hf_1".into()),
        ..named("acme/tiny")
    };

    let embedders = [(); 2].map(|()| Embedder::start(&args).unwrap().unwrap());
    assert_eq!(embedders[0].state(), EmbeddingState::Downloading);
    for embedder in embedders {
        embedder.ready().await;
        assert_eq!(embedder.embed_one("tea").await.unwrap().len(), 8);
    }
    assert!(Embedder::start(&args).unwrap().unwrap().is_ready());
}

#[test]
fn a_folder_without_a_model_is_refused_at_once() {
    let folder = tempfile::tempdir().unwrap();
    let error = Embedder::start(&named(folder.path().display())).err().unwrap();
    assert!(error.to_string().ends_with("has no config.json"));
}

#[tokio::test]
async fn an_endpoint_s_vectors_are_ordered_scaled_and_checked() {
    let embed = async |data: Value| {
        let reply = axum::Json(json!({"data": data}));
        let url = serve(Router::new().route("/v1/embeddings", axum::routing::post(reply))).await;
        let embedding_url = format!("{url}/v1/").parse().ok();
        let embedder = Embedder::start(&EmbeddingArgs { embedding_url, ..named("any") });
        embedder.unwrap().unwrap().embed(&["a", "b"]).await
    };
    let item = |index: u8, vector: [f32; 2]| json!({"index": index, "embedding": vector});
    let vectors = embed(json!([item(1, [0.0, 2.0]), item(0, [3.0, 4.0])])).await.unwrap();
    assert_eq!(vectors, [[0.6, 0.8], [0.0, 1.0]]);
    assert!(embed(json!([])).await.is_err());
    let vectors = embed(json!([item(0, [3.0, 4.0]), item(1, [0.0, 0.0])])).await.unwrap();
    assert_eq!(vectors, [vec![0.6, 0.8], vec![]]);
}

#[tokio::test]
async fn a_text_that_an_endpoint_finds_too_long_is_cut_and_the_others_are_not() {
    let narrow = async |axum::Json(request): axum::Json<Value>| {
        let texts = request["input"].as_array().unwrap().iter().map(|it| it.as_str().unwrap());
        let data = texts.map(|text| match text.matches('7').count() {
            0..=256 => Ok(json!({"embedding": [text.len(), 1]})),
            _ => Err(StatusCode::BAD_REQUEST),
        });
        data.collect::<Result<Vec<_>, _>>().map(|data| axum::Json(json!({"data": data})))
    };
    let embedding_url = serve(Router::new().fallback(narrow)).await.parse().ok();
    let embedder = Embedder::start(&EmbeddingArgs { embedding_url, ..named("any") });
    let texts = ["a".repeat(900), "7".repeat(900), "b".into()];
    let vectors = embedder.unwrap().unwrap().embed(&texts).await.unwrap();
    let lengths: Vec<_> = vectors.iter().map(|vector| (vector[0] / vector[1]).round()).collect();
    assert_eq!(lengths, [900.0, 250.0, 1.0]);
}

#[tokio::test]
async fn a_default_model_that_is_not_the_pinned_one_is_not_kept() {
    let cache = tempfile::tempdir().unwrap();
    let embedding_hub = serve(Router::new().fallback("{}")).await;
    let args = EmbeddingArgs { embedding_hub, ..named(DEFAULT_MODEL) };
    let error = hub::download(&args, cache.path()).await.unwrap_err();
    assert!(error.to_string().contains("checksum") && !cache.path().join(bert::WEIGHTS).exists());
}

/// An endpoint whose vector is a text's length, unless `refuse` answers. It gets the request's number.
async fn endpoint(
    refuse: fn(usize, &[String]) -> Option<Response>,
) -> (Embedder, Arc<Mutex<Vec<usize>>>) {
    let sizes = Arc::<Mutex<Vec<usize>>>::default();
    let seen = sizes.clone();
    let answer = async move |uri: Uri,
                             headers: HeaderMap,
                             axum::Json(request): axum::Json<Value>| {
        assert_eq!(
            (&*uri.to_string(), &headers["api-key"]),
            ("/d/embeddings?api-version=1", &"k".parse().unwrap())
        );
        let texts: Vec<String> = serde_json::from_value(request["input"].clone()).unwrap();
        seen.lock().unwrap().push(texts.len());
        let data: Vec<_> = texts.iter().map(|text| json!({"embedding": [text.len(), 1]})).collect();
        let number = seen.lock().unwrap().len();
        refuse(number, &texts).unwrap_or(axum::Json(json!({"data": data})).into_response())
    };
    let args = EmbeddingArgs {
        embedding_url: format!("{}/d?api-version=1", serve(Router::new().fallback(answer)).await)
            .parse()
            .ok(),
        embedding_api_key: Some("k".into()),
        embedding_key_header: "api-key".parse().unwrap(),
        ..named("any")
    };
    (Embedder::start(&args).unwrap().unwrap(), sizes)
}

async fn lengths(embedder: &Embedder, texts: &[String]) -> Vec<usize> {
    let length =
        |vector: Vec<f32>| vector.first().map_or(0, |first| (first / vector[1]).round() as usize);
    embedder.embed(texts).await.unwrap().into_iter().map(length).collect()
}

#[tokio::test]
async fn a_passing_failure_is_retried_and_cuts_no_text() {
    let (embedder, _) = endpoint(|number, _| match number {
        1 => Some((StatusCode::TOO_MANY_REQUESTS, [("retry-after", "0")]).into_response()),
        2 | 3 => Some(StatusCode::INTERNAL_SERVER_ERROR.into_response()),
        _ => None,
    })
    .await;
    assert_eq!(lengths(&embedder, &["a".repeat(900)]).await, [900]);
}

#[tokio::test]
async fn a_text_that_always_fails_is_skipped_but_an_outage_is_an_error() {
    let (embedder, _) = endpoint(|_, texts| {
        texts.contains(&"odd".into()).then(|| StatusCode::INTERNAL_SERVER_ERROR.into_response())
    })
    .await;
    assert_eq!(lengths(&embedder, &["a", "odd", "bb"].map(String::from)).await, [1, 0, 2]);
    let (embedder, _) =
        endpoint(|_, _| Some(StatusCode::INTERNAL_SERVER_ERROR.into_response())).await;
    assert!(embedder.embed(&["a"]).await.is_err());
}

#[tokio::test]
async fn a_servers_limit_on_a_batch_is_found_once() {
    let (embedder, sizes) =
        endpoint(|_, texts| (texts.len() > 10).then(|| StatusCode::BAD_REQUEST.into_response()))
            .await;
    let texts = Vec::from_iter((1..=40).map(|length| "a".repeat(length)));
    assert_eq!(lengths(&embedder, &texts).await, Vec::from_iter(1..=40));
    sizes.lock().unwrap().clear();
    lengths(&embedder, &texts).await;
    assert_eq!(*sizes.lock().unwrap(), [8; 5]);
}
