//! Conditions in the Common Expression Language, evaluated over JSON values.

mod arithmetic;
mod loops;
mod syntax;

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use cel::{Context, Env, IdedExpr};
use serde_json::Value;

use crate::loops::Deadline;

/// The longest expression that is accepted.
const MAX_SOURCE_BYTES: usize = 4096;
/// Parser and interpreter both recurse, so depth is what bounds their use of the stack.
const MAX_DEPTH: u16 = 32;
/// The parser's frames are large, more so in a debug build.
const PARSER_STACK_BYTES: usize = 32 << 20;
/// An evaluation holds its thread, which other tenants' calls need.
const MAX_TIME: Duration = Duration::from_secs(1);
/// The types and the namespaces of functions, which an expression names as it does variables.
#[rustfmt::skip]
const PREDEFINED: [&str; 13] = [
    "bool", "bytes", "double", "int", "list", "map", "null_type", "optional", "optional_type",
    "string", "strings", "type", "uint",
];

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    env.add_extension(cel::extensions::strings).expect("the extension is added once");
    Arc::new(env)
});

/// A compiled expression that should give true or false.
#[derive(Debug)]
pub struct Condition {
    expression: IdedExpr,
    variables: Vec<String>,
    keys: Vec<String>,
    /// Each variable and key in a selection such as `args.key`.
    selections: Vec<(String, String)>,
}

impl Condition {
    /// Compiles an expression, or says where its syntax is wrong.
    pub fn compile(source: &str) -> Result<Self, String> {
        if source.trim().is_empty() {
            return Err("the condition is missing; write \"true\" for one that always holds".into());
        }
        if source.len() > MAX_SOURCE_BYTES {
            return Err(format!("the condition is longer than {MAX_SOURCE_BYTES} bytes"));
        }
        let parse = || {
            ENV.parser().max_recursion_depth(MAX_DEPTH).parse(source).map_err(|errors| {
                let first = errors.errors.first();
                let place = first.map(|error| format!("column {}: {}", error.pos.1, error.msg));
                format!("not valid CEL: {}", place.unwrap_or_default())
            })
        };
        std::thread::scope(|scope| {
            let parser = std::thread::Builder::new().stack_size(PARSER_STACK_BYTES);
            let parser = parser.spawn_scoped(scope, parse).map_err(|error| error.to_string())?;
            parser.join().map_err(|_| "not valid CEL".to_owned())?.map(Self::new)
        })
    }

    fn new(mut expression: IdedExpr) -> Self {
        let mut given = Vec::from(PREDEFINED.map(String::from));
        loops::bound(&mut expression, &mut given);
        let mut variables: Vec<_> =
            expression.references().variables().into_iter().map(String::from).collect();
        variables.retain(|name| !given.contains(name));
        variables.sort_unstable();
        let mut keys = Vec::new();
        syntax::collect_keys(&mut expression, &mut keys);
        let mut selections = Vec::new();
        syntax::collect_selections(&mut expression, &mut selections);
        arithmetic::widen(&mut expression);
        Self { expression, variables, keys, selections }
    }

    /// The keys that the expression looks up, as in `args.key`, `args['key']` or `'key' in args`.
    pub fn keys(&self) -> &[String] {
        &self.keys
    }

    /// The keys that the expression selects from a variable, as in `variable.key`.
    pub fn members_of(&self, variable: &str) -> impl Iterator<Item = &str> {
        self.selections
            .iter()
            .filter(move |(from, _)| from == variable)
            .map(|(_, key)| key.as_str())
    }

    /// The variables that an evaluation must be given, in order of name.
    pub fn variables(&self) -> &[String] {
        &self.variables
    }

    /// Evaluates the expression. A missing field, a wrong type, a result that is not a boolean or
    /// loops that take over a second are an error, never `false`.
    pub fn evaluate(&self, variables: &[(&str, &Value)]) -> Result<bool, String> {
        let deadline = Deadline::after(MAX_TIME);
        let run = || {
            let mut context = Context::with_env(ENV.clone());
            arithmetic::provide(&mut context);
            context.set_variable_resolver(&deadline);
            for (name, value) in variables {
                context.add_variable_from_value(*name, to_cel(value));
            }
            context.resolve(&self.expression)
        };
        match catch_unwind(AssertUnwindSafe(run)) {
            _ if deadline.ended_a_loop() => Err(format!("it took more than {MAX_TIME:?}")),
            Ok(Ok(cel::Value::Bool(holds))) => Ok(holds),
            Ok(Ok(other)) => Err(format!("the result is a {}, not true or false", other.type_of())),
            Ok(Err(error)) => Err(error.to_string()),
            Err(_) => Err("the interpreter failed".into()),
        }
    }
}

