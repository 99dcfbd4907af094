//! Calls that wait for a person: showing them, asking about them, and sending the decision.

use anyhow::Result;
use reins_proto::v1::{
    CompleteCallRequest, DecideCallRequest, DecideCallResponse, Decision, PendingCall, PendingKind,
};
use serde_json::Value;

use super::consent;
use crate::client::Context;
use crate::output::{self, Style};
use crate::{error, keyboard};

/// Says what waits, and which commands settle it.
pub fn explain(cx: &Context, call: &PendingCall) {
    describe(call);
    // A model chose the call's id, and a person will paste it into a shell.
    let mut target = format!("{} {}", shell_word(&call.run_id), shell_word(&call.call_id));
    let mut own = target.replacen(' ', " --call ", 1);
    let mut resource = shell_word(call.consent.as_ref().map_or("", |consent| &consent.resource));
    for target in [&mut target, &mut own, &mut resource] {
        target.extend(cx.user.iter().map(|user| format!(" --user {}", shell_word(user))));
    }
    let commands = match call.kind() {
        PendingKind::UnknownOutcome => format!(
            "Find out what happened (its idempotency key is {}), then after {}:\n  \
             reins runs resolve {target} --succeeded\n  reins runs resolve {target} --failed",
            call.idempotency_key,
            output::time(call.resolve_after_time),
        ),
        PendingKind::Consent => format!("Give it with:\n  reins grants add {resource}"),
        PendingKind::Answer => format!("Answer with:\n  reins runs answer {own} ANSWER"),
        PendingKind::Result if call.needs_claim || !call.claim_id.is_empty() => format!(
            "Claim it, run it, and give its result:\n  reins runs claim {own}\n  \
             reins runs complete {own} --claim ID RESULT"
        ),
        PendingKind::Result => format!("Give its result with:\n  reins runs complete {own} RESULT"),
        _ => format!("Decide with:\n  reins approve {target}\n  reins deny {target}"),
    };
    output::note(Style::Plain, &commands);
}

/// The arguments are never cut: an approval covers exactly what is shown.
pub fn describe(call: &PendingCall) {
    let need = match (call.kind(), call.approver_role.as_str()) {
        (PendingKind::UnknownOutcome, _) => "may or may not have happened".into(),
        (PendingKind::Answer, _) => return describe_question(call),
        (PendingKind::Result, _) => "needs a result".into(),
        (PendingKind::Consent, _) => "needs consent".into(),
        (_, "") if call.other_approver => "needs approval from someone else".into(),
        (_, "") => "needs approval".into(),
        (_, role) => format!("needs approval from the role {role}"),
    };
    output::note(Style::Attention, &format!("{} {need}: {}", call.tool, call.reason));
    let arguments = output::unescape(&call.arguments).replace('\n', "\n  ");
    output::note(Style::Plain, &format!("  {arguments}"));
}

fn describe_question(call: &PendingCall) {
    let asked: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
    output::note(Style::Attention, asked["question"].as_str().unwrap_or(&call.arguments));
    for choice in asked["choices"].as_array().into_iter().flatten().filter_map(Value::as_str) {
        output::note(Style::Plain, &format!("  - {choice}"));
    }
    if asked["schema"].is_object() {
        output::note(Style::Plain, &format!("  as JSON that fits {}", asked["schema"]));
    }
}

/// Asks until the answer is taken, or is left empty. Returns whether the run goes on.
async fn answer(cx: &Context, call: &PendingCall) -> Result<bool> {
    describe(call);
    while let Some(line) = keyboard::ask("Answer, or nothing for later: ").await? {
        if line.trim().is_empty() {
            break;
        }
        let request = CompleteCallRequest {
            run_id: call.run_id.clone(),
            call_id: call.call_id.clone(),
            answer: line.trim().into(),
            on_behalf_of: cx.on_behalf_of(),
            ..Default::default()
        };
        let Err(refusal) = super::client(cx.connect().await?).complete_call(request).await else {
            return Ok(true);
        };
        output::note(Style::Bad, refusal.message());
        if refusal.code() != tonic::Code::InvalidArgument {
            return Ok(refusal.code() == tonic::Code::FailedPrecondition);
        }
    }
    Ok(false)
}

pub fn shell_word(text: &str) -> String {
    if text.chars().all(|c| c.is_alphanumeric() || "-_.:@/".contains(c)) {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

/// Asks at the terminal about each consent, question and approval. Returns whether any was completed.
pub async fn ask(cx: &Context, calls: &[PendingCall]) -> Result<bool> {
    // One consent lets every call go on that waits for it.
    if let Some(needed) = calls.iter().find_map(|call| call.consent.as_ref()) {
        output::note(
            Style::Attention,
            &format!("{} needs your consent to act for you at {}.", needed.resource, needed.server),
        );
        let asked = consent::ask(cx, &needed.resource, consent::DEFAULT_PORT).await;
        return Ok(asked
            .inspect_err(|refusal| output::note(Style::Bad, &error::describe(refusal)))
            .is_ok());
    }
    let mut decided = false;
    for call in calls.iter().filter(|call| call.kind() == PendingKind::Answer) {
        keyboard::discard_typed_ahead();
        decided |= answer(cx, call).await?;
    }
    for call in calls.iter().filter(|call| call.kind() == PendingKind::Approval) {
        keyboard::discard_typed_ahead();
        describe(call);
        let Some((decision, comment)) = read_decision().await? else { continue };
        match decide(cx, &call.run_id, &call.call_id, decision, comment).await {
            Ok(_) => decided = true,
            Err(refusal) => {
                output::note(Style::Bad, &error::describe(&refusal));
                // Someone else was quicker, or the request expired. Either way the run goes on.
                let code = refusal.downcast_ref().map(tonic::Status::code);
                decided |= code == Some(tonic::Code::FailedPrecondition);
            }
        }
    }
    Ok(decided)
}

async fn read_decision() -> Result<Option<(Decision, String)>> {
    while let Some(line) = keyboard::ask("Approve? [y]es, [n]o and why, or [l]ater: ").await? {
        let (word, comment) = line.trim().split_once([' ', ',']).unwrap_or((line.trim(), ""));
        let decision = match word.to_lowercase().as_str() {
            "y" | "yes" | "是" => Decision::Approve,
            "n" | "no" | "否" => Decision::Deny,
            "l" | "later" => break,
            _ => continue,
        };
        return Ok(Some((decision, comment.trim().to_owned())));
    }
    Ok(None)
}

pub async fn decide(
    cx: &Context,
    run_id: &str,
    call_id: &str,
    decision: Decision,
    comment: String,
) -> Result<DecideCallResponse> {
    let request = DecideCallRequest {
        run_id: run_id.into(),
        call_id: call_id.into(),
        decision: decision.into(),
        comment,
        on_behalf_of: cx.on_behalf_of(),
    };
    Ok(super::client(cx.connect().await?).decide_call(request).await?.into_inner())
}

#[test]
fn an_id_cannot_add_a_command_to_the_line_that_is_suggested() {
    assert_eq!(shell_word("call_1"), "call_1");
    assert_eq!(shell_word("a'; echo $x"), r"'a'\''; echo $x'");
}
