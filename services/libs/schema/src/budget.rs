//! Bounds the work of finding out why a value is invalid.
//!
//! The validator remembers its verdicts, but not their reasons: with references, a schema of a
//! kilobyte can have it collect 2^n of them. So each part of a schema that leads to a reference
//! gets a keyword that counts, and unwinds out of the validator once the count is spent. Failing
//! would not do, since that is only one more reason.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use jsonschema::{Keyword, ValidationError};
use serde_json::Value;

use crate::walk::BY_NAME;

pub const KEYWORD: &str = "x-reins-step";

const REFERENCES: [&str; 3] = ["$ref", "$dynamicRef", "$recursiveRef"];

thread_local! {
    static STEPS_LEFT: Cell<u32> = const { Cell::new(0) };
}

/// The outcome of `validation`, unless it takes more than `steps`.
pub fn within<T>(steps: u32, validation: impl FnOnce() -> T) -> Option<T> {
    STEPS_LEFT.set(steps);
    catch_unwind(AssertUnwindSafe(validation)).ok()
}

/// Adds [`KEYWORD`] wherever it is needed, and returns whether it was.
pub fn meter(schema: &mut Value) -> bool {
    let keywords = match schema {
        Value::Object(keywords) => keywords,
        Value::Array(schemas) => return meter_each(schemas),
        _ => return false,
    };
    let mut refers = false;
    for (keyword, value) in keywords.iter_mut() {
        refers |= match (keyword.as_str(), value) {
            ("const" | "enum", _) => false,
            (name, Value::String(_)) => REFERENCES.contains(&name),
            (name, Value::Object(all)) if BY_NAME.contains(&name) => meter_each(all.values_mut()),
            (_, value) => meter(value),
        };
    }
    if refers {
        keywords.insert(KEYWORD.into(), true.into());
    }
    refers
}

fn meter_each<'a>(schemas: impl IntoIterator<Item = &'a mut Value>) -> bool {
    // `any` would stop at the first reference, and leave the later schemas unmetered.
    schemas.into_iter().map(meter).filter(|refers| *refers).count() > 0
}

/// What [`KEYWORD`] does.
pub struct Step;

impl<'i> Keyword<'i> for Step {
    fn is_valid(&self, _: &'i Value) -> bool {
        true
    }

    fn validate(&self, _: &'i Value) -> Result<(), ValidationError<'i>> {
        match STEPS_LEFT.get().checked_sub(1) {
            Some(left) => STEPS_LEFT.set(left),
            None => resume_unwind(Box::new(())),
        }
        Ok(())
    }
}
