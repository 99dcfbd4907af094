//! Keys, delegation and JWTs.

use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use reins_proto::v1::run_service_client::RunServiceClient;
use reins_proto::v1::{ExecuteRunRequest, WatchPendingCallsRequest};
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::{Value, json};
use tonic::Code;

use super::{Replica, audit_entries, spec, whoami};
use crate::support::*;

async fn revocation_reaches_a_replica(mesh: Mesh) {
    let replica = Replica::start(&mesh, &[]);
    let connection = replica.connect_as(&mesh.create_key("default", "li", &["user"]).await).await;
    let id = whoami(connection.clone()).await.unwrap().credential;
    let mut runs = RunServiceClient::new(connection.clone());
    let watching = runs.watch_pending_calls(WatchPendingCallsRequest::default()).await;
    let mut stream = watching.unwrap().into_inner();

    mesh.cli(["keys", "revoke", &id]).await.ok();
    let revoked = Instant::now();
    eventually("the refusal", async || {
        // Taken before the call, so that a slow machine cannot fail the test.
        let late = revoked.elapsed() > Duration::from_secs(5);
        let refusal = whoami(connection.clone()).await.err();
        assert!(refusal.is_some() || !late, "the key still works after 5 seconds");
        refusal
    })
    .await;
    let ending = within("the stream's end", stream.message()).await.unwrap_err();
    assert_eq!(ending.code(), Code::Unauthenticated);
    mesh.cli(["audit", "verify"]).await.ok();
}

