//! Arithmetic that mixes whole and fractional numbers. CEL has none, but JSON does not tell the two
//! apart: an API says that 0 has been refunded, and a model asks for 12.5 more.

use cel::common::ast::{Expr, operators};
use cel::{Context, ExecutionError, IdedExpr, Value};

use crate::syntax::children;

type Operation = fn(Value, Value) -> Result<Value, ExecutionError>;

/// Each operator, and the function that takes its place, which no source text can spell.
const OPERATIONS: [(&str, &str, Operation); 4] = [
    (operators::ADD, "@add", |a, b| a + b),
    (operators::SUBSTRACT, "@subtract", |a, b| a - b),
    (operators::MULTIPLY, "@multiply", |a, b| a * b),
    (operators::DIVIDE, "@divide", |a, b| a / b),
];

/// Replaces the arithmetic operators with calls of the functions that [`provide`] registers.
pub fn widen(expression: &mut IdedExpr) {
    // `map` and `filter` add to a list, which the interpreter does without copying it.
    if let Expr::Call(call) = &mut expression.expr
        && !call.args.iter().any(|operand| matches!(operand.expr, Expr::List(_)))
        && let Some((_, function, _)) =
            OPERATIONS.iter().find(|(operator, ..)| *operator == call.func_name)
    {
        call.func_name = (*function).into();
    }
    children(expression).into_iter().for_each(widen);
}

pub fn provide(context: &mut Context) {
    for (_, function, operation) in OPERATIONS {
        let widened = move |a: Value, b: Value| match (a, b) {
            (Value::Int(a), b @ Value::Float(_)) => operation(Value::Float(a as f64), b),
            (a @ Value::Float(_), Value::Int(b)) => operation(a, Value::Float(b as f64)),
            (a, b) => operation(a, b),
        };
        context.add_function(function, widened).expect("no other function has the name");
    }
}
