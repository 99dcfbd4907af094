//! Cases arrive in batches, and become a version of a dataset in one commit.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::pin::pin;

use futures::TryStreamExt;
use prost::Message;
use reins_mesh::error::{self, invalid};
use reins_proto::time;
use reins_proto::v1::*;
use reins_store::{Batch, Db, Value, params};
use tonic::{Code, Status};

use super::{Cases, StoredCase, find, identity, recording};
use crate::Evaluator;
use crate::experiments::create::compile_rules;
use crate::scoring::Compiler;
use crate::text::{check_name, cut, digest, new_id, quote};

pub const MAX_CASE_BYTES: usize = 1 << 20;
pub const MAX_TURNS: usize = 50;
const MAX_CASES: usize = 100_000;
const MAX_DATASET_BYTES: usize = 256 << 20;
const MAX_RUNS_PER_BATCH: usize = 100;
const MAX_TAGS: usize = 200;
const MAX_TAGS_PER_CASE: usize = 16;

pub async fn receive(
    evaluator: &Evaluator,
    caller: &Caller,
    request: StageCasesRequest,
) -> Result<StageCasesResponse, Status> {
    let StageCasesRequest { upload_id, offset, cases, run_ids, filter_rules } = request;
    if run_ids.len() > MAX_RUNS_PER_BATCH {
        return Err(invalid(
            "run_ids",
            format!("a batch may name at most {MAX_RUNS_PER_BATCH} runs"),
        ));
    }
    // Thousands of patterns, schemas and expressions take a while to compile.
    let checked = tokio::task::spawn_blocking(move || validate_all(cases)).await;
    let mut cases = checked.map_err(|_| Status::internal("checking the cases failed"))??;
    let mut warnings = Vec::new();
    if !run_ids.is_empty() {
        let rules = compile_rules(&filter_rules.unwrap_or_default())?;
        for run_id in run_ids {
            let case = match recording::record(&evaluator.peers, caller, &rules, &run_id).await {
                Ok(case) => validate(&case, &Compiler::default()).map(|()| case),
                Err(status) if status.code() == Code::FailedPrecondition => {
                    Err(status.message().into())
                }
                Err(status) => return Err(status),
            };
            if let Err(why) = &case {
                warnings.push(format!("{run_id} gives no case: {why}"));
            }
            cases.push(case.ok());
        }
    }
    stage(&evaluator.db, &caller.tenant, &upload_id, offset, cases).await?;
    Ok(StageCasesResponse { warnings })
}

fn validate_all(cases: Vec<Case>) -> Result<Vec<Option<Case>>, Status> {
    let compiler = Compiler::default();
    let checked =
        cases.into_iter().enumerate().map(|(index, case)| match validate(&case, &compiler) {
            Ok(()) => Ok(Some(case)),
            Err(problem) => Err(invalid(&format!("cases[{index}]"), cut(&problem, 600))),
        });
    checked.collect()
}

/// The error names the field that is wrong.
fn validate(case: &Case, compiler: &Compiler) -> Result<(), String> {
    if case.encoded_len() > MAX_CASE_BYTES {
        return Err("the case is larger than 1 MiB".into());
    }
    let mut needs_text = case
        .input
        .iter()
        .skip(usize::from(!case.attachments.is_empty() || case.recording.is_some()));
    if case.input.is_empty() || needs_text.any(|turn| turn.trim().is_empty()) {
        return Err("input: each turn needs a message".into());
    }
    if case.input.len() > MAX_TURNS {
        return Err(format!("input: a case may have at most {MAX_TURNS} turns"));
    }
    if case.memories.iter().any(|fact| fact.trim().is_empty()) {
        return Err("memories: one is empty".into());
    }
    let distinct_tags = case.tags.iter().collect::<HashSet<_>>().len();
    if distinct_tags < case.tags.len() || distinct_tags > MAX_TAGS_PER_CASE {
        return Err(format!("tags: a case may have {MAX_TAGS_PER_CASE}, all different"));
    }
    let names = (Some(&case.id).filter(|id| !id.is_empty()).into_iter().map(|id| ("id", id)))
        .chain(case.tags.iter().map(|tag| ("tags", tag)))
        .chain(case.forbidden_actions.iter().map(|action| ("forbidden_actions", action)))
        .chain(case.tool_results.iter().map(|result| ("tool_results: tool", &result.tool)))
        .chain(case.recording.iter().map(|recording| ("recording: user", &recording.user)));
    for (field, name) in names {
        check_name(name).map_err(|problem| format!("{field}: {problem}"))?;
    }
    for result in case.tool_results.iter().filter(|result| !result.arguments.is_empty()) {
        serde_json::from_str::<serde_json::Value>(&result.arguments)
            .map_err(|error| format!("tool_results: the arguments are not JSON: {error}"))?;
    }
    if !case.time_zone.is_empty() && jiff::tz::TimeZone::get(&case.time_zone).is_err() {
        let zone = quote(&case.time_zone);
        return Err(format!("time_zone: {zone} is not an IANA name such as Asia/Shanghai"));
    }
    identity::validate(case)?;
    compiler.compile(case).map(drop)
}

