//! `reins usage`

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan, civil};
use reins_proto::time;
use reins_proto::v1::{Origin, ReportUsageRequest, ReportUsageResponse, UsageRow};

use super::flags::{day_or_instant, parse_word};
use crate::client::{Context, pages};
use crate::error::BadInput;
use crate::follow::client;
use crate::output::{self, Table, sheet};

#[derive(clap::Args)]
pub struct Args {
    /// A whole month, such as 2026-11 [default: this month so far]
    #[arg(long, value_name = "YYYY-MM", conflicts_with_all = ["from", "to"])]
    month: Option<String>,
    /// The first day, or an instant such as 2026-11-01T08:00Z
    #[arg(long, value_name = "DATE")]
    from: Option<String>,
    /// The last day, which is included, or an instant, which is not [default: now]
    #[arg(long, value_name = "DATE", requires = "from")]
    to: Option<String>,
    /// The IANA time zone in which days begin
    #[arg(long, default_value = "UTC", value_name = "ZONE")]
    time_zone: String,
    /// Up to 4 of agent, version, user, tool and label:KEY
    #[arg(long, default_value = "agent", value_delimiter = ',', value_name = "GROUP")]
    by: Vec<String>,
    /// user, experiment or judge [default: user]
    #[arg(long, value_parser = parse_word::<Origin>)]
    origin: Option<Origin>,
    /// Print CSV for a spreadsheet
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

pub async fn run(args: Args, cx: &Context) -> Result<()> {
    let (start, end) = args.period(Timestamp::now()).map_err(BadInput)?;
    let request = ReportUsageRequest {
        start_time: Some(time::timestamp(start.as_millisecond())),
        end_time: Some(time::timestamp(end.as_millisecond())),
        group_by: args.by.clone(),
        origin: args.origin.unwrap_or_default().into(),
        page_token: String::new(),
    };
    let (mut client, mut total) = (client(cx.connect().await?), None);
    let rows = pages(usize::MAX, async |page_token| {
        let page = client
            .report_usage(ReportUsageRequest { page_token, ..request.clone() })
            .await?
            .into_inner();
        total = page.total;
        Ok((page.rows, page.next_page_token))
    })
    .await?;
    if cx.json {
        return output::json(&ReportUsageResponse { rows, total, ..Default::default() });
    }
    if args.csv {
        return print_csv(&args, &rows);
    }
    print_table(&args, &rows, &total.unwrap_or_default());
    Ok(())
}

impl Args {
    fn period(&self, now: Timestamp) -> Result<(Timestamp, Timestamp), String> {
        let zone = TimeZone::get(&self.time_zone).map_err(|_| {
            format!("`{}` is no IANA time zone, such as Asia/Shanghai", self.time_zone)
        })?;
        let start_of =
            |day: civil::Date| day.to_zoned_datetime(zone.clone()).ok().map(|it| it.timestamp());
        let instant = |text, days_later| day_or_instant(text, &zone, days_later);
        if let Some(from) = &self.from {
            return Ok((instant(from, 0)?, self.to.as_ref().map_or(Ok(now), |to| instant(to, 1))?));
        }
        let month = self
            .month
            .clone()
            .unwrap_or_else(|| zone.to_datetime(now).strftime("%Y-%m").to_string());
        let first = civil::Date::strptime("%F", format!("{month}-01")).ok();
        let period = first
            .and_then(|first| start_of(first).zip(start_of(first.checked_add(1.month()).ok()?)));
        period.ok_or_else(|| format!("`{month}` is no month such as 2026-11"))
    }

