//! Lookups: reads whose results a tool's rules see, and the model does not.

mod read;

use std::collections::HashMap;

use reins_catalog::{Report, Values, placeholders, sole_reference};
use reins_proto::v1::{self, Caller, CannedResult, Effect, LookupSource};
use reins_schema::canonical;
use serde_json::{Map, Value};

pub use self::read::{PARTIAL, TIMEOUT, error_of, is_one_page};
use crate::decision::ValidCall;
use crate::tool::{Performer, Tool};

const MAX_LOOKUPS: usize = 8;

pub struct Lookup {
    pub name: String,
    pub tool: String,
    template: Value,
    /// The keys of the arguments that the template refers to.
    keys: Vec<String>,
}

fn without_braces(placeholder: &str) -> Option<&str> {
    Some(placeholder.strip_prefix("{{")?.strip_suffix("}}")?.trim())
}

/// The path in a placeholder such as `{{args.order.id}}`.
fn argument_path(placeholder: &str) -> Option<&str> {
    without_braces(placeholder)?.strip_prefix("args.")
}

fn strings(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(strings).collect(),
        Value::Object(members) => members.values().flat_map(strings).collect(),
        _ => Vec::new(),
    }
}

/// Checks the lookups that a definition has under `field`.
pub fn compile(
    field: &str,
    specs: &HashMap<String, v1::Lookup>,
    report: &mut Report,
) -> Vec<Lookup> {
    if specs.len() > MAX_LOOKUPS {
        report.invalid(field, format!("there may be at most {MAX_LOOKUPS}"));
    }
    let mut lookups = Vec::new();
    for (name, v1::Lookup { tool, arguments }) in specs {
        let field = format!("{field}.{name}");
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            report.invalid(
                &field,
                "must have a name of letters, digits and `_`, as a rule can spell it",
            );
        }
        lookups.extend(Lookup::compile(&field, name, tool, arguments, &[], report));
    }
    lookups.sort_by(|a, b| a.name.cmp(&b.name));
    lookups
}

/// Why a tool cannot serve as a lookup, if it cannot.
pub fn unfitness(tool: &Tool) -> Option<String> {
    let is_fit = tool.effect == Effect::Read && matches!(tool.performer, Performer::Pool { .. });
    (!is_fit).then(|| {
        format!("`{}` must have `effect: read`, and be neither an agent nor built in", tool.name)
    })
}

/// The subjects that a write leases while it is decided on and sent: its conversation, and each
/// thing that it looks up. A lookup whose arguments never vary is taken to be about the user.
pub fn subjects(caller: &Caller, conversation_id: &str, call: &ValidCall) -> Vec<String> {
    let read = |lookup: &Lookup| {
        let arguments = lookup.arguments(caller, call, &[]).ok()?;
        let user = if arguments == lookup.template { caller.user.as_str() } else { "" };
        Some(format!("lookup\0{user}\0{}\0{}", lookup.tool, canonical(&arguments.to_string())))
    };
    let conversation = (!conversation_id.is_empty())
        .then(|| format!("conversation\0{}\0{conversation_id}", caller.user));
    call.tool.lookups.iter().filter_map(read).chain(conversation).collect()
}

impl Lookup {
    /// Checks a read that a definition has under `field`. Its arguments may hold the placeholders
    /// of `extras` besides the usual ones.
    pub fn compile(
        field: &str,
        name: &str,
        tool: &str,
        arguments: &str,
        extras: &[&str],
        report: &mut Report,
    ) -> Option<Self> {
        report.may_refer_to(v1::ResourceKind::Tool, tool);
        let field = format!("{field}.arguments");
        let Ok(template) =
            serde_json::from_str::<Map<_, _>>(crate::arguments::text(arguments)).map(Value::from)
        else {
            report.invalid(field, "must be a mapping");
            return None;
        };
        let mut keys = Vec::new();
        let found = strings(&template).into_iter().flat_map(placeholders);
        for found in found.filter(|it| it.starts_with('$') || it.starts_with("{{")) {
            match argument_path(found) {
                Some(path) => keys.extend(path.split('.').map(String::from)),
                None if sole_reference(found).is_some() => {}
                None if without_braces(found).is_some_and(|name| extras.contains(&name)) => {}
                None => {
                    let usual = ["args.NAME", "vars.NAME", "caller.user", "caller.tenant"];
                    let known = extras.iter().chain(&usual).map(|it| format!("`{{{{{it}}}}}`"));
                    let known = Vec::from_iter(known).join(", ");
                    report.invalid(&field, format!("`{found:.80}` is none of {known}"));
                }
            }
        }
        Some(Self { name: name.into(), tool: tool.into(), template, keys })
    }

