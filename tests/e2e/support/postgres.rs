//! A database of a test's own, on the server that `REINS_TEST_POSTGRES` names.

use std::{env, thread};

use tokio_postgres::{Client, NoTls};

/// Dropped with its value.
pub struct Postgres {
    server: String,
    name: String,
}

impl Postgres {
    pub async fn create() -> Self {
        let server = env::var("REINS_TEST_POSTGRES").expect(
            "REINS_TEST_POSTGRES must hold a URL such as postgres://reins@localhost/postgres",
        );
        let name = format!("reins_test_{}", uuid::Uuid::new_v4().simple());
        connect(&server).await.batch_execute(&format!("CREATE DATABASE {name}")).await.unwrap();
        Self { server, name }
    }

    pub fn url(&self) -> String {
        let mut url = url::Url::parse(&self.server).unwrap();
        url.set_path(&self.name);
        url.into()
    }

    pub async fn client(&self) -> Client {
        connect(&self.url()).await
    }
}

async fn connect(url: &str) -> Client {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let statement = format!("DROP DATABASE {} WITH (FORCE)", self.name);
        let server = self.server.clone();
        // The test's own runtime cannot be entered from here. A failure only leaves litter.
        let cleaner = thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime
                .unwrap()
                .block_on(async { connect(&server).await.batch_execute(&statement).await })
        });
        let _ = cleaner.join();
    }
}