/// Whole numbers become `int`, where serde would make them `uint` and `n - 1` a type error.
fn to_cel(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(value) => cel::Value::Bool(*value),
        Value::Number(number) => match number.as_i64() {
            Some(whole) => cel::Value::Int(whole),
            None => number.as_f64().map_or(cel::Value::Null, cel::Value::Float),
        },
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => items.iter().map(to_cel).collect::<Vec<_>>().into(),
        Value::Object(fields) => {
            let fields = fields.iter().map(|(key, value)| (key.clone(), to_cel(value)));
            fields.collect::<HashMap<_, _>>().into()
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn evaluate(source: &str, args: Value) -> Result<bool, String> {
        Condition::compile(source).unwrap().evaluate(&[("args", &args)])
    }

    #[test]
    fn whole_and_fractional_numbers_compare_with_each_other() {
        for (amount, over) in [(json!(1000), false), (json!(1000.5), true), (json!(u64::MAX), true)]
        {
            assert_eq!(evaluate("args.amount > 1000", json!({"amount": amount})), Ok(over));
        }
        assert_eq!(evaluate("args.n - 1 == 2", json!({"n": 3})), Ok(true));
        let source =
            "args.a + args.b == 12.5 && args.b * 2 - 1 == 24 && 7 / 2 == 3 && args.s + 'b' == 'ab'";
        assert_eq!(evaluate(source, json!({"a": 0, "b": 12.5, "s": "a"})), Ok(true));
        assert!(evaluate("args.n + 1 > 0", json!({"n": i64::MAX})).is_err());
    }

    #[test]
    fn macros_and_string_functions_work() {
        let args = json!({"to": ["张三@Example.com"]});
        let source = "!has(args.cc) && args.to.all(t, t.lowerAscii().endsWith('@example.com'))";
        assert_eq!(evaluate(source, args), Ok(true));
    }

    #[test]
    fn what_cannot_be_evaluated_is_an_error_and_not_false() {
        for source in ["args.missing > 1", "args.s > 1", "args.n", "1 / args.n == 0", "nobody"] {
            assert!(evaluate(source, json!({"s": "5000", "n": 0})).is_err(), "{source}");
        }
    }

    #[test]
    fn loops_that_would_not_end_are_an_error_whatever_they_gave_so_far() {
        let args = json!({"n": vec![0; 1000]});
        for each in ["all", "exists"] {
            let go_on = each == "all";
            let source = format!("args.n.{each}(x, ").repeat(4) + &format!("{go_on}))))");
            assert_eq!(evaluate(&source, args.clone()), Err("it took more than 1s".into()));
        }
        let source = "args.n.map(x, x + 1).filter(x, x > 1).exists_one(x, x == 3)";
        assert_eq!(evaluate(source, json!({"n": [0, 1, 2]})), Ok(true));
    }

    #[test]
    fn variables_leave_out_types_and_what_loops_bind() {
        let source = "arg.to.all(t, type(t) == string && t != caller.user)";
        assert_eq!(Condition::compile(source).unwrap().variables(), ["arg", "caller"]);
    }

    #[test]
    fn keys_are_found_however_they_are_looked_up() {
        let source = "has(args.a) && args['b'] == 'text' && 'c' in args && args.d.all(x, x.e)";
        let mut keys = Condition::compile(source).unwrap().keys().to_vec();
        keys.sort();
        keys.dedup();
        assert_eq!(keys, ["a", "b", "c", "d", "e"]);
        let looping = Condition::compile("args.exists(k, k == 'f' || k in ['g', 'h'])").unwrap();
        assert_eq!(looping.keys(), ["f", "g", "h"]);
    }

    #[test]
    fn a_missing_condition_is_named_as_such() {
        assert!(Condition::compile(" ").is_err_and(|problem| problem.contains("is missing")));
    }

    #[test]
    fn bad_syntax_and_deep_nesting_are_refused() {
        let deep = format!("{}true{}", "(".repeat(2000), ")".repeat(2000));
        let chains = ["1+".repeat(2000) + "1", "a.".repeat(2000) + "a"];
        for source in ["", "args.amount >", "'open", "金额 > 1", &deep, &chains[0], &chains[1]] {
            assert!(Condition::compile(source).is_err(), "{source}");
        }
    }
}
