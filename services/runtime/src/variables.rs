//! An agent's variables: what the application knows, the model must not choose and the user must not
//! forge.

use reins_catalog::{Report, references};
use reins_schema::{Schema, as_declared};
use serde_json::{Map, Value};

pub struct Variables {
    schema: Schema,
    declared: Value,
}

impl Variables {
    /// Compiles `schema`, and checks that it declares what the `instructions` use.
    pub fn new(schema: &str, instructions: &str, report: &mut Report) -> Option<Self> {
        let mut used = references(instructions);
        if schema.is_empty() {
            if let Some((found, _)) = used.next() {
                report.warn(format!(
                    "`{found:.80}` is sent as it is written, unless the agent has `variables`"
                ));
            }
            return None;
        }
        let compiled =
            Schema::compile(schema).map_err(|why| report.invalid("variables", why)).ok()?;
        let declared: Value = serde_json::from_str(schema).ok()?;
        if !declared["properties"].is_object() {
            report.invalid(
                "variables",
                "must describe an object, as in {type: object, properties: …}",
            );
        }
        for (found, path) in used {
            let name = path.strip_prefix("vars.").and_then(|path| path.split('.').next());
            if name.is_some_and(|name| declared["properties"].get(name).is_none()) {
                report.invalid(
                    "instructions",
                    format!("`{found:.80}` is not declared in `variables`"),
                );
            }
        }
        Some(Self { schema: compiled, declared })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.declared["properties"].as_object().into_iter().flatten().map(|(name, _)| name.as_str())
    }

    /// The values with their declared types and defaults. What other agents have declared is
    /// passed on, and checked only if `is_strict`.
    pub fn resolve(
        &self,
        mut values: Map<String, Value>,
        is_strict: bool,
    ) -> Result<Value, String> {
        let properties = &self.declared["properties"];
        for (name, declared) in properties.as_object().into_iter().flatten() {
            let given = values.remove(name).map(|value| as_declared(value, declared));
            values.extend(given.or(declared.get("default").cloned()).map(|it| (name.clone(), it)));
        }
        values.sort_keys();
        let required = self.declared["required"].as_array().map_or(&[][..], Vec::as_slice);
        let is_checked = |name: &String| {
            is_strict || properties.get(name).is_some() || required.iter().any(|it| it == name)
        };
        let checked = values.clone().into_iter().filter(|(name, _)| is_checked(name));
        self.schema.check(&checked.collect())?;
        Ok(values.into())
    }
}
