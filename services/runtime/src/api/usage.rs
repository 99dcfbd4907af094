//! Usage reports. A run counts in the period in which it ended, so a past period never changes.

use std::collections::BTreeMap;

use reins_mesh::error::{self, invalid};
use reins_mesh::page;
use reins_proto::v1::{CallStatus, Origin, ReportUsageRequest, ReportUsageResponse, Run, UsageRow};
use reins_proto::{time, word};
use tonic::{Code, Status};

use super::Api;
use crate::journal::Period;

const MAX_GROUPINGS: usize = 4;
const MAX_ROWS: usize = 5000;
const MAX_RUNS: i64 = 1_000_000;
/// Only a run's journal says which tools it called.
const MAX_RUNS_BY_TOOL: i64 = 100_000;

#[derive(PartialEq)]
enum Grouping {
    Agent,
    Version,
    User,
    Tool,
    Label(String),
}

#[derive(Clone, Copy, Default)]
struct Calls {
    all: i64,
    failed: i64,
}

impl Grouping {
    fn parse(text: &str) -> Result<Self, Status> {
        Ok(match (text, text.strip_prefix("label:")) {
            ("agent", _) => Self::Agent,
            ("version", _) => Self::Version,
            ("user", _) => Self::User,
            ("tool", _) => Self::Tool,
            (_, Some(key)) if !key.is_empty() => Self::Label(key.into()),
            _ => {
                let problem =
                    format!("`{text:.80}` is none of agent, version, user, tool and label:KEY");
                return Err(invalid("group_by", problem));
            }
        })
    }

    fn key(&self, run: &Run, tool: &str) -> String {
        match self {
            Self::Agent => run.agent.clone(),
            Self::Version if run.agent.is_empty() => String::new(),
            Self::Version => format!("{}@{}", run.agent, run.agent_version),
            Self::User => run.user.clone(),
            Self::Tool => tool.into(),
            Self::Label(key) => run.labels.get(key).cloned().unwrap_or_default(),
        }
    }
}

impl Api {
    pub(super) async fn usage(
        &self,
        tenant: &str,
        request: ReportUsageRequest,
    ) -> Result<ReportUsageResponse, Status> {
        if request.group_by.len() > MAX_GROUPINGS {
            return Err(invalid("group_by", format!("may have at most {MAX_GROUPINGS} entries")));
        }
        let groupings = request.group_by.iter().map(|it| Grouping::parse(it));
        let groupings = groupings.collect::<Result<Vec<_>, _>>()?;
        let is_by_tool = groupings.contains(&Grouping::Tool);
        let after = page::after::<String>(&request.page_token)?.map(|it| serde_json::from_str(&it));
        let after: Option<Vec<String>> =
            after.transpose().map_err(|_| invalid("page_token", "is not from this report"))?;
        let mut period = period(tenant, &request)?;
        self.check_size(&period, if is_by_tool { MAX_RUNS_BY_TOOL } else { MAX_RUNS }).await?;

        let (mut groups, mut total) =
            (BTreeMap::<Vec<String>, UsageRow>::new(), UsageRow::default());
        loop {
            let runs = self.runtime.journal.next_ended(&mut period).await?;
            if runs.is_empty() {
                break;
            }
            for run in runs {
                let run = &self.attributed(tenant, run).await?;
                count(&mut total, run);
                let mut tools =
                    if is_by_tool { self.calls_of(tenant, run).await? } else { BTreeMap::new() };
                if tools.is_empty() {
                    tools.insert(String::new(), Calls::default());
                }
                for (tool, calls) in tools {
                    add_calls(&mut total, calls);
                    let keys = Vec::from_iter(groupings.iter().map(|it| it.key(run, &tool)));
                    if after.as_ref().is_none_or(|after| keys > *after) {
                        let row = groups.entry(keys).or_default();
                        count(row, run);
                        add_calls(row, calls);
                    }
                    // Only this page is kept, and one row to show that another follows.
                    if groups.len() > MAX_ROWS + 1 {
                        groups.pop_last();
                    }
                }
            }
        }
        let mut rows =
            Vec::from_iter(groups.into_iter().map(|(keys, row)| UsageRow { keys, ..row }));
        let next_page_token =
            page::finish(&mut rows, MAX_ROWS, |last| serde_json::json!(last.keys));
        Ok(ReportUsageResponse { rows, next_page_token, total: Some(total) })
    }

    async fn check_size(&self, period: &Period<'_>, most: i64) -> Result<(), Status> {
        if self.runtime.journal.count_ended(period, most + 1).await? <= most {
            return Ok(());
        }
        let message = format!("such a report covers at most {most} runs; choose a shorter period");
        Err(error::status(Code::OutOfRange, "PERIOD_TOO_LONG", message))
    }

    /// A deferred call has no agent or labels of its own, and counts under those of the run that made it.
    async fn attributed(&self, tenant: &str, run: Run) -> Result<Run, Status> {
        if run.tool.is_empty() || run.source_run_id.is_empty() {
            return Ok(run);
        }
        let source = self.runtime.journal.listing(tenant, &run.source_run_id).await?;
        let Run { agent, agent_version, labels, .. } = source.unwrap_or_default();
        Ok(Run { agent, agent_version, labels, ..run })
    }

    /// The calls of a run and its children, by tool.
    async fn calls_of(&self, tenant: &str, run: &Run) -> Result<BTreeMap<String, Calls>, Status> {
        let (journal, mut tools) = (&self.runtime.journal, BTreeMap::<_, Calls>::new());
        for metadata in journal.tree(tenant, &run.id).await? {
            let state = journal.skimmed_state(&metadata).await?;
            for call in &state.calls.all {
                use CallStatus::{Deferred, Denied, Failed, Invalid};
                let status = call.result().map(|result| result.status);
                // A deferred call waits as a run of its own, and is counted there.
                if status != Some(Deferred) {
                    let calls = tools.entry(format!("{:.256}", call.tool)).or_default();
                    calls.all += 1;
                    calls.failed += i64::from(matches!(status, Some(Failed | Invalid | Denied)));
                }
            }
        }
        Ok(tools)
    }
}

fn period<'a>(tenant: &'a str, request: &ReportUsageRequest) -> Result<Period<'a>, Status> {
    let start = request.start_time.as_ref().ok_or_else(|| invalid("start_time", "is required"))?;
    let start = time::millis(start);
    let end = request.end_time.as_ref().map_or_else(time::now, time::millis);
    if end <= start {
        return Err(invalid("end_time", "must be after the start"));
    }
    let origin = Some(request.origin()).filter(|it| *it != Origin::Unspecified);
    Ok(Period {
        tenant,
        origin: origin.unwrap_or(Origin::User),
        after: (start, String::new()),
        end,
    })
}

fn count(row: &mut UsageRow, run: &Run) {
    row.runs += 1;
    *row.endings.entry(word(run.ending())).or_default() += 1;
    *row.usage.get_or_insert_default() += run.usage.unwrap_or_default();
}

fn add_calls(row: &mut UsageRow, calls: Calls) {
    row.calls += calls.all;
    row.failed_calls += calls.failed;
}