    pub fn named_keys(&self) -> impl Iterator<Item = &str> {
        self.keys.iter().map(String::as_str)
    }

    /// The placeholders in its arguments, without their braces.
    pub fn references(&self) -> impl Iterator<Item = &str> {
        strings(&self.template).into_iter().flat_map(placeholders).filter_map(without_braces)
    }

    /// The names of its arguments.
    pub fn argument_names(&self) -> impl Iterator<Item = &String> {
        self.template.as_object().into_iter().flat_map(Map::keys)
    }

    pub fn arguments(
        &self,
        caller: &Caller,
        call: &ValidCall,
        extras: &[(&str, &str)],
    ) -> Result<Value, String> {
        let resolve =
            |placeholder: &str| match (argument_path(placeholder), sole_reference(placeholder)) {
                (Some(path), _) => {
                    match call.argument(path) {
                        // Parsing has rounded it, so it might name another thing than the call does.
                        Value::Number(number)
                            if number.is_f64()
                                && number.as_f64().is_some_and(|it| it.abs() >= 1e15) =>
                        {
                            Err(format!("`{path}` has too many digits for a number"))
                        }
                        value => Ok(value.clone()),
                    }
                }
                (_, Some(path)) => Values { caller, variables: &call.variables }.get(path),
                _ => {
                    let extra =
                        extras.iter().find(|(name, _)| without_braces(placeholder) == Some(name));
                    Ok(extra.map_or(placeholder, |(_, value)| value).into())
                }
            };
        fill(&self.template, &resolve)
    }

    /// The result that `source` has for this lookup of a call.
    pub fn recorded<'a>(
        &self,
        caller: &Caller,
        call: &ValidCall,
        source: &'a LookupSource,
    ) -> Option<&'a CannedResult> {
        let arguments = canonical(&self.arguments(caller, call, &[]).ok()?.to_string());
        source.results.iter().find(|it| {
            it.tool == self.tool
                && (it.arguments.is_empty() || canonical(&it.arguments) == arguments)
        })
    }
}

/// A string that is one placeholder takes its value's type. A member whose value is absent is left out.
fn fill(
    template: &Value,
    resolve: &impl Fn(&str) -> Result<Value, String>,
) -> Result<Value, String> {
    Ok(match template {
        Value::String(text) if placeholders(text).next() == Some(text) => resolve(text)?,
        Value::String(text) => {
            let (mut filled, mut rest) = (String::new(), text.as_str());
            for found in placeholders(text) {
                let (before, after) = rest.split_once(found).unwrap_or((rest, ""));
                filled += before;
                match resolve(found)? {
                    Value::Null => return Err(format!("`{found}` has no value")),
                    Value::String(value) => filled += &value,
                    value => filled += &value.to_string(),
                }
                rest = after;
            }
            (filled + rest).into()
        }
        Value::Array(items) => {
            items.iter().map(|item| fill(item, resolve)).collect::<Result<_, _>>()?
        }
        Value::Object(members) => {
            let mut filled = Map::new();
            for (name, member) in members {
                let value = fill(member, resolve)?;
                if !value.is_null() || member.is_null() {
                    filled.insert(name.clone(), value);
                }
            }
            filled.into()
        }
        other => other.clone(),
    })
}
