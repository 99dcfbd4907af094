//! Values on their way into and out of either database.

use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Integer(i64),
    Real(f64),
    Text(String),
    Blob(Vec<u8>),
}

/// A statement's parameters: `params![&tenant, 7, Value::message(&run)]`.
#[macro_export]
macro_rules! params {
    ($($value:expr),* $(,)?) => { vec![$($crate::Value::from($value)),*] };
}

/// `$first, $first+1, ...` for a list of `count` parameters, as in `IN (...)`.
pub fn placeholders(first: usize, count: usize) -> String {
    (first..first + count).map(|n| format!("${n}")).collect::<Vec<_>>().join(", ")
}

impl Value {
    /// A protobuf message, for a `BLOB` column.
    pub fn message(message: &impl prost::Message) -> Self {
        Self::Blob(message.encode_to_vec())
    }

    /// A message that no replica may act on unless it can read all of it.
    pub fn sealed(message: &impl prost::Name) -> Self {
        Self::Blob(reins_contract::stored::seal(message))
    }
}

macro_rules! into_value {
    ($variant:ident: $($source:ty),*) => {$(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

into_value!(Integer: i64, i32, u32, bool);
into_value!(Real: f64);
into_value!(Text: String, &String, &str);
into_value!(Blob: Vec<u8>, &[u8]);

impl<T: Into<Self>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// One row of a result.
#[derive(Clone, Debug, PartialEq)]
pub struct Row(pub(crate) Vec<Value>);

impl Row {
    /// The value of a column, counted from 0.
    pub fn get<'a, T: FromValue<'a>>(&'a self, column: usize) -> Result<T> {
        self.0.get(column).and_then(T::from_value).ok_or_else(|| {
            Error::Invalid(format!("column {column} is no {}", std::any::type_name::<T>()))
        })
    }

    /// The protobuf message in a `BLOB` column.
    pub fn message<M: prost::Message + Default>(&self, column: usize) -> Result<M> {
        Ok(M::decode(self.get::<&[u8]>(column)?)?)
    }

    /// Reads a [`Value::sealed`].
    pub fn sealed<M: prost::Name + Default>(&self, column: usize) -> Result<M> {
        Ok(M::decode(reins_contract::stored::open::<M>(self.get(column)?)?)?)
    }
}

/// A type that a column can be read as.
pub trait FromValue<'a>: Sized {
    fn from_value(value: &'a Value) -> Option<Self>;
}

macro_rules! from_value {
    ($target:ty: $($pattern:pat => $result:expr),*) => {
        impl<'a> FromValue<'a> for $target {
            fn from_value(value: &'a Value) -> Option<Self> {
                match value {
                    $($pattern => Some($result),)*
                    _ => None,
                }
            }
        }
    };
}

from_value!(i64: Value::Integer(n) => *n);
from_value!(i32: Value::Integer(n) => (*n).try_into().ok()?);
from_value!(bool: Value::Integer(n) => *n != 0);
from_value!(f64: Value::Real(x) => *x, Value::Integer(n) => *n as f64);
from_value!(&'a str: Value::Text(text) => text);
from_value!(String: Value::Text(text) => text.clone());
from_value!(&'a [u8]: Value::Blob(bytes) => bytes);
from_value!(Vec<u8>: Value::Blob(bytes) => bytes.clone());

impl<'a, T: FromValue<'a>> FromValue<'a> for Option<T> {
    fn from_value(value: &'a Value) -> Option<Self> {
        match value {
            Value::Null => Some(None),
            value => T::from_value(value).map(Some),
        }
    }
}
