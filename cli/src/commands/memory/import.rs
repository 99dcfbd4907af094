//! `reins memory import`: has the whole file checked, and only then stores it.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context as _, Result};
use reins_proto::v1::long_term_memory_service_client::LongTermMemoryServiceClient;
use reins_proto::v1::{ImportMemoriesRequest, ImportMemoriesResponse};
use tonic::Status;
use tonic_types::StatusExt;

use super::jsonl::{self, Line};
use crate::client::{Connection, Context, repeating};
use crate::document::{self, Problem};
use crate::error::BadInput;
use crate::output::{self, Style};
use crate::text_file::read_text;

/// Lines in a request. At 8 KiB each they fit one message.
const BATCH: usize = 256;
const FILE_MIB: u64 = 512;

pub async fn run(
    path: &Path,
    shared: bool,
    client: LongTermMemoryServiceClient<Connection>,
    cx: &Context,
) -> Result<()> {
    let name = path.display().to_string();
    let refuse =
        |problems: Vec<Problem>| document::report_in(&name, "nothing was imported", &problems);
    let file = jsonl::parse(&read_text(path, FILE_MIB)?).map_err(refuse)?;
    let user = if shared { None } else { cx.user.as_deref() };
    check_owners(&file.owners, user)
        .map_err(|problem| BadInput(format!("nothing was imported: {name} {problem}")))?;
    if !file.unknown_keys.is_empty() {
        let keys = Vec::from_iter(file.unknown_keys).join(", ");
        output::note(Style::Attention, &format!("note: ignoring {}", output::line(&keys, 200)));
    }
    let send = async |lines: &[Line], validate_only| {
        let memories = lines.iter().map(|line| line.memory.clone()).collect();
        let on_behalf_of = cx.on_behalf_of();
        let request = ImportMemoriesRequest { memories, shared, validate_only, on_behalf_of };
        repeating(|| async { client.clone().import_memories(request.clone()).await }).await
    };

    for lines in file.lines.chunks(BATCH) {
        if let Err(status) = send(lines, true).await {
            return Err(blame(&status, lines).map_or_else(
                || {
                    let (first, last) = (lines[0].number, lines[lines.len() - 1].number);
                    let range = format!("nothing was imported: {name}, lines {first} to {last}");
                    anyhow::Error::from(status.clone()).context(range)
                },
                |problem| refuse(vec![problem]).into(),
            ));
        }
    }

    let progress = output::progress_bar(file.lines.len(), "memories")?;
    let mut total = ImportMemoriesResponse::default();
    progress.tick();
    for lines in file.lines.chunks(BATCH) {
        let done = send(lines, false).await.with_context(|| {
            format!("the import stopped at line {}; repeat it to finish", lines[0].number)
        })?;
        total.created += done.created;
        total.corrected += done.corrected;
        total.unchanged += done.unchanged;
        progress.inc(lines.len() as u64);
        if progress.is_hidden() && file.lines.len() > BATCH {
            output::note(Style::Faint, &format!("{}/{}", progress.position(), file.lines.len()));
        }
    }
    drop(progress);
    if cx.json {
        return output::json(&total);
    }
    let ImportMemoriesResponse { created, corrected, unchanged } = total;
    outln!("Imported {name}: {created} new, {corrected} corrected, {unchanged} known already");
    Ok(())
}

/// Keeps the memories in another system's export from reaching anyone but their owner.
fn check_owners(owners: &BTreeSet<String>, user: Option<&str>) -> Result<(), String> {
    let Some(named) = owners.iter().find(|owner| !owner.is_empty()) else { return Ok(()) };
    let shown = output::line(named, 60);
    if owners.len() > 1 {
        Err(format!(
            "has more than one `user_id`; take each user's lines with \
             `jq -c 'select(.user_id == {shown:?})'`, and import them with --user"
        ))
    } else if user != Some(named) {
        Err(format!(
            "has the `user_id` {shown:?}; import it with that --user, or remove the key with \
             `jq -c 'del(.user_id)'` to give these memories to someone else"
        ))
    } else {
        Ok(())
    }
}

/// The line that the server refused, which it names as `memories[INDEX].FIELD`.
fn blame(status: &Status, lines: &[Line]) -> Option<Problem> {
    let violation = status.get_details_bad_request()?.field_violations.into_iter().next()?;
    let (index, field) = violation.field.strip_prefix("memories[")?.split_once("].")?;
    let key = field.trim_start_matches("event_");
    let line = lines.get(index.parse::<usize>().ok()?)?;
    Some(Problem::new(line.number, format!("`{key}` {}", violation.description)))
}

#[test]
fn an_export_goes_only_to_the_user_that_it_names() {
    let is_taken = |owners: &[&str], user| {
        check_owners(&owners.iter().map(|&it| it.into()).collect(), user).is_ok()
    };
    assert!(is_taken(&[""], None) && is_taken(&[""], Some("li")) && is_taken(&["li"], Some("li")));
    assert!(!is_taken(&["li"], None) && !is_taken(&["li"], Some("wu")));
    assert!(!is_taken(&["li", "wu"], Some("li")) && !is_taken(&["", "li"], Some("li")));
}
