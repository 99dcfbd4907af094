//! A Schedule, and the times at which it is due. Times are in milliseconds since the Unix epoch.

use std::ops::RangeInclusive;
use std::time::Duration;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::Timestamp;
use reins_catalog::Report;
use reins_proto::time;
use reins_proto::v1::{self, OnBehalfOf, Overlap, ResourceKind, RunSpec};

use super::RunTemplate;

const DEFAULT_DELAY: Duration = Duration::from_hours(1);
const DELAYS: RangeInclusive<Duration> = Duration::from_mins(1)..=Duration::from_hours(7 * 24);

pub(crate) struct Schedule {
    pub run: RunTemplate,
    pub expression: String,
    pub may_overlap: bool,
    cron: Cron,
    max_delay: Duration,
}

impl Schedule {
    pub fn compile(name: &str, spec: &v1::Schedule, report: &mut Report) -> Option<Self> {
        let v1::Schedule {
            time_zone,
            agent,
            input,
            user,
            roles,
            variables,
            labels,
            conversation_id,
            ..
        } = spec.clone();
        if input.trim().is_empty() {
            report.invalid("input", "is required: it is the message that each run gets");
        }
        let run = RunSpec {
            agent,
            input,
            time_zone,
            variables,
            labels,
            conversation_id,
            ..RunSpec::default()
        };
        let run = RunTemplate::compile(
            (ResourceKind::Schedule, name),
            OnBehalfOf { user, roles },
            run,
            report,
        );
        let max_delay =
            spec.max_delay.map_or(Some(DEFAULT_DELAY), |_| time::duration(spec.max_delay));
        let max_delay = max_delay.filter(|delay| DELAYS.contains(delay));
        if max_delay.is_none() {
            report.invalid("max_delay", "must be from 1 minute to 7 days");
        }
        let cron = parse(&spec.cron).map_err(|problem| report.invalid("cron", problem)).ok()?;
        let may_overlap = spec.overlap() == Overlap::Allow;
        let schedule =
            Self { run, expression: spec.cron.clone(), may_overlap, cron, max_delay: max_delay? };
        if schedule.next_after(0).is_none() {
            report.invalid("cron", "names a day that never comes");
        }
        Some(schedule)
    }

    pub fn next_after(&self, time: i64) -> Option<i64> {
        let start = Timestamp::from_second(time.div_euclid(1000))
            .ok()?
            .to_zoned_datetime(self.run.time_zone.clone());
        Some(self.cron.find_next_occurrence(&start, false).ok()?.timestamp().as_millisecond())
    }

    /// Whether the run of `time` may still start.
    pub fn is_in_time(&self, time: i64, now: i64) -> bool {
        now - time <= self.max_delay.as_millis() as i64
    }

    /// Of the times from `first` until `now`, the latest, unless it is too late even for that.
    pub fn latest_due(&self, first: i64, now: i64) -> Option<i64> {
        let earliest = now - self.max_delay.as_millis() as i64;
        let first =
            if self.is_in_time(first, now) { Some(first) } else { self.next_after(earliest) };
        std::iter::successors(first, |time| self.next_after(*time))
            .take_while(|time| *time <= now)
            .last()
    }
}

