//! Versioned changes to a schema.

use crate::{Error, Result};

/// The history of one component's tables. Released steps never change; new ones are appended.
#[derive(Clone, Copy, Debug)]
pub struct Migrations {
    /// Tells apart the components that share a service's database.
    pub component: &'static str,
    /// SQL scripts, oldest first.
    pub steps: &'static [&'static str],
}

pub(crate) const CREATE_VERSIONS: &str =
    "CREATE TABLE IF NOT EXISTS migrations (component TEXT PRIMARY KEY, version BIGINT NOT NULL)";

impl Migrations {
    /// The query for the number of steps that are applied.
    pub(crate) fn version_query(&self) -> String {
        let component = self.component;
        format!("SELECT COALESCE(MAX(version), 0) FROM migrations WHERE component = '{component}'")
    }

    /// The script that takes a database from `version` to the latest one.
    pub(crate) fn script_from(&self, version: i64) -> Result<String> {
        let (component, latest) = (self.component, self.steps.len());
        let Some(missing) = self.steps.get(version as usize..) else {
            return Err(Error::Invalid(format!(
                "the {component} tables are at version {version}, and this program knows only \
                 {latest}; run the newer Reins that wrote them"
            )));
        };
        if missing.is_empty() {
            return Ok(String::new());
        }
        Ok(format!(
            "{};\nINSERT INTO migrations VALUES ('{component}', {latest})
             ON CONFLICT (component) DO UPDATE SET version = excluded.version",
            missing.join("\n;\n"),
        ))
    }
}
