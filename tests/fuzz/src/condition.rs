//! The `when` of a rule. The first line of an input is the call's arguments, which a model wrote.

use reins_condition::Condition;
use serde_json::Value;

use crate::{Target, words};

pub const TARGET: Target = Target { name: "condition", run, seeds, words: || words(WORDS) };

fn run(input: &[u8]) {
    if let Some((arguments, source)) = String::from_utf8_lossy(input).split_once('\n')
        && let Ok(arguments) = serde_json::from_str(arguments)
    {
        let _ = check(source, &arguments);
    }
}

/// A refusal has a cause, and of a condition and its negation exactly one holds.
pub fn check(source: &str, arguments: &Value) -> Result<bool, String> {
    let evaluate = |condition: Condition| condition.evaluate(&[("args", arguments)]);
    let holds = Condition::compile(source).and_then(evaluate);
    match (&holds, Condition::compile(&format!("!({source}\n)")).and_then(evaluate)) {
        (Ok(holds), Ok(negated)) => assert_ne!(*holds, negated, "{source}"),
        (Err(cause), _) => assert!(!cause.is_empty(), "it is refused without a cause"),
        // The negation may pass a limit on length or depth.
        (Ok(_), Err(_)) => {}
    }
    holds
}

fn seeds() -> Vec<Vec<u8>> {
    let arguments = r#"{"n": 3, "x": 2.5, "s": "张 a", "l": [1, 2.0], "m": {"k": null}}"#;
    let sources = [
        "args.n * args.x - 1 > 50 || !has(args.m.k)",
        "args.l.all(i, i / args.n < 2) && args.l.map(i, i + 1).size() == 2",
        "args.s.matches('^[a-z]+$') ? 'k' in args['m'] : double(args.n) % 2 == 0",
    ];
    sources.iter().map(|source| format!("{arguments}\n{source}").into_bytes()).collect()
}

const WORDS: &str = "
    args.¦ && ¦ || ¦ == ¦ != ¦ <= ¦ in ¦ ? ¦ : ¦has(¦size(¦int(¦uint(¦double(¦string(¦bytes(¦type(¦duration(¦timestamp(
    .all(i, ¦.exists(i, ¦.exists_one(i, ¦.map(i, ¦.filter(i, ¦.matches(¦.startsWith(¦.contains(¦[0]¦{}¦[]¦r'¦b'¦'''¦//
    null¦true¦1u¦0x1f¦1e308¦-0.0¦9223372036854775807¦-9223372036854775808¦18446744073709551615¦\\u0041¦张
";
