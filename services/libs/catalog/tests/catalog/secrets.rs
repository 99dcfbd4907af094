//! Secrets, from `SetSecret` to their use.

use std::time::Duration;

use reins_catalog::{Catalog, MIGRATIONS};
use reins_proto::v1::resource::Spec;
use reins_proto::v1::secret_service_server::SecretService;
use reins_proto::v1::set_secret_request::Source;
use reins_proto::v1::*;
use reins_store::testing::TestDb;
use reins_store::{Value, params};
use tonic::{Code, Request, Status};

use crate::support::*;

reins_store::on_both_databases!(
    a_value_is_revealed_only_for_its_tenant_and_hosts,
    a_value_is_neither_shown_nor_stored_in_the_clear,
    a_rotation_reaches_other_replicas_and_keeps_the_hosts,
    apply_needs_the_secret_and_then_protects_it,
    only_an_operator_may_name_a_file_or_a_variable,
    a_value_moves_to_a_new_key_at_start,
    hosts_edited_in_the_database_reveal_nothing,
    a_bad_request_names_its_field,
);

const HOST: &str = "api.example.com:443";

fn by<T>(role: &str, message: T) -> Request<T> {
    let caller = Caller { tenant: TENANT.into(), roles: vec![role.into()], ..Default::default() };
    reins_mesh::request(&caller, message)
}

async fn set(
    catalog: &Catalog<Rules>,
    role: &str,
    hosts: &[&str],
    source: Source,
) -> Result<Secret, Status> {
    let hosts = hosts.iter().map(|host| host.to_string()).collect();
    let request = SetSecretRequest { name: "openai".into(), hosts, source: Some(source) };
    Ok(catalog.set_secret(by(role, request)).await?.into_inner().secret.unwrap())
}

async fn store(catalog: &Catalog<Rules>, value: &str) -> Secret {
    set(catalog, "admin", &["api.example.com"], Source::Value(value.into())).await.unwrap()
}

async fn reveal(catalog: &Catalog<Rules>) -> Result<String, Status> {
    Ok(catalog.secrets().reveal(TENANT, "openai", HOST).await?.expose().to_owned())
}

async fn eventually_reveals(catalog: &Catalog<Rules>, value: &str) {
    let changed = async {
        while reveal(catalog).await.ok().as_deref() != Some(value) {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), changed).await.unwrap();
}

async fn a_value_is_revealed_only_for_its_tenant_and_hosts(db: TestDb) {
    let catalog = replica(&db).await;
    store(&catalog, "sk-one").await;
    assert_eq!(reveal(&catalog).await.unwrap(), "sk-one");
    let elsewhere = catalog.secrets().reveal(TENANT, "openai", "other.test:443").await;
    assert_refused(elsewhere, Code::FailedPrecondition, "may go only to api.example.com");
    let stranger = catalog.secrets().reveal("other", "openai", HOST).await;
    assert_refused(stranger, Code::FailedPrecondition, "there is no secret");
}

async fn a_value_is_neither_shown_nor_stored_in_the_clear(db: TestDb) {
    let catalog = replica(&db).await;
    let answer = store(&catalog, "sk-one").await;
    let listed = catalog.list_secrets(by("admin", Default::default())).await.unwrap().into_inner();
    assert_eq!(listed.secrets, [answer]);
    let revealed = catalog.secrets().reveal(TENANT, "openai", HOST).await;
    assert!(!format!("{listed:?} {revealed:?}").contains("sk-one"));

    let tables = db.open(&[MIGRATIONS]).await;
    let row = tables.first("SELECT secret, sealed FROM secrets", vec![]).await.unwrap().unwrap();
    for column in [0, 1] {
        assert!(!String::from_utf8_lossy(row.get(column).unwrap()).contains("sk-one"));
    }
}

async fn a_rotation_reaches_other_replicas_and_keeps_the_hosts(db: TestDb) {
    let (a, b) = (replica(&db).await, replica(&db).await);
    store(&a, "sk-one").await;
    assert_eq!(
        (reveal(&a).await.unwrap(), reveal(&b).await.unwrap()),
        ("sk-one".into(), "sk-one".into())
    );
    let rotated = set(&a, "admin", &[], Source::Value("sk-two".into())).await.unwrap();
    assert_eq!(rotated.hosts, ["api.example.com"]);
    assert_eq!(reveal(&a).await.unwrap(), "sk-two");
    eventually_reveals(&b, "sk-two").await;
}

