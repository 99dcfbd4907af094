//! `reins eval compare`

use anyhow::{Result, ensure};
use reins_proto::v1::{
    CompareExperimentsRequest, CompareExperimentsResponse, Comparison, Conclusion, GateResult,
};
use tonic::Status;

use super::report::{Reports, Terminal, comparison, junit};
use super::{Client, connect};
use crate::client::{Context, pages};
use crate::error::{BadInput, Exit};
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// The experiment to compare with
    baseline: String,
    /// The experiment under test
    candidate: String,
    /// What exits with 1
    #[arg(long, value_name = "WHAT", default_value = "regression")]
    fail_on: Fault,
    #[command(flatten)]
    reports: Reports,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Fault {
    /// Task completion is significantly below the baseline's
    Regression,
    /// Any case does worse than in the baseline
    Broken,
    Nothing,
}

impl Fault {
    fn gate(self, summary: &Comparison) -> Option<GateResult> {
        let Comparison { differences, broken_cases, paired_cases, .. } = summary;
        let (gate, passed) = match self {
            Self::Regression => (
                "no significant regression",
                differences.first().is_some_and(|it| it.conclusion() != Conclusion::Worse),
            ),
            Self::Broken => ("no broken case", *broken_cases == 0 && *paired_cases > 0),
            Self::Nothing => return None,
        };
        let detail = format!("{broken_cases} of {paired_cases} cases broke");
        Some(GateResult { gate: gate.into(), passed, detail })
    }
}

pub async fn run(args: Args, cx: &Context) -> Result<()> {
    let compared = fetch(&mut connect(cx).await?, &args.baseline, &args.candidate).await?;
    let summary = compared.comparison.clone().unwrap_or_default();
    let unrelated = "no case has a grade in both experiments; run them on the same dataset";
    ensure!(summary.paired_cases + summary.errored_cases > 0, BadInput(unrelated.into()));
    if cx.json {
        output::json(&compared)?;
    } else {
        comparison::write(&mut Terminal::default(), &summary, &compared.cases);
    }
    let gate = args.fail_on.gate(&summary);
    args.reports.save(
        || junit::comparison(&compared.cases, gate.clone()),
        |page| comparison::write(page, &summary, &compared.cases),
    )?;
    ensure!(gate.is_none_or(|gate| gate.passed), Exit::Failure);
    Ok(())
}

/// The comparison, with every case that broke or was fixed.
pub async fn fetch(
    client: &mut Client,
    baseline: &str,
    candidate: &str,
) -> Result<CompareExperimentsResponse, Status> {
    let mut comparison = None;
    let cases = pages(usize::MAX, async |page_token| {
        let (baseline_id, candidate_id) = (baseline.into(), candidate.into());
        let request = CompareExperimentsRequest {
            baseline_id,
            candidate_id,
            page_size: 1000,
            page_token,
            ..Default::default()
        };
        let page = client.compare_experiments(request).await?.into_inner();
        comparison = page.comparison;
        Ok((page.cases, page.next_page_token))
    });
    let cases = cases.await?;
    Ok(CompareExperimentsResponse { comparison, cases, ..Default::default() })
}
