//! The tools that the runtime performs itself, once the registry has authorised the call.

use reins_proto::v1::{
    Builtin, CallFinished, CallStatus, Invocation, RecallRequest, RecallResponse,
};
use reins_schema::Schema;
use serde::Deserialize;
use serde_json::Value;
use tonic::Status;

use super::memory::Memory;
use crate::machine::Outcome;
use crate::machine::effect::BuiltinInputs;

/// The arguments of all of them. The registry has checked each against its own schema.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments {
    text: String,
    replaces: String,
    id: String,
    query: String,
    /// JSON Schema takes 5.0 for an integer.
    limit: f64,
    schema: Option<Value>,
}

pub(super) async fn perform(
    which: Builtin,
    call: &Invocation,
    memory: &Memory,
    BuiltinInputs { next_piece, result_bytes, shown_passages }: BuiltinInputs,
) -> Result<Outcome, Status> {
    let Arguments { text, replaces, id, query, limit, schema } =
        serde_json::from_str(&call.arguments)
            .map_err(|error| Status::invalid_argument(format!("invalid arguments: {error}")))?;
    let output = match which {
        Builtin::Remember => {
            let ids = memory.remember(call, vec![text], replaces, call.untrusted).await?;
            format!("Remembered, with the id {}.", ids.join(", "))
        }
        Builtin::Forget => {
            memory.forget(&id).await?;
            "Forgotten.".to_owned()
        }
        Builtin::SearchMemory | Builtin::SearchKnowledge => {
            let knowledge = which == Builtin::SearchKnowledge;
            let (limit, max_bytes) = (limit as i32, result_bytes as i32);
            let found = memory.recall(RecallRequest {
                turn: None,
                query,
                knowledge,
                limit,
                max_bytes,
                shown_passages,
            });
            let RecallResponse { output, untrusted, sources, warnings } = found.await?;
            let status = CallStatus::Succeeded.into();
            let result =
                CallFinished { status, output, untrusted, sources, warnings, ..Default::default() };
            return Ok(Outcome::Finished(result));
        }
        Builtin::AskUser => {
            return Ok(match schema.map(|schema| Schema::compile(&schema.to_string())) {
                Some(Err(problem)) => {
                    Outcome::finished(CallStatus::Invalid, format!("`schema`: {problem}"))
                }
                _ => Outcome::NeedsAnswer,
            });
        }
        Builtin::ReadResult => {
            let missing = "no result that was cut in this turn has that `call_id` and `offset`";
            return next_piece.map(Outcome::Finished).ok_or_else(|| Status::not_found(missing));
        }
        _ => return Err(Status::invalid_argument("name the tool to call, and give its arguments")),
    };
    Ok(Outcome::finished(CallStatus::Succeeded, output))
}
