//! Command tools. The checks need `sh` and `cat` where the executor runs.

use super::*;

pub const CHECKS: Group = Group::optional(
    "command",
    checks![
        the_arguments_are_the_input_and_the_output_is_the_answer,
        a_program_that_fails_is_an_error_with_what_it_said,
        a_program_gets_its_own_environment_and_not_that_of_the_executor,
        a_program_is_stopped_at_its_deadline,
        nothing_that_a_program_writes_reaches_the_next,
    ],
);

fn shell(script: &str) -> Value {
    json!({"command": {"command": ["sh", "-c", script], "env": {"REGION": "east"}}})
}

async fn the_arguments_are_the_input_and_the_output_is_the_answer(cx: Session) -> Result<()> {
    execute(&cx, shell("cat")).await?.has(json!({"output": ORDER})).map(drop)
}

async fn a_program_that_fails_is_an_error_with_what_it_said(cx: Session) -> Result<()> {
    let outcome = execute(&cx, shell("echo no such order >&2; exit 3")).await?;
    outcome.text("error")?;
    outcome.mentions("no such order")
}

async fn a_program_gets_its_own_environment_and_not_that_of_the_executor(
    cx: Session,
) -> Result<()> {
    let script =
        r#"printf %s "$REGION $REINS_USER $REINS_IDEMPOTENCY_KEY ${REINS_TLS_DIR:+leaked}""#;
    execute(&cx, shell(script)).await?.has(json!({"output": "east li key-1 "})).map(drop)
}

async fn a_program_is_stopped_at_its_deadline(cx: Session) -> Result<()> {
    let call = with(shell("sleep 100"), json!({"deadline": in_seconds(10)}));
    execute(&cx, call).await?.text("unknown").map(drop)
}

async fn nothing_that_a_program_writes_reaches_the_next(cx: Session) -> Result<()> {
    let write = execute(&cx, shell("printf left >trace && cat trace")).await?;
    write.has(json!({"output": "left"}))?;
    let read = execute(&cx, shell("cat trace 2>/dev/null || printf nothing")).await?;
    read.has(json!({"output": "nothing"})).map(drop)
}
