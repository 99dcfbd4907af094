//! The same behaviour on SQLite and on PostgreSQL.
#![cfg(test)]

use futures::future::join_all;
use reins_store::testing::{Server, TestDb};
use reins_store::{Batch, Db, Error, Migrations, on_both_databases, params};

const CREATE: &str = "CREATE TABLE items (
    name TEXT PRIMARY KEY, count BIGINT NOT NULL, weight DOUBLE PRECISION, sold BOOLEAN, body BLOB
) WITHOUT ROWID;";
const V1: &[Migrations] = &[Migrations { component: "shop", steps: &[CREATE] }];
const V2: &[Migrations] =
    &[Migrations { component: "shop", steps: &[CREATE, "ALTER TABLE items ADD note TEXT"] }];
const INSERT: &str = "INSERT INTO items (name, count) VALUES ($1, $2)";

on_both_databases!(
    values_come_back_as_they_went_in,
    a_failed_guard_undoes_its_own_batch_and_no_other,
    of_racing_replicas_exactly_one_wins,
    migrations_keep_data_and_refuse_a_newer_schema,
    text_sorts_by_bytes_and_refuses_nul,
);

async fn names(db: &Db) -> Vec<String> {
    let rows = db.query("SELECT name FROM items ORDER BY name", params![]).await.unwrap();
    rows.iter().map(|row| row.get(0).unwrap()).collect()
}

async fn values_come_back_as_they_went_in(test: TestDb) {
    let db = test.open(V1).await;
    let insert = "INSERT INTO items VALUES ($2, $1, $3, $4, $5) RETURNING {now}";
    let values = params![i64::MAX, "张三", None::<f64>, true, vec![0_u8, 255]];
    let now: i64 = db.execute(insert, values).await.unwrap()[0].get(0).unwrap();
    let clock = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    assert!((clock - now).abs() < 600_000, "{now} is not in Unix milliseconds");

    let row = db.first("SELECT * FROM items WHERE sold", params![]).await.unwrap().unwrap();
    assert_eq!(row.get(0), Ok("张三"));
    assert_eq!(row.get(1), Ok(i64::MAX));
    assert_eq!(row.get(2), Ok(None::<f64>));
    assert_eq!(row.get(3), Ok(true));
    assert_eq!(row.get(4), Ok(vec![0_u8, 255]));
    assert!(row.get::<i64>(0).is_err());
}

async fn a_failed_guard_undoes_its_own_batch_and_no_other(test: TestDb) {
    let db = test.open(V1).await;
    let outcomes = join_all((0..60).map(|n| {
        let mut batch = Batch::new();
        batch.execute(INSERT, params![format!("{n:02}"), n]);
        let guard = "UPDATE items SET sold = TRUE WHERE name = $1 AND count % 3 > 0";
        batch.require(guard, params![format!("{n:02}")]);
        db.commit(batch)
    }))
    .await;
    for (n, outcome) in outcomes.into_iter().enumerate() {
        assert_eq!(outcome.err(), (n % 3 == 0).then_some(Error::Conflict));
    }
    let kept: Vec<_> = (0..60).filter(|n| n % 3 > 0).map(|n| format!("{n:02}")).collect();
    assert_eq!(names(&db).await, kept);
}

async fn of_racing_replicas_exactly_one_wins(test: TestDb) {
    let replicas = [test.open(V1).await, test.open(V1).await];
    let attempts = (0..20).map(|n| replicas[n % 2].execute(INSERT, params!["only", 1]));
    let outcomes = join_all(attempts).await;
    assert_eq!(outcomes.iter().filter(|outcome| outcome.is_ok()).count(), 1);
    assert_eq!(outcomes.iter().filter(|outcome| **outcome == Err(Error::Conflict)).count(), 19);
}

