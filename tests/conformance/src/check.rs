//! What a check is, and how its result becomes a verdict.

use std::time::Duration;

use anyhow::Result;
use futures::future::LocalBoxFuture;
use tonic::Code;

use crate::session::{Refusal, Session};

/// Longer than a check waits for any one thing, so that it can say which one never came.
const TIME_LIMIT: Duration = Duration::from_secs(180);

pub(crate) struct Rule {
    pub name: &'static str,
    pub test: fn(Session) -> LocalBoxFuture<'static, Result<()>>,
}

/// Lists `async fn(Session) -> Result<()>`s. The name of each states its rule.
macro_rules! checks {
    ($($name:ident),+ $(,)?) => {{
        use $crate::check::Rule;
        const RULES: &[Rule] =
            &[$(Rule { name: stringify!($name), test: |session| Box::pin($name(session)) }),+];
        RULES
    }};
}
pub(crate) use checks;

/// The checks of one part of a contract.
#[derive(Clone, Copy)]
pub(crate) struct Group {
    name: &'static str,
    is_optional: bool,
    rules: &'static [Rule],
}

impl Group {
    pub const fn required(name: &'static str, rules: &'static [Rule]) -> Self {
        Self { name, is_optional: false, rules }
    }

    /// A part that an implementation may leave out, by answering UNIMPLEMENTED.
    pub const fn optional(name: &'static str, rules: &'static [Rule]) -> Self {
        Self { name, is_optional: true, rules }
    }

    pub fn checks(self) -> impl Iterator<Item = Check> {
        let Self { name: group, is_optional, rules } = self;
        rules.iter().map(move |rule| Check { group, rule, is_optional })
    }
}

/// One rule of a contract.
#[derive(Clone, Copy)]
pub struct Check {
    group: &'static str,
    rule: &'static Rule,
    is_optional: bool,
}

pub enum Verdict {
    Passed,
    /// With what the service did, and what it should have done.
    Failed(String),
    /// The rule is of an optional part, and the service said this when it was asked for that part.
    Skipped(String),
}

impl Check {
    /// Such as `context: a stored turn is part of the next context`.
    pub fn name(&self) -> String {
        format!("{}: {}", self.group, self.rule.name.replace('_', " "))
    }

    pub(crate) async fn judge(&self, session: Session) -> Verdict {
        let error = match tokio::time::timeout(TIME_LIMIT, (self.rule.test)(session)).await {
            Ok(Ok(())) => return Verdict::Passed,
            Ok(Err(error)) => error,
            Err(_) => return Verdict::Failed(format!("it did not end in {TIME_LIMIT:?}")),
        };
        match error.downcast_ref::<Refusal>() {
            Some(refusal) if self.is_optional && refusal.status.code() == Code::Unimplemented => {
                Verdict::Skipped(refusal.to_string())
            }
            _ => Verdict::Failed(format!("{error:#}")),
        }
    }
}
