//! Command tools: arguments on standard input, the answer on standard output.

use std::collections::HashMap;

use reins_proto::v1::execute_tool_response::Outcome;
use reins_proto::v1::{self, CommandTarget, ExecuteToolRequest};
use reins_sandbox::{Error, Exit, Limits, Pipes, Program, Sandbox};
use reins_telemetry::trace;
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::process::ChildStdout;

use crate::output::{self, Answer, Output, Verdict};

/// Output past the limit is discarded, so that the program can finish its work and say how it went.
/// A program that prints this much more is killed.
const MAX_DISCARDED_BYTES: u64 = 64 << 20;

pub async fn perform(sandbox: &Sandbox, tool: &CommandTarget, call: &ExecuteToolRequest) -> Answer {
    let grants = tool.sandbox.as_ref();
    let mut program = program(&tool.command, &tool.env, grants, call.applied_by_operator());
    let context = [
        ("REINS_TENANT", call.tenant.clone()),
        ("REINS_USER", call.user.clone()),
        ("REINS_ROLES", call.roles.join(",")),
        ("REINS_RUN_ID", call.run_id.clone()),
        ("REINS_IDEMPOTENCY_KEY", call.idempotency_key.clone()),
        ("TRACEPARENT", trace::current().to_string()),
    ];
    program.tenant.clone_from(&call.tenant);
    program.user.clone_from(&call.user);
    program.env.extend(context.map(|(name, value)| (name.to_owned(), value)));
    let (mut process, Pipes { mut stdin, stdout, stderr }) =
        sandbox.spawn(&program).map_err(refusal)?;

    let feed = async move {
        // A program that needs no arguments may close its input unread.
        let _ = stdin.write_all(call.arguments.as_bytes()).await;
        Ok(())
    };
    let diagnostics = async { Ok(output::diagnostics(stderr).await) };
    let (exit, (printed, truncated), diagnostics, ()) =
        tokio::try_join!(process.wait(), read(stdout, call), diagnostics, feed)
            .map_err(|error| Outcome::Unknown(format!("the program was killed: {error}")))?;

    if exit == Exit::Code(0) && output::is_attachable(call, &printed) {
        return Ok(Output::attached(printed));
    }
    let text = String::from_utf8_lossy(&printed[..printed.len().min(output::limit(call))]);
    let text = text.trim_end_matches(['\r', '\n']);
    if exit == Exit::Code(0) {
        return Ok(Output { truncated, ..Output::whole(Verdict::Done, text) });
    }
    let ending = format!("the program {exit}");
    let parts = [ending.as_str(), &diagnostics, text];
    let text = parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n");
    let proves_no_effect = match exit {
        Exit::Code(code) => {
            // Its working folder, which is all that it could change, is thrown away.
            let is_sealed =
                sandbox.unavailable().is_none() && program.write.is_empty() && !program.network;
            is_sealed || call.no_effect_statuses.contains(&code)
        }
        _ => false,
    };
    Ok(Output { truncated, ..Output::whole(Verdict::of_failure(call, proves_no_effect), text) })
}

/// As much of the output as is of use, and whether there was more.
async fn read(mut stdout: ChildStdout, call: &ExecuteToolRequest) -> io::Result<(Vec<u8>, bool)> {
    let mut kept = Vec::new();
    (&mut stdout).take(output::limit(call) as u64).read_to_end(&mut kept).await?;
    if output::is_attachable(call, &kept) {
        (&mut stdout).take(output::MAX_ATTACHED_BYTES as u64).read_to_end(&mut kept).await?;
    }
    match io::copy(&mut stdout.take(MAX_DISCARDED_BYTES), &mut io::sink()).await? {
        MAX_DISCARDED_BYTES => Err(io::Error::other("its output went far past the limit")),
        discarded => Ok((kept, discarded > 0)),
    }
}

/// A resource's program in the sandbox's terms.
pub fn program(
    command: &[String],
    env: &HashMap<String, String>,
    grants: Option<&v1::Sandbox>,
    applied_by_operator: bool,
) -> Program {
    let (grants, defaults) = (grants.cloned().unwrap_or_default(), Limits::default());
    let bytes = |mib: Option<i32>| Some(u64::try_from(mib?).ok()? << 20);
    let processes = grants.max_processes.and_then(|count| count.try_into().ok());
    Program {
        command: command.to_vec(),
        env: env.clone(),
        read: grants.read.into_iter().map(Into::into).collect(),
        write: grants.write.into_iter().map(Into::into).collect(),
        network: grants.network,
        applied_by_operator,
        tenant: String::new(),
        user: String::new(),
        limits: Limits {
            memory_bytes: bytes(grants.max_memory_mib).unwrap_or(defaults.memory_bytes),
            file_bytes: bytes(grants.max_file_mib).unwrap_or(defaults.file_bytes),
            processes: processes.unwrap_or(defaults.processes),
        },
    }
}

/// Nothing ran. Only a shortage is worth another attempt.
pub fn refusal(error: Error) -> Outcome {
    match error {
        Error::Setup(_) => Outcome::NotStarted(error.to_string()),
        Error::Unavailable(_) => Outcome::Error(format!(
            "{error}. An operator who accepts the risk can set REINS_ALLOW_UNSANDBOXED=true on \
             the executor"
        )),
        _ => Outcome::Error(error.to_string()),
    }
}
