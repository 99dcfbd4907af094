//! A quiet run beside a flood, against the same run alone.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;
use reins_proto::v1::audit_service_client::AuditServiceClient;
use reins_proto::v1::long_term_memory_service_client::LongTermMemoryServiceClient;
use reins_proto::v1::{
    ImportMemoriesRequest, ListAuditEntriesRequest, ListRunsRequest, Memory,
    WatchPendingCallsRequest,
};
use tokio::time::sleep;

use crate::stand_in;
use crate::tenant::User;
use crate::timing::{many, percentile, timed};

const SAMPLES: usize = 31;
const WARM_UP: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Flood {
    BusyRuns,
    NewRuns,
    SlowTools,
    Lists,
    AuditSearches,
    Imports,
    Watches,
}

pub async fn measure(reins: &Path, floods: &[Flood], pause: Duration) -> Result<()> {
    // Otherwise the quiet runs would queue behind the flood in the stand-in, and not in Reins.
    let (url, loud_url) = (stand_in::serve_apart().await?, stand_in::serve_apart().await?);
    let floods = if floods.is_empty() { clap::ValueEnum::value_variants() } else { floods };
    for &flood in floods {
        let mesh = stand_in::mesh_with_noise(reins).await?;
        let loud = mesh.user("loud", "loud", &loud_url).await?;
        let quiet = [mesh.user("quiet", "li", &url).await?, mesh.user("loud", "li", &url).await?];
        let alone = [median(&quiet[0], pause).await?, median(&quiet[1], pause).await?];

        // The flood has a thread of its own, as another client would.
        let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let flooding = std::thread::spawn(move || {
            runtime.block_on(async {
                let loud = User { gateway: loud.context.connect().await?, ..loud };
                tokio::select! {
                    ended = flood.rise(&loud) => ended,
                    _ = stopped => Ok(()),
                }
            })
        });
        sleep(WARM_UP).await;
        let beside = [median(&quiet[0], pause).await?, median(&quiet[1], pause).await?];
        drop(stop);
        flooding.join().map_err(|_| anyhow::anyhow!("the flood panicked"))??;
        let [tenant, user] = [0, 1].map(|who| {
            format!(
                "{:.1?} against {:.1?}, {:.1}×",
                beside[who],
                alone[who],
                beside[who].div_duration_f64(alone[who])
            )
        });
        println!("{flood:?}: another tenant {tenant}; another user {user}");
    }
    Ok(())
}

async fn median(user: &User, pause: Duration) -> Result<Duration> {
    let sample = async || {
        sleep(pause).await;
        timed(user.run("steps=2")).await
    };
    Ok(percentile(&mut many(SAMPLES, 1, sample).await?, 50))
}

impl Flood {
    /// Goes on until it is dropped. Refusals are the flood's own business.
    async fn rise(self, user: &User) -> Result<()> {
        let mut _open = Vec::new();
        match self {
            Self::BusyRuns => {
                drop(many(1500, 1500, async || user.start("steps=10000").await).await?)
            }
            Self::SlowTools => {
                drop(many(1500, 1500, async || user.start("steps=100 tool=slow").await).await?)
            }
            Self::NewRuns => repeat(200, async || user.run("steps=0").await.is_ok()).await,
            Self::Lists => {
                many(200, 20, async || user.run("steps=0").await).await?;
                repeat(200, async || {
                    user.runs().list_runs(ListRunsRequest::default()).await.is_ok()
                })
                .await;
            }
            Self::AuditSearches => {
                let search = ListAuditEntriesRequest {
                    actor: "loud".into(),
                    page_size: 1000,
                    ..Default::default()
                };
                let client = AuditServiceClient::new(user.gateway.clone());
                repeat(64, async || {
                    client.clone().list_audit_entries(search.clone()).await.is_ok()
                })
                .await;
            }
            Self::Imports => {
                let client = LongTermMemoryServiceClient::new(user.gateway.clone());
                let fact = |_| Memory {
                    text: format!("Order {} was shipped", fastrand::u64(..)),
                    ..Default::default()
                };
                let request = || ImportMemoriesRequest {
                    memories: (0..200).map(fact).collect(),
                    ..Default::default()
                };
                repeat(16, async || client.clone().import_memories(request()).await.is_ok()).await;
            }
            Self::Watches => {
                let watch = async || {
                    Ok(user
                        .runs()
                        .watch_pending_calls(WatchPendingCallsRequest::default())
                        .await
                        .ok())
                };
                _open = many(12_000, 200, watch).await?;
            }
        }
        std::future::pending().await
    }
}

/// Keeps `at_once` calls open. After a refusal, a caller waits a moment.
async fn repeat(at_once: usize, call: impl AsyncFn() -> bool) {
    let caller = async |_| {
        loop {
            if !call().await {
                sleep(Duration::from_millis(100)).await;
            }
        }
    };
    join_all((0..at_once).map(caller)).await;
}