async fn apply_needs_the_secret_and_then_protects_it(db: TestDb) {
    let catalog = replica(&db).await;
    let at = |url: &str| {
        let (model, secret) = ("small".into(), "openai".into());
        [named(
            "main",
            Spec::Model(Model { model, secret, base_url: url.into(), ..Default::default() }),
        )]
    };
    let undefined = apply(&catalog, at("https://api.example.com")).await;
    assert_refused(
        undefined,
        Code::InvalidArgument,
        "reins secrets set openai --host api.example.com",
    );
    store(&catalog, "sk-one").await;
    let unbound = apply(&catalog, at("https://other.test")).await;
    assert_refused(
        unbound,
        Code::InvalidArgument,
        "resources[0].secret: the secret `openai` may go only",
    );
    apply(&catalog, at("https://api.example.com")).await.unwrap();

    let remove = |validate_only| {
        catalog.delete_secret(by(
            "admin",
            DeleteSecretRequest { name: "openai".into(), validate_only },
        ))
    };
    assert_refused(remove(false).await, Code::FailedPrecondition, "needed by Model `main`");
    delete(&catalog, MODEL, "main").await.unwrap();
    remove(true).await.unwrap();
    assert_eq!(reveal(&catalog).await.unwrap(), "sk-one");
    remove(false).await.unwrap();
    assert_refused(reveal(&catalog).await, Code::FailedPrecondition, "there is no secret");
    assert_refused(remove(false).await, Code::NotFound, "there is no secret");
}

async fn only_an_operator_may_name_a_file_or_a_variable(db: TestDb) {
    let catalog = replica(&db).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "\u{feff}sk-file \r\n \r\n").unwrap();
    let path = Source::File(file.path().display().to_string());
    let variable = Source::Env("PATH".into());
    for source in [&path, &variable] {
        let refused = set(&catalog, "admin", &[HOST], source.clone()).await;
        assert_refused(refused, Code::PermissionDenied, "only an operator");
    }

    set(&catalog, "operator", &[HOST], variable).await.unwrap();
    assert_eq!(reveal(&catalog).await.unwrap(), std::env::var("PATH").unwrap());
    set(&catalog, "operator", &[HOST], path).await.unwrap();
    assert_eq!(reveal(&catalog).await.unwrap(), "sk-file");
    std::fs::write(&file, "sk-edited\n").unwrap();
    eventually_reveals(&catalog, "sk-edited").await;
}

async fn a_value_moves_to_a_new_key_at_start(db: TestDb) {
    let (old, new) = ("a".repeat(64), "b".repeat(64));
    store(&replica_with(&db, Rules::default(), &old).await, "sk-one").await;
    let with_new_only = replica_with(&db, Rules::default(), &new).await;
    assert_refused(reveal(&with_new_only).await, Code::FailedPrecondition, "restore the key");
    replica_with(&db, Rules::default(), &format!("{new}\n{old}\n")).await;
    assert_eq!(reveal(&with_new_only).await.unwrap(), "sk-one");
}

async fn hosts_edited_in_the_database_reveal_nothing(db: TestDb) {
    let catalog = replica(&db).await;
    let edited = Secret { hosts: vec!["other.test".into()], ..store(&catalog, "sk-one").await };
    let tables = db.open(&[MIGRATIONS]).await;
    tables
        .execute("UPDATE secrets SET secret = $1", params![Value::message(&edited)])
        .await
        .unwrap();
    let revealed = catalog.secrets().reveal(TENANT, "openai", "other.test:443").await;
    assert_refused(revealed, Code::FailedPrecondition, "cannot read the secret");
}

async fn a_bad_request_names_its_field(db: TestDb) {
    let catalog = replica(&db).await;
    let value = |text: &str| Source::Value(text.into());
    let folder = tempfile::tempdir().unwrap();
    for (hosts, source, field) in [
        (&[][..], value("sk-one"), "hosts"),
        (&["https://api.example.com/v1"], value("sk-one"), "hosts"),
        (&[HOST], value(""), "value"),
        (&[HOST], value(&"x".repeat(65 << 10)), "value"),
        (&[HOST], Source::File("relative.key".into()), "source"),
        (&[HOST], Source::File(folder.path().display().to_string()), "source"),
        (&[HOST], Source::Env("NO=SUCH".into()), "source"),
    ] {
        assert_eq!(fields(&set(&catalog, "operator", hosts, source).await.unwrap_err()), [field]);
    }
}