fn parse(expression: &str) -> Result<Cron, String> {
    const FORM: &str =
        "give minute, hour, day of the month, month and day of the week, as in \"0 7 * * 1-5\"";
    if expression.len() > 1024 || !expression.is_ascii() {
        return Err(format!("must be a short text in ASCII; {FORM}"));
    }
    // By default only a single time of day keeps to one run when the clocks change.
    let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard);
    let parser = parser.seconds(Seconds::Disallowed).year(Year::Disallowed).build();
    parser
        .parse(expression)
        .map_err(|error| format!("{}; {FORM}", error.to_string().trim_end_matches('.')))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spec(cron: &str, time_zone: &str) -> v1::Schedule {
        let (cron, time_zone) = (cron.into(), time_zone.into());
        v1::Schedule {
            cron,
            time_zone,
            agent: "clerk".into(),
            input: "Report.".into(),
            ..Default::default()
        }
    }

    fn schedule(cron: &str, zone: &str) -> Schedule {
        Schedule::compile("report", &spec(cron, zone), &mut Report::default()).unwrap()
    }

    fn at(text: &str) -> i64 {
        text.parse::<Timestamp>().unwrap().as_millisecond()
    }

    /// The next times in Berlin, whose clocks go from 02:00 to 03:00 on 28 March 2027, and back on 31 October.
    fn times(cron: &str, after: &str, count: usize) -> Vec<String> {
        let schedule = schedule(cron, "Europe/Berlin");
        let times = std::iter::successors(Some(at(after)), |time| schedule.next_after(*time + 20));
        let local =
            |time| Timestamp::from_millisecond(time).unwrap().in_tz("Europe/Berlin").unwrap();
        times
            .skip(1)
            .take(count)
            .map(|time| local(time).strftime("%d %H:%M%z").to_string())
            .collect()
    }

    #[test]
    fn a_time_of_day_runs_once_whether_the_clocks_skip_it_or_repeat_it() {
        assert_eq!(
            times("30 2,14 * * *", "2027-03-27T20:00Z", 3),
            ["28 03:00+0200", "28 14:30+0200", "29 02:30+0200"]
        );
        assert_eq!(
            times("30 2,14 * * *", "2027-10-30T20:00Z", 3),
            ["31 02:30+0200", "31 14:30+0100", "01 02:30+0100"]
        );
    }

    #[test]
    fn a_run_that_starts_in_the_repeated_hour_does_not_make_its_time_due_again() {
        let second_ten_past_two = "2027-10-31T01:10Z";
        assert_eq!(times("30 2 * * *", second_ten_past_two, 1), ["01 02:30+0100"]);
    }

    #[test]
    fn an_interval_keeps_its_pace_through_both_changes() {
        assert_eq!(times("0 * * * *", "2027-03-27T23:30Z", 2), ["28 01:00+0100", "28 03:00+0200"]);
        assert_eq!(
            times("*/30 * * * *", "2027-10-31T00:10Z", 4),
            ["31 02:30+0200", "31 02:00+0100", "31 02:30+0100", "31 03:00+0100"]
        );
    }

    #[test]
    fn after_an_outage_only_the_latest_time_is_due_and_only_for_an_hour() {
        let due = |cron, first, now| schedule(cron, "").latest_due(at(first), at(now));
        assert_eq!(
            due("*/10 * * * *", "2027-01-01T07:00Z", "2027-01-09T09:35Z"),
            Some(at("2027-01-09T09:30Z"))
        );
        assert_eq!(
            due("0 7 * * *", "2027-01-01T07:00Z", "2027-01-01T07:59Z"),
            Some(at("2027-01-01T07:00Z"))
        );
        assert_eq!(due("0 7 * * *", "2027-01-01T07:00Z", "2027-01-01T08:01Z"), None);
    }

    #[test]
    fn a_wrong_expression_or_zone_is_refused_by_its_field() {
        let wrong_crons = [
            "",
            "* * * *",
            "0 0 7 * * 1",
            "61 * * * *",
            "0 0 30 2 *",
            "*/0 * * * *",
            "０ 7 * * *",
            "@reboot",
        ];
        let wrong = wrong_crons.map(|cron| (spec(cron, ""), "cron")).into_iter();
        for (spec, field) in wrong.chain([(spec("@daily", "Asia/Peking"), "time_zone")]) {
            let mut report = Report::default();
            Schedule::compile("report", &spec, &mut report);
            assert_eq!(
                Vec::from_iter(report.violations().iter().map(|it| &it.field)),
                [field],
                "{spec:?}"
            );
        }
    }
}