#[tokio::test]
async fn revocation_reaches_another_replica_and_ends_its_streams() {
    revocation_reaches_a_replica(Mesh::start().await).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn revocation_reaches_another_replica_on_postgres() {
    revocation_reaches_a_replica(Mesh::builder().postgres().start().await).await;
}

#[tokio::test]
async fn revocation_ends_a_call_that_waits_for_a_run() {
    let (mesh, fake, gate) = (Mesh::start().await, Fake::start().await, Gate::default());
    fake.script([Reply::text("done").held(&gate)]);
    mesh.apply(&fake.assistant(&[])).await;
    let connection = mesh.connect_as(&mesh.create_key("default", "li", &["user"]).await).await;
    let id = whoami(connection.clone()).await.unwrap().credential;
    let request = ExecuteRunRequest { spec: spec("assistant", "hello"), ..Default::default() };
    let call = tokio::spawn(async { RunServiceClient::new(connection).execute_run(request).await });
    gate.reached(1).await;

    mesh.cli(["keys", "revoke", &id]).await.ok();
    let ending = within("the call's end", call).await.unwrap().unwrap_err();
    assert_eq!(ending.code(), Code::Unauthenticated);
}

#[tokio::test]
async fn a_key_expires() {
    let mesh = Mesh::start().await;
    let created = mesh.cli(["keys", "create", "--ttl", "1s"]).json().await;
    let connection = mesh.connect_as(created["secret"].as_str().unwrap()).await;
    let refusal = eventually("the expiry", async || whoami(connection.clone()).await.err()).await;
    assert!(refusal.message().contains("expired"), "{refusal}");
}

#[tokio::test]
async fn a_delegate_names_its_user_and_only_the_roles_that_it_may_grant() {
    let mesh = Mesh::start().await;
    let app = mesh.create_key("default", "app", &["delegate"]).await;
    let list = |extra: &[&str]| mesh.cli([&["runs", "list"], extra].concat()).key(&app);
    list(&["--user", "张三"]).await.ok();
    list(&[]).await.fails(1, "needs the role user");
    list(&["--user", "张三", "--user-role", "admin"])
        .await
        .fails(1, "may grant user, and not admin");
    list(&["--user", "scratch:1"]).await.fails(2, "reserved");
    let plain = mesh.create_key("default", "li", &["user", "admin"]).await;
    mesh.cli(["runs", "list", "--user", "张三"]).key(&plain).await.fails(1, "role delegate");

    let entry = &audit_entries(&mesh, "run.list").await[0];
    assert_eq!([&entry.actor, &entry.delegate, &entry.decision], ["张三", "app", "ok"]);
}

#[tokio::test]
async fn an_admin_can_neither_become_an_operator_nor_lock_one_out() {
    let mesh = Mesh::start().await;
    let admin = mesh.create_key("default", "li", &["admin"]).await;
    let operator = whoami(mesh.connect().await).await.unwrap().credential;
    for args in [
        &["keys", "create", "--role", "operator"][..],
        &["keys", "create", "--tenant", "rival"],
        &["keys", "revoke", &operator],
    ] {
        mesh.cli(args).key(&admin).await.fails(1, "only an operator");
    }
}

#[tokio::test]
async fn a_new_admin_key_file_revokes_the_old_key() {
    let mut mesh = Mesh::start().await;
    let old = mesh.admin_key();
    std::fs::write(mesh.home.admin_key(), reins_gateway::generate_key() + "\r\n").unwrap();
    mesh.restart().await;
    assert_eq!(whoami(mesh.connect().await).await.unwrap().user, "admin");
    assert!(whoami(mesh.connect_as(&old).await).await.unwrap_err().message().contains("revoked"));
}

struct SigningKey {
    id: &'static str,
    pair: Ed25519KeyPair,
}

impl SigningKey {
    fn new(id: &'static str, seed: u8) -> Self {
        Self { id, pair: Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap() }
    }

    fn key_set(&self) -> Reply {
        let x = BASE64.encode(self.pair.public_key());
        let keys = json!({"keys": [{"kty": "unknown"}, {"kty": "OKP", "crv": "Ed25519", "kid": self.id, "x": x}]});
        Reply::json(keys)
    }

    fn publish(&self, issuer: &Fake) {
        let keys = self.key_set();
        issuer.on("/keys", move |_| keys.clone());
    }

    fn sign(&self, claims: &Value) -> String {
        let signed = self.unsigned("EdDSA", claims);
        format!("{signed}.{}", BASE64.encode(self.pair.sign(signed.as_bytes())))
    }

    fn unsigned(&self, algorithm: &str, claims: &Value) -> String {
        let header = json!({"alg": algorithm, "kid": self.id});
        [&header, claims].map(|part| BASE64.encode(part.to_string())).join(".")
    }
}

#[tokio::test]
async fn a_jwt_is_checked_against_the_issuers_keys_as_they_rotate() {
    let issuer = Fake::start().await;
    let discovery = json!({"jwks_uri": issuer.url("/keys")});
    issuer.on("/.well-known/openid-configuration", move |_| Reply::json(discovery.clone()));
    let (first, second) = (SigningKey::new("first", 1), SigningKey::new("second", 2));
    first.publish(&issuer);
    let mesh = Mesh::builder()
        .env("REINS_OIDC_ISSUER", issuer.url(""))
        .env("REINS_OIDC_AUDIENCE", "reins");
    let mesh = mesh.start().await;
    let present = async |token: String| whoami(mesh.connect_as(&token).await).await;

    let now = reins_proto::time::now() / 1000;
    let claims = json!({
        "iss": issuer.url(""), "aud": "reins", "exp": now + 3600,
        "sub": "li", "tenant": "acme", "roles": ["approver", "operator"],
    });
    let caller = present(first.sign(&claims)).await.unwrap();
    assert_eq!(
        (&*caller.tenant, &*caller.user, &*caller.roles.join(",")),
        ("acme", "li", "approver")
    );

    for (claim, value, why) in [
        ("iss", json!("https://issuer.example"), "another issuer"),
        ("aud", json!("other"), "another audience"),
        ("exp", json!(now - 60), "expired"),
        ("exp", Value::Null, "`exp`"),
        ("nbf", json!(now + 3600), "not valid yet"),
        ("tenant", Value::Null, "must name a tenant"),
        ("sub", json!("scratch:1"), "reserved"),
    ] {
        let mut claims = claims.clone();
        claims[claim] = value;
        let refusal = present(first.sign(&claims)).await.unwrap_err();
        assert!(
            refusal.code() == Code::Unauthenticated && refusal.message().contains(why),
            "{refusal}"
        );
    }
    let confused = first.unsigned("HS256", &claims);
    let public_as_secret =
        ring::hmac::Key::new(ring::hmac::HMAC_SHA256, first.pair.public_key().as_ref());
    let mac = BASE64.encode(ring::hmac::sign(&public_as_secret, confused.as_bytes()));
    for forged in [
        SigningKey::new("first", 3).sign(&claims),
        first.unsigned("none", &claims) + ".",
        format!("{confused}.{mac}"),
    ] {
        assert_eq!(present(forged).await.unwrap_err().code(), Code::Unauthenticated);
    }

    second.publish(&issuer);
    eventually("the new key", async || present(second.sign(&claims)).await.ok()).await;
    assert_eq!(present(first.sign(&claims)).await.unwrap_err().code(), Code::Unauthenticated);
}

#[tokio::test]
async fn the_audience_may_be_in_a_claim_of_another_name() {
    let (issuer, key) = (Fake::start().await, SigningKey::new("first", 1));
    key.publish(&issuer);
    let mesh = Mesh::builder()
        .env("REINS_OIDC_ISSUER", issuer.url(""))
        .env("REINS_OIDC_JWKS_URL", issuer.url("/keys"))
        .env("REINS_OIDC_AUDIENCE", "reins")
        .env("REINS_OIDC_AUDIENCE_CLAIM", "client_id");
    let mesh = mesh.start().await;
    for (claim, value, is_taken) in
        [("client_id", "reins", true), ("client_id", "other", false), ("aud", "reins", false)]
    {
        let expiry = reins_proto::time::now() / 1000 + 3600;
        let claims = json!({"iss": issuer.url(""), "exp": expiry, "sub": "li", "tenant": ["acme"], claim: value});
        assert_eq!(
            whoami(mesh.connect_as(&key.sign(&claims)).await).await.is_ok(),
            is_taken,
            "{claims}"
        );
    }
}

#[tokio::test]
async fn a_client_that_hangs_up_does_not_abort_the_fetch_of_the_issuers_keys() {
    let (issuer, gate, key) = (Fake::start().await, Gate::default(), SigningKey::new("only", 1));
    let keys = key.key_set().held(&gate);
    issuer.on("/keys", move |_| keys.clone());
    let mesh = Mesh::builder()
        .env("REINS_OIDC_ISSUER", "https://issuer.example")
        .env("REINS_OIDC_JWKS_URL", issuer.url("/keys"))
        .env("REINS_OIDC_AUDIENCE", "reins")
        .env("REINS_OIDC_DEFAULT_TENANT", "acme");
    let mesh = mesh.start().await;
    let exp = reins_proto::time::now() / 1000 + 3600;
    let claims = json!({"iss": "https://issuer.example", "aud": "reins", "exp": exp, "sub": "li"});
    let connection = mesh.connect_as(&key.sign(&claims)).await;

    tokio::select! {
        early = whoami(connection.clone()) => panic!("answered without keys: {early:?}"),
        () = gate.reached(1) => {}
    }
    eventually("the hang-up", async || {
        let entries = audit_entries(&mesh, "status.get").await;
        entries.iter().any(|entry| entry.decision == "cancelled").then_some(())
    })
    .await;
    gate.open();
    assert_eq!(whoami(connection).await.unwrap().tenant, "acme");
}