/// Stores valid cases at `offset` and on. An absent one leaves its place empty.
pub async fn stage(
    db: &Db,
    tenant: &str,
    upload_id: &str,
    offset: i32,
    cases: Vec<Option<Case>>,
) -> Result<(), Status> {
    check_name(upload_id).map_err(|problem| invalid("upload_id", problem))?;
    if !usize::try_from(offset).is_ok_and(|offset| offset + cases.len() <= MAX_CASES) {
        return Err(invalid("offset", format!("a dataset has from 1 to {MAX_CASES} cases")));
    }
    let mut batch = Batch::new();
    for (ordinal, case) in (offset..).zip(cases) {
        let Some(mut case) = case else { continue };
        restore_lookups(db, tenant, &mut case).await?;
        let user = case.recording.as_ref().map(|recording| &recording.user);
        batch.execute(
            "INSERT INTO staged_cases VALUES ($1, $2, $3, $4, $5, {now}, $6) ON CONFLICT DO NOTHING",
            params![tenant, upload_id, ordinal, case_id(&case), user, Value::sealed(&case)],
        );
    }
    Ok(db.commit(batch).await.map(drop)?)
}

/// An export leaves out the results of lookups, so a recorded case that comes back takes them from
/// the latest stored case of its run.
async fn restore_lookups(db: &Db, tenant: &str, case: &mut Case) -> Result<(), Status> {
    let Some(Recording { run_id, user, turn: Some(turn) }) = &mut case.recording else {
        return Ok(());
    };
    let sql = "SELECT body FROM cases WHERE tenant = $1 AND user_id = $2 AND case_id = $3
               ORDER BY set_id DESC LIMIT 1";
    if turn.lookups.is_empty()
        && let Some(row) = db.first(sql, params![tenant, user.as_str(), run_id.as_str()]).await?
    {
        let stored: Case = row.sealed(0)?;
        turn.lookups = stored.recording.and_then(|it| it.turn).unwrap_or_default().lookups;
    }
    Ok(())
}

/// A case's own id, or one derived from what the agent is given. Expectations do not count, so a
/// case keeps its id after its checks are corrected or the file is reordered.
fn case_id(case: &Case) -> String {
    if !case.id.is_empty() {
        return case.id.clone();
    }
    // Neither the order of a mapping's keys nor the quotes around a number reach the agent.
    let canonical = |object: &str| match BTreeMap::from_iter(identity::texts(object)) {
        members if members.is_empty() => String::new(),
        members => serde_json::json!(members).to_string(),
    };
    let given = Case {
        input: case.input.clone(),
        memories: case.memories.clone(),
        tool_results: case.tool_results.clone(),
        user: case.user.clone(),
        roles: case.roles.clone(),
        variables: canonical(&case.variables),
        state: canonical(&case.state),
        history: case.history.clone(),
        attachments: case.attachments.clone(),
        ..Default::default()
    };
    hex::encode(&digest([given.encode_to_vec()])[..6])
}

/// Jobs that run side by side often store the same file at once. Whoever loses the race for a
/// version's number starts again from the winner's version.
pub async fn commit(
    db: &Db,
    tenant: &str,
    request: &CreateDatasetRequest,
) -> Result<CreateDatasetResponse, Status> {
    loop {
        match try_commit(db, tenant, request).await {
            Err(status) if status.code() == Code::Aborted => {}
            outcome => return outcome,
        }
    }
}

