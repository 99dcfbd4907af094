//! The loops of an expression, which macros such as `all` and `map` stand for. The interpreter has
//! no limit of its own on them, and loops within loops can run for years.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use cel::IdedExpr;
use cel::common::ast::{CallExpr, Expr, operators};
use cel::common::types::CelBool;
use cel::common::value::CowVal;
use cel::context::VariableResolver;

use crate::syntax::children;

/// No source text can spell this name.
const IN_TIME: &str = "@in_time";

/// Ends the loops that [`bound`] prepared, once it has passed.
pub struct Deadline {
    at: Instant,
    ended_a_loop: AtomicBool,
}

impl Deadline {
    pub fn after(time: Duration) -> Self {
        Self { at: Instant::now() + time, ended_a_loop: AtomicBool::new(false) }
    }

    /// Whether a loop was cut short, in which case the result must not be used.
    pub fn ended_a_loop(&self) -> bool {
        self.ended_a_loop.load(Ordering::Relaxed)
    }
}

impl VariableResolver for Deadline {
    fn resolve<'b>(&'b self, variable: &str) -> Option<CowVal<'b, 'b>> {
        (variable == IN_TIME).then(|| {
            let late = Instant::now() >= self.at;
            self.ended_a_loop.store(late, Ordering::Relaxed);
            CowVal::owned(CelBool::from(!late))
        })
    }
}

/// Has each loop consult the [`Deadline`] at every turn, and collects the names that loops bind.
pub fn bound(expression: &mut IdedExpr, names: &mut Vec<String>) {
    if let Expr::Comprehension(it) = &mut expression.expr {
        names.push(it.iter_var.clone());
        names.extend(it.iter_var2.clone());
        let node = |expr| IdedExpr { id: 0, expr };
        let args = vec![node(Expr::Ident(IN_TIME.into())), std::mem::take(&mut it.loop_cond)];
        let func_name = operators::LOGICAL_AND.into();
        it.loop_cond = node(Expr::Call(CallExpr { func_name, target: None, args }));
    }
    for child in children(expression) {
        bound(child, names);
    }
}
