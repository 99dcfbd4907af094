//! `reins audit list`

use std::time::SystemTime;

use anyhow::Result;
use prost_types::Timestamp;
use reins_proto::v1::audit_service_client::AuditServiceClient;
use reins_proto::v1::{AuditEntry, ListAuditEntriesRequest, ListAuditEntriesResponse};

use crate::client::{Context, pages};
use crate::output::{self, Table};

#[derive(clap::Args)]
pub(super) struct Filters {
    /// Only entries from this time on: 2h (ago), 2026-03-14 or 2026-03-14T09:30:00Z
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Only entries before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<Timestamp>,
    /// Only what this user did, for themselves or on behalf of another
    #[arg(long, value_name = "USER")]
    actor: Option<String>,
    /// Only entries about this run
    #[arg(long, value_name = "ID")]
    run: Option<String>,
    /// Only this action, such as key.create, or a group of them, such as tool
    #[arg(long, value_name = "NAME")]
    action: Option<String>,
    /// The most entries to list
    #[arg(long, default_value = "50", value_name = "N")]
    limit: std::num::NonZeroUsize,
}

pub(super) async fn run(filters: Filters, cx: &Context) -> Result<()> {
    let mut client = AuditServiceClient::new(cx.connect().await?);
    let request = ListAuditEntriesRequest {
        page_size: filters.limit.get().min(1000) as i32,
        start_time: filters.since,
        end_time: filters.until,
        actor: filters.actor.or(cx.user.clone()).unwrap_or_default(),
        run_id: filters.run.unwrap_or_default(),
        action: filters.action.unwrap_or_default(),
        ..Default::default()
    };
    let entries = pages(filters.limit.get(), async |page_token| {
        let request = ListAuditEntriesRequest { page_token, ..request.clone() };
        let page = client.list_audit_entries(request).await?.into_inner();
        Ok((page.entries, page.next_page_token))
    })
    .await?;
    if cx.json {
        return output::json(&ListAuditEntriesResponse { entries, ..Default::default() });
    }
    let mut table = Table::new(["ENTRY", "TIME", "ACTOR", "ACTION", "RESOURCE", "DECISION", "RUN"]);
    for entry in &entries {
        let (time, resource) = (output::time(entry.time), output::line(&entry.resource, 40));
        let (actor, decision) = (actor(entry), decision(entry));
        table.row([
            &entry.sequence,
            &time,
            &actor,
            &entry.action,
            &resource,
            &decision,
            &entry.run_id,
        ]);
    }
    table.print("No entries match.");
    Ok(())
}

fn actor(entry: &AuditEntry) -> String {
    match (entry.actor.as_str(), entry.delegate.as_str()) {
        ("", _) => "-".to_owned(),
        (actor, "") => actor.to_owned(),
        (actor, delegate) => format!("{actor} via {delegate}"),
    }
}

fn decision(entry: &AuditEntry) -> String {
    let hits = entry
        .filter_hits
        .iter()
        .map(|hit| format!(", {} {}", output::enum_word(hit.action()), hit.rule));
    let repeats = (entry.repeats > 0).then(|| format!(", and {} more", entry.repeats));
    [entry.decision.clone()].into_iter().chain(hits).chain(repeats).collect()
}

/// A time without a zone is local, as the table's are.
fn parse_time(text: &str) -> Result<Timestamp, &'static str> {
    let ago =
        humantime::parse_duration(text).ok().and_then(|ago| SystemTime::now().checked_sub(ago));
    let local = || {
        text.parse::<jiff::civil::DateTime>()
            .ok()?
            .to_zoned_datetime(jiff::tz::TimeZone::system())
            .ok()
    };
    let absolute = || text.parse::<jiff::Timestamp>().ok().or_else(|| Some(local()?.timestamp()));
    (ago.map(Timestamp::from))
        .or_else(|| Some(reins_proto::time::timestamp(absolute()?.as_millisecond())))
        .ok_or("expected a time such as 2h, 2026-03-14 or 2026-03-14T09:30:00Z")
}
