//! Connections, proxies and redirects.

use std::env;

use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket};
use tokio::process::Command;
use tokio::sync::oneshot;

use crate::support::*;

#[tokio::test]
async fn an_unreachable_model_is_named_with_its_url_and_the_remedy() {
    // Bound, so that nothing else has the port, and not listening.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}/v1", socket.local_addr().unwrap());
    let (api, base_url, model) = (OpenaiChat.into(), format!("{url}?token=hidden"), "m".into());
    let failure =
        greet(&v1::Model { api, base_url, model, ..Default::default() }).await.unwrap_err();

    assert_says(&failure.message, &format!("{url}/chat/completions: the server cannot be reached"));
    assert_says(&failure.message, "Check that it is running");
}

#[tokio::test]
async fn https_to_a_plain_server_points_to_the_scheme() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let base_url = format!("https://{}/v1", listener.local_addr().unwrap());
    let spec =
        v1::Model { api: OpenaiChat.into(), base_url, model: "m".into(), ..Default::default() };
    let (outcome, _open) = tokio::join!(greet(&spec), async {
        let (mut socket, _) = listener.accept().await.unwrap();
        socket.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").await.unwrap();
        socket
    });
    assert_says(&outcome.unwrap_err().message, "base_url with http://");
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let elsewhere = Server::start([answer(Anthropic, "Hello")]).await;
    let redirect = Response::new(307, "").header("location", &elsewhere.url);
    let (failure, requests) = failure(Anthropic, redirect).await;
    assert_says(&failure.message, &format!("redirects to {}", elsewhere.url));
    assert_eq!((requests, elsewhere.requests().len()), (1, 0));
}

#[tokio::test]
async fn calls_go_through_https_proxy() {
    const TARGET: &str = "REINS_TEST_PROXIED_URL";
    // The environment belongs to the process, so the call is made by a copy of this test.
    if let Ok(base_url) = env::var(TARGET) {
        let (api, model, max_retries) = (OpenaiChat.into(), "m".into(), Some(0));
        let spec = v1::Model { api, base_url, model, max_retries, ..Default::default() };
        return assert_says(&greet(&spec).await.unwrap_err().message, "HTTPS_PROXY");
    }
    let proxy = Server::start([Response::new(403, "")]).await;
    let model = Server::start([answer(OpenaiChat, "Hello")]).await;
    let child = Command::new(env::current_exe().unwrap())
        .args(["--exact", "transport::calls_go_through_https_proxy"])
        .envs([("HTTPS_PROXY", &proxy.url), (TARGET, &model.url.replace("http:", "https:"))])
        .env_remove("NO_PROXY")
        .env_remove("no_proxy")
        .output();
    assert!(child.await.unwrap().status.success());

    let tunnel = &proxy.requests()[0];
    assert_eq!(tunnel.line, model.url.replace("http://", "CONNECT "));
    assert_eq!(tunnel.headers.get("authorization"), None);
}

#[tokio::test]
async fn one_connection_serves_call_after_call() {
    for api in APIS {
        let server = Server::start([recorded(api)]).await;
        for _ in 0..5 {
            greet(&server.spec(api)).await.unwrap();
        }
        // A machine that freezes just as a response ends may cost one connection.
        assert!(server.requests().iter().all(|request| request.connection <= 1), "{api:?}");
    }
}

#[tokio::test]
async fn a_request_on_a_connection_that_the_server_closes_is_sent_once_more_at_no_charge() {
    let (hello, hang_up) =
        (answer(OpenaiChat, "Hello"), Response::new(200, "").ending(Ending::HangUp));
    let server = Server::start([hang_up.clone(), hello, hang_up]).await;
    assert!(greet(&server.spec(OpenaiChat)).await.unwrap().failed_attempts.is_empty());
    assert_says(&greet(&server.spec(OpenaiChat)).await.unwrap_err().message, "cannot be reached");
    assert_eq!(server.requests().len(), 4);
}

#[tokio::test]
async fn a_stream_left_open_after_its_last_event_does_not_hold_up_the_reply() {
    for api in APIS {
        let server = Server::start([recorded(api).ending(Ending::Stall)]).await;
        let stall_timeout = reins_proto::time::duration_field(std::time::Duration::from_secs(3600));
        assert_is_recorded(&greet(&v1::Model { stall_timeout, ..server.spec(api) }).await.unwrap());
    }
}

#[tokio::test]
async fn text_that_arrives_together_is_handed_over_together() {
    let words = std::iter::repeat_n(delta(json!({"content": "word "})), 50);
    let server = Server::start([Response::events(words.chain([finish("stop")]))]).await;
    let (_, deltas) = complete(&[&server.spec(OpenaiChat)], &prompt(&[user("Hi")])).await;
    assert_eq!(deltas.iter().map(|(_, text)| &**text).collect::<String>(), "word ".repeat(50));
    assert!(deltas.len() <= 5, "{} deltas", deltas.len());
}

#[tokio::test]
async fn text_streams_before_the_reply_ends_and_cancelling_closes_the_connection() {
    let server = Server::start([unfinished(OpenaiChat, "So").ending(Ending::Stall)]).await;
    let model = Model::new("m", &server.spec(OpenaiChat)).unwrap();
    let (sender, first_text) = oneshot::channel();
    let call = tokio::spawn(async move {
        let mut sender = Some(sender);
        let on_text = &mut |_, _, text: &str| sender.take().unwrap().send(text.to_owned()).unwrap();
        let candidates = [Candidate { model: &model, key: None }];
        client().complete(&candidates, &prompt(&[user("Hi")]), &mut Usage::default(), on_text).await
    });
    assert_eq!(first_text.await.unwrap(), "So");
    assert_eq!(server.requests()[0].headers.get("authorization"), None);
    call.abort();
    server.connection_closed().await;
}

#[tokio::test]
async fn a_key_is_trimmed_and_one_with_a_line_break_inside_is_not_sent() {
    let server = Server::start([answer(OpenaiChat, "Hello")]).await;
    let (client, model) = (client(), &Model::new("m", &server.spec(OpenaiChat)).unwrap());
    let ask = async |key| {
        let candidates = [Candidate { model, key: Some(key) }];
        client
            .complete(&candidates, &prompt(&[user("Hi")]), &mut Usage::default(), &mut |_, _, _| {})
            .await
    };
    ask("sk-from-a-file\r\n").await.unwrap();
    assert_says(&ask("sk-two\nlines").await.unwrap_err().message, "reins secrets set");
    let keys: Vec<_> =
        server.requests().iter().map(|r| r.headers["authorization"].clone()).collect();
    assert_eq!(keys, ["Bearer sk-from-a-file"]);
}