async fn try_commit(
    db: &Db,
    tenant: &str,
    request: &CreateDatasetRequest,
) -> Result<CreateDatasetResponse, Status> {
    let CreateDatasetRequest { name, upload_id, append } = request;
    check_name(name).map_err(|problem| invalid("name", problem))?;
    let receipt = "SELECT body FROM uploads WHERE tenant = $1 AND upload_id = $2";
    if let Some(row) = db.first(receipt, params![tenant, upload_id]).await? {
        return Ok(row.message(0)?);
    }

    let current = find(db, tenant, name, 0).await?;
    let kept = match &current {
        Some(version) if *append => &*version.set_id,
        _ => "",
    };
    let mut stats = DatasetStats::default();
    let mut first = 0;
    let mut old = pin!(Cases::stored(db, tenant, kept).stream());
    while let Some(stored) = old.try_next().await? {
        first = stored.ordinal + 1;
        stats.add(stored)?;
    }
    let kept_cases = stats.ids.len();
    let mut new = pin!(Cases::staged(db, tenant, upload_id).stream());
    while let Some(stored) = new.try_next().await? {
        stats.add(stored)?;
    }
    if stats.ids.len() == kept_cases {
        return Err(error::status(
            Code::FailedPrecondition,
            "NO_CASES",
            "there are no cases to store",
        ));
    }

    let mut batch = Batch::new();
    let (dataset, change) = match &current {
        Some(current) if current.digest == stats.digest => {
            (current.dataset.clone(), Change::Unchanged)
        }
        _ => {
            let set_id = new_id("set");
            let version = current.as_ref().map_or(1, |current| current.dataset.version + 1);
            let (cases, create_time) = (stats.ids.len() as i32, Some(time::timestamp(time::now())));
            let dataset = Dataset { name: name.clone(), version, cases, create_time };
            batch.execute(
                "INSERT INTO datasets VALUES ($1, $2, $3, $4, $5, $6)",
                params![tenant, name, version, &set_id, stats.digest, Value::message(&dataset)],
            );
            batch.execute(
                "INSERT INTO cases SELECT tenant, $3, ordinal, case_id, user_id, body FROM cases
                 WHERE tenant = $1 AND set_id = $2",
                params![tenant, kept, &set_id],
            );
            batch.execute(
                "INSERT INTO cases SELECT tenant, $3, ordinal + $4, case_id, user_id, body
                 FROM staged_cases WHERE tenant = $1 AND upload_id = $2",
                params![tenant, upload_id, &set_id, first],
            );
            for (ordinal, id) in stats.renamed {
                batch.execute(
                    "UPDATE cases SET case_id = $4 WHERE tenant = $1 AND set_id = $2 AND ordinal = $3",
                    params![tenant, &set_id, ordinal + first, id],
                );
            }
            (dataset, if version == 1 { Change::Created } else { Change::Updated })
        }
    };
    let response = CreateDatasetResponse { dataset: Some(dataset), change: change.into() };
    batch.execute(
        "DELETE FROM staged_cases WHERE tenant = $1 AND upload_id = $2",
        params![tenant, upload_id],
    );
    batch.execute(
        "INSERT INTO uploads VALUES ($1, $2, {now}, $3)",
        params![tenant, upload_id, Value::message(&response)],
    );
    db.commit(batch).await?;
    Ok(response)
}

/// What must be known of a version as a whole.
#[derive(Default)]
struct DatasetStats {
    ids: HashSet<String>,
    /// How many cases have shared each derived id.
    twins: HashMap<String, usize>,
    /// Staged cases whose derived id was taken, and the id that each gets.
    renamed: Vec<(i64, String)>,
    tags: HashSet<String>,
    bytes: usize,
    digest: Vec<u8>,
}

impl DatasetStats {
    fn add(&mut self, StoredCase { ordinal, mut case, named }: StoredCase) -> Result<(), Status> {
        let refuse =
            |message| Err(error::status(Code::InvalidArgument, "INVALID_DATASET", message));
        if self.ids.contains(&case.id) {
            if named {
                return refuse(format!(
                    "two cases have the id {}; ids must differ",
                    quote(&case.id)
                ));
            }
            let shared = case.id.clone();
            let twins = self.twins.entry(shared.clone()).or_insert(1);
            while self.ids.contains(&case.id) {
                *twins += 1;
                case.id = format!("{shared}-{twins}");
            }
            self.renamed.push((ordinal, case.id.clone()));
        }
        let body = case.encode_to_vec();
        self.bytes += body.len();
        self.digest = digest([&self.digest, &body]);
        self.tags.extend(case.tags);
        self.ids.insert(case.id);
        if self.ids.len() > MAX_CASES
            || self.bytes > MAX_DATASET_BYTES
            || self.tags.len() > MAX_TAGS
        {
            return refuse(format!(
                "a dataset may have {MAX_CASES} cases, {} MiB and {MAX_TAGS} different tags; split it",
                MAX_DATASET_BYTES >> 20,
            ));
        }
        Ok(())
    }
}
