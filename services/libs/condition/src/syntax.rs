//! Walks the syntax tree of an expression.

use cel::IdedExpr;
use cel::common::ast::{EntryExpr, Expr, LiteralValue, operators};

/// The parts of an expression that its author wrote.
pub fn children(expression: &mut IdedExpr) -> Vec<&mut IdedExpr> {
    match &mut expression.expr {
        Expr::Comprehension(it) => vec![&mut it.iter_range, &mut it.loop_step],
        Expr::Call(call) => call.target.as_deref_mut().into_iter().chain(&mut call.args).collect(),
        Expr::List(list) => list.elements.iter_mut().collect(),
        Expr::Map(map) => map.entries.iter_mut().flat_map(|it| parts(&mut it.expr)).collect(),
        Expr::Struct(all) => all.entries.iter_mut().flat_map(|it| parts(&mut it.expr)).collect(),
        Expr::Select(select) => vec![&mut *select.operand],
        Expr::Ident(_) | Expr::Literal(_) | Expr::Unspecified => Vec::new(),
    }
}

fn parts(entry: &mut EntryExpr) -> Vec<&mut IdedExpr> {
    match entry {
        EntryExpr::StructField(field) => vec![&mut field.value],
        EntryExpr::MapEntry(entry) => vec![&mut entry.key, &mut entry.value],
    }
}

/// Collects the keys that an expression looks up in anything but the variable `caller`.
pub fn collect_keys(expression: &mut IdedExpr, keys: &mut Vec<String>) {
    let lookup = match &expression.expr {
        Expr::Select(select) => Some((&*select.operand, select.field.as_str())),
        Expr::Call(call) => match (call.func_name.as_str(), call.args.as_slice()) {
            (operators::INDEX, [object, key]) | (operators::IN, [key, object]) => match &key.expr {
                Expr::Literal(LiteralValue::String(key)) => Some((object, key.inner())),
                _ => None,
            },
            _ => None,
        },
        _ => None,
    };
    keys.extend(lookup.filter(|(object, _)| !is_caller(object)).map(|(_, key)| key.to_owned()));
    keys.extend(compared_with_a_variable(expression));
    for child in children(expression) {
        collect_keys(child, keys);
    }
}

pub fn collect_selections(expression: &mut IdedExpr, selections: &mut Vec<(String, String)>) {
    if let Expr::Select(select) = &expression.expr
        && let Expr::Ident(variable) = &select.operand.expr
    {
        selections.push((variable.clone(), select.field.clone()));
    }
    children(expression).into_iter().for_each(|child| collect_selections(child, selections));
}

/// The texts that a variable is compared with. In `args.exists(k, k == 'force')`, that is a key.
fn compared_with_a_variable(expression: &IdedExpr) -> Vec<String> {
    let Expr::Call(call) = &expression.expr else { return Vec::new() };
    let compares =
        [operators::EQUALS, operators::NOT_EQUALS, operators::IN].contains(&&*call.func_name);
    if !compares || !call.args.iter().any(|operand| matches!(operand.expr, Expr::Ident(_))) {
        return Vec::new();
    }
    let operands = call.args.iter().flat_map(|operand| match &operand.expr {
        Expr::List(list) => list.elements.as_slice(),
        _ => std::slice::from_ref(operand),
    });
    let texts = operands.filter_map(|operand| match &operand.expr {
        Expr::Literal(LiteralValue::String(text)) => Some(text.inner().to_owned()),
        _ => None,
    });
    texts.collect()
}

fn is_caller(expression: &IdedExpr) -> bool {
    match &expression.expr {
        Expr::Ident(name) => name == "caller",
        Expr::Select(select) => is_caller(&select.operand),
        _ => false,
    }
}