async fn migrations_keep_data_and_refuse_a_newer_schema(test: TestDb) {
    test.open(V1).await.execute(INSERT, params!["old", 1]).await.unwrap();
    let db = test.open(V2).await;
    let row = db.first("SELECT name, note FROM items", params![]).await.unwrap().unwrap();
    assert_eq!((row.get(0), row.get(1)), (Ok("old"), Ok(None::<String>)));

    let refusal = test.try_open(V1).await.err().unwrap().to_string();
    assert!(refusal.contains("at version 2") && refusal.contains("newer Reins"), "{refusal}");
}

async fn text_sorts_by_bytes_and_refuses_nul(test: TestDb) {
    let db = test.open(V1).await;
    for name in ["a", "B", "_"] {
        db.execute(INSERT, params![name, 1]).await.unwrap();
    }
    assert_eq!(db.execute(INSERT, params!["a\0b", 1]).await, Err(Error::Nul));
    assert_eq!(names(&db).await, ["B", "_", "a"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_replicas_that_start_together_all_migrate() {
    let test = TestDb::postgres();
    for db in join_all((0..6).map(|_| test.open(V2))).await {
        assert_eq!(db.query("SELECT note FROM items", params![]).await, Ok(Vec::new()));
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_connections_are_opened_again_after_they_are_cut() {
    let db = TestDb::postgres().open(V1).await;
    let cut = "SELECT pg_terminate_backend(pg_backend_pid())";
    assert!(matches!(db.execute(cut, params![]).await, Err(Error::Unavailable(_))));
    assert!(matches!(db.query(cut, params![]).await, Err(Error::Unavailable(_))));
    db.execute(INSERT, params!["after", 1]).await.unwrap();
    assert_eq!(names(&db).await, ["after"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL, with a self-signed certificate for 127.0.0.1"]
async fn postgres_sslmode_encrypts_and_verifies_as_it_says() {
    let server = std::env::var("REINS_TEST_POSTGRES").unwrap();
    let ask = async |url: String, sql: &'static str| {
        let db = Db::open(&url, "tls_test", &[]).await?;
        Ok::<_, Error>(db.first(sql, params![]).await?.unwrap())
    };
    let encrypted = async |url| {
        let row = ask(url, "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()").await?;
        row.get::<bool>(0)
    };
    assert_eq!(encrypted(format!("{server}?sslmode=disable")).await, Ok(false));
    assert_eq!(encrypted(format!("{server}?sslmode=require")).await, Ok(true));

    let pem = ask(server.clone(), "SELECT pg_read_file(current_setting('ssl_cert_file'))").await;
    let root = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&root, pem.unwrap().get::<&str>(0).unwrap()).unwrap();
    let trusting = format!("{server}?sslmode=verify-full&sslrootcert={}", root.path().display());
    assert_eq!(encrypted(trusting.clone()).await, Ok(true));

    for url in [format!("{server}?sslmode=verify-full"), trusting.replace("127.0.0.1", "localhost")]
    {
        let refusal = encrypted(url).await.unwrap_err().to_string();
        assert!(refusal.contains("certificate"), "{refusal}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL's programs"]
async fn postgres_takes_the_certificates_that_its_manual_makes() {
    let server = Server::start();
    let (url, own) = (server.url(), server.demand_certificates());
    assert!(Db::open(&url, "shop", V1).await.is_err());
    let db =
        Db::open(&format!("{url}?{own}&target_session_attrs=primary"), "shop", V1).await.unwrap();
    db.execute(INSERT, params!["tea", 1]).await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL's programs, and PgBouncer"]
async fn postgres_behind_a_pooler_needs_sessions_of_its_own() {
    let server = Server::start();
    let (_pooler, url) = server.pooler("session");
    Db::open(&url, "shop", V1).await.unwrap().execute(INSERT, params!["tea", 1]).await.unwrap();
    let (_pooler, url) = server.pooler("transaction");
    let refusal = Db::open(&url, "shop", V1).await.err().unwrap().to_string();
    assert!(refusal.contains("transaction mode"), "{refusal}");
}
