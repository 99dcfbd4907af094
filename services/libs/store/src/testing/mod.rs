//! Throwaway databases, so that every storage test runs on both engines.
//!
//! It is behind no feature, since a feature that only tests turn on would have them compile every
//! service a second time. The linker leaves it out of the binary.

mod server;

use tempfile::TempDir;

pub use self::server::Server;
use crate::{Db, Migrations};

/// An empty database. [`TestDb::open`] may be called again, as by a second replica.
pub struct TestDb {
    url: String,
    schema: String,
    _folder: Option<TempDir>,
}

impl TestDb {
    pub fn sqlite() -> Self {
        let folder = TempDir::new().expect("a temporary folder");
        let url = folder.path().join("test.db").display().to_string();
        Self { url, schema: String::new(), _folder: Some(folder) }
    }

    /// A new schema on the server that `REINS_TEST_POSTGRES` names.
    pub fn postgres() -> Self {
        let url = std::env::var("REINS_TEST_POSTGRES").expect("REINS_TEST_POSTGRES is a URL");
        Self { url, schema: format!("test_{}", uuid::Uuid::new_v4().simple()), _folder: None }
    }

    pub async fn try_open(&self, migrations: &[Migrations]) -> crate::Result<Db> {
        Db::open(&self.url, &self.schema, migrations).await
    }

    pub async fn open(&self, migrations: &[Migrations]) -> Db {
        self.try_open(migrations).await.expect("the test database opens")
    }
}

/// Turns each `async fn name(db: TestDb)` into the tests `name::sqlite` and `name::postgres`.
#[macro_export]
macro_rules! on_both_databases {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[tokio::test]
            async fn sqlite() {
                super::$name($crate::testing::TestDb::sqlite()).await;
            }

            #[tokio::test]
            #[ignore = "needs PostgreSQL"]
            async fn postgres() {
                super::$name($crate::testing::TestDb::postgres()).await;
            }
        }
    )*};
}