    fn is_by_tool(&self) -> bool {
        self.by.iter().any(|group| group == "tool")
    }
}

fn print_table(args: &Args, rows: &[UsageRow], total: &UsageRow) {
    let (groups, counts) =
        (args.by.join(" / ").to_uppercase(), if args.is_by_tool() { "CALLS" } else { "" });
    let mut table =
        Table::new([&groups, "RUNS", "INPUT TOKENS", "OUTPUT TOKENS", "COST", "ENDINGS", counts]);
    let name = |row: &UsageRow| {
        Vec::from_iter(row.keys.iter().map(|key| if key.is_empty() { "-" } else { key }))
            .join(" / ")
    };
    let named = rows.iter().map(|row| (name(row), row));
    for (name, row) in named.chain((rows.len() > 1).then(|| ("(all runs)".into(), total))) {
        let usage = row.usage.unwrap_or_default();
        let endings = BTreeMap::from_iter(&row.endings)
            .into_iter()
            .map(|(ending, runs)| format!("{runs} {ending}"));
        let calls = if args.is_by_tool() {
            format!("{}, {} failed", row.calls, row.failed_calls)
        } else {
            String::new()
        };
        table.row([
            &name,
            &row.runs,
            &usage.input_tokens,
            &usage.output_tokens,
            &cost(usage.cost),
            &Vec::from_iter(endings).join(", "),
            &calls,
        ]);
    }
    table.print("No run ended in that period.");
}

/// The CSV has no row of totals, which a spreadsheet would add to its sums.
fn print_csv(args: &Args, rows: &[UsageRow]) -> Result<()> {
    const COUNTS: [&str; 6] = [
        "runs",
        "input_tokens",
        "output_tokens",
        "cache_read_tokens",
        "cache_write_tokens",
        "reasoning_tokens",
    ];
    let endings = BTreeSet::from_iter(rows.iter().flat_map(|row| row.endings.keys()));
    let of_tools = if args.is_by_tool() { 2 } else { 0 };
    let header = (args.by.iter().map(|group| sheet::text(group)))
        .chain(
            COUNTS
                .into_iter()
                .chain(["cost"])
                .chain(["calls", "failed_calls"].into_iter().take(of_tools))
                .map(String::from),
        )
        .chain(endings.iter().map(|ending| format!("ended_{ending}")));
    let lines = rows.iter().map(|row| {
        let it = row.usage.unwrap_or_default();
        let counts = [
            row.runs,
            it.input_tokens,
            it.output_tokens,
            it.cache_read_tokens,
            it.cache_write_tokens,
            it.reasoning_tokens,
        ];
        let ended = endings.iter().map(|ending| row.endings.get(*ending).copied().unwrap_or(0));
        let more = [row.calls, row.failed_calls].into_iter().take(of_tools).chain(ended);
        (row.keys.iter().map(|key| sheet::text(key)))
            .chain(counts.map(|count| count.to_string()))
            .chain([cost(it.cost)])
            .chain(more.map(|count| count.to_string()))
            .collect()
    });
    sheet::print([header.collect()].into_iter().chain(lines))
}

/// Rounds to nine decimals, which show one cheap run and hide the rounding errors of a long sum.
fn cost(amount: f64) -> String {
    format!("{amount:.9}").trim_end_matches('0').trim_end_matches('.').to_owned()
}

#[test]
fn a_period_is_whole_days_of_its_time_zone() {
    use clap::{Args as _, FromArgMatches};
    let period = |flags: &str| {
        let command = Args::augment_args(clap::Command::new("usage").arg(clap::arg!(--json)));
        let args = Args::from_arg_matches(&command.get_matches_from(flags.split(' '))).unwrap();
        args.period("2026-12-31T20:00Z".parse().unwrap())
            .map(|(start, end)| format!("{start} {end}"))
    };
    assert_eq!(
        period("usage --month 2026-10 --time-zone Europe/Berlin").unwrap(),
        "2026-09-30T22:00:00Z 2026-10-31T23:00:00Z"
    );
    assert_eq!(
        period("usage --from 2026-11-01 --to 2026-11-01").unwrap(),
        "2026-11-01T00:00:00Z 2026-11-02T00:00:00Z"
    );
    assert_eq!(
        period("usage --time-zone Asia/Shanghai").unwrap(),
        "2026-12-31T16:00:00Z 2027-01-31T16:00:00Z"
    );
    assert!(period("usage --from 2026-11-01T08:00").unwrap_err().contains("neither a day"));
    assert!(period("usage --month 2026-13").unwrap_err().contains("no month"));
}
