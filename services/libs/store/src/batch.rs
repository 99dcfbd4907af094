//! Statements that commit together.

use std::borrow::Cow;

use crate::{Error, Result, Value};

/// The text of a statement. Prepared statements are cached by it, so values go in parameters.
pub type Sql = Cow<'static, str>;

/// Statements that run in order and commit as a whole or not at all.
#[derive(Debug, Default)]
pub struct Batch {
    pub(crate) statements: Vec<Statement>,
}

#[derive(Debug)]
pub(crate) struct Statement {
    pub sql: Sql,
    pub params: Vec<Value>,
    pub required: bool,
}

impl Batch {
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a statement.
    pub fn execute(&mut self, sql: impl Into<Sql>, params: Vec<Value>) -> &mut Self {
        self.statements.push(Statement { sql: sql.into(), params, required: false });
        self
    }

    /// Adds a guard: unless it changes or returns a row, the batch fails with [`Error::Conflict`].
    ///
    /// Only a guard that writes its row locks it against other replicas.
    pub fn require(&mut self, sql: impl Into<Sql>, params: Vec<Value>) -> &mut Self {
        self.statements.push(Statement { sql: sql.into(), params, required: true });
        self
    }

    /// Adds the statements of another batch.
    pub fn append(&mut self, other: Self) -> &mut Self {
        self.statements.extend(other.statements);
        self
    }

    pub fn is_empty(&self) -> bool {
        self.statements.is_empty()
    }
}

impl Statement {
    /// Refuses on both databases what PostgreSQL cannot store.
    pub fn check(&self) -> Result<()> {
        let has_nul = |value: &Value| matches!(value, Value::Text(text) if text.contains('\0'));
        if self.params.iter().any(has_nul) { Err(Error::Nul) } else { Ok(()) }
    }
}
