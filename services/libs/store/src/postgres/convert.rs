//! Values and errors, between PostgreSQL's types and the store's.

use std::error::Error as StdError;

use bytes::BytesMut;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use crate::{Error, Value};

type Converted<T> = Result<T, Box<dyn StdError + Sync + Send>>;

impl ToSql for Value {
    fn to_sql(&self, column: &Type, out: &mut BytesMut) -> Converted<IsNull> {
        match (self, column) {
            (Self::Null, _) => Ok(IsNull::Yes),
            (Self::Integer(n), &Type::BOOL) => (*n != 0).to_sql(column, out),
            (Self::Integer(n), &Type::INT4) => i32::try_from(*n)?.to_sql(column, out),
            (Self::Integer(n), &Type::FLOAT8) => (*n as f64).to_sql(column, out),
            (Self::Integer(n), _) => n.to_sql_checked(column, out),
            (Self::Real(x), _) => x.to_sql_checked(column, out),
            (Self::Text(text), _) => text.to_sql_checked(column, out),
            (Self::Blob(bytes), _) => bytes.to_sql_checked(column, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl<'a> FromSql<'a> for Value {
    fn from_sql(column: &Type, raw: &'a [u8]) -> Converted<Self> {
        Ok(match *column {
            Type::BOOL => bool::from_sql(column, raw)?.into(),
            Type::INT4 => i32::from_sql(column, raw)?.into(),
            Type::INT8 => i64::from_sql(column, raw)?.into(),
            Type::FLOAT8 => f64::from_sql(column, raw)?.into(),
            Type::TEXT => String::from_sql(column, raw)?.into(),
            Type::BYTEA => raw.into(),
            _ => return Err(format!("the type {column} is not portable; cast it").into()),
        })
    }

    fn from_sql_null(_: &Type) -> Converted<Self> {
        Ok(Self::Null)
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(refusal) = error.as_db_error() else {
            return match error.source() {
                Some(cause) if cause.is::<std::io::Error>() => {
                    Self::Unavailable(format!("{error}: {cause}"))
                }
                Some(cause) => Self::Invalid(format!("{error}: {cause}")),
                None => Self::Unavailable(error.to_string()),
            };
        };
        let code = refusal.code().code();
        // By class: connection, transaction state, rollback, resources, locks, shutdown, system.
        match code.get(..2) {
            _ if *refusal.code() == SqlState::UNIQUE_VIOLATION => Self::Conflict,
            Some("08" | "25" | "40" | "53" | "55" | "57" | "58") => {
                Self::Unavailable(refusal.message().to_owned())
            }
            _ => Self::Invalid(format!("{} ({code})", refusal.message())),
        }
    }
}
