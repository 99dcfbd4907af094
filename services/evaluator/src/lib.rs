//! The evaluator: how good is an agent, before a change and after it?
//!
//! - [`scoring`] and [`analysis`] are pure: from a trace to scores, and from those to metrics,
//!   comparisons and gates.
//! - [`datasets`] and [`experiments`] try an agent on stored cases.
//! - [`online`] records the runs of real users, scores a sample, raises alerts, and rolls back a
//!   release that does worse than the live one.
//!
//! All work that outlives a call is a row first. Every run that the evaluator starts has an id
//! derived from that row, so a replica that repeats the work gets the same runs back.

mod analysis;
mod api;
mod datasets;
mod erasure;
mod experiments;
mod journal;
mod online;
mod peers;
mod scorer;
mod scoring;
mod text;

use std::sync::Arc;

use reins_address::WebhookArgs;
use reins_catalog::Catalog;
use reins_mesh::{MAX_MESSAGE, Node, Serving};
use reins_proto::v1::alert_feed_service_server::AlertFeedServiceServer;
use reins_proto::v1::erasure_service_server::ErasureServiceServer;
use reins_proto::v1::evaluation_service_server::EvaluationServiceServer;
use reins_proto::v1::resource_service_server::ResourceServiceServer;
use reins_store::{Db, Migrations};
use tokio::sync::Notify;
use tonic::service::Routes;

use crate::online::alerts::Reviews;
use crate::online::monitor::Monitors;
use crate::peers::Peers;

const MIGRATIONS: Migrations = Migrations {
    component: "evaluator",
    steps: &[
        include_str!("../migrations/1_initial.sql"),
        include_str!("../migrations/2_requested_spec.sql"),
        include_str!("../migrations/3_releases.sql"),
    ],
};

/// The evaluator's own settings.
#[derive(Clone, Debug, clap::Args)]
pub struct Config {
    /// How long to keep the records and online scores of finished runs
    #[arg(long, env = "REINS_RECORD_RETENTION", default_value = "90d", value_name = "DURATION")]
    pub record_retention: humantime::Duration,
    /// Experiments that one replica runs at once; further ones wait
    #[arg(long, env = "REINS_MAX_EXPERIMENTS", default_value_t = 4, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    pub max_experiments: u16,
    /// Sampled runs that one replica scores at once
    #[arg(long, env = "REINS_MAX_SAMPLES", default_value_t = 16, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    pub max_samples: u16,
    #[command(flatten)]
    pub webhooks: WebhookArgs,
}

/// What the handlers and the background tasks share.
struct Evaluator {
    db: Db,
    peers: Peers,
    monitors: Catalog<Monitors>,
    reviews: Reviews,
    new_experiment: Notify,
    new_sample: Notify,
    new_notification: Notify,
}

/// Serves until the node shuts down.
pub fn serve(node: Node, config: Config) -> Serving {
    Box::pin(run(node, config))
}

async fn run(node: Node, config: Config) -> anyhow::Result<()> {
    let db = node.database(&[reins_catalog::MIGRATIONS, MIGRATIONS]).await?;
    let monitors = Monitors { addresses: config.webhooks.rules() };
    let evaluator = Arc::new(Evaluator {
        peers: Peers::new(&node)?,
        monitors: Catalog::open(db.clone(), monitors, None).await?,
        reviews: Reviews::default(),
        new_experiment: Notify::new(),
        new_sample: Notify::new(),
        new_notification: Notify::new(),
        db,
    });
    online::alerts::export_metric(evaluator.db.clone());

    let routes = Routes::default()
        .add_service(
            EvaluationServiceServer::from_arc(evaluator.clone())
                .max_decoding_message_size(MAX_MESSAGE),
        )
        .add_service(AlertFeedServiceServer::from_arc(evaluator.clone()))
        .add_service(ResourceServiceServer::from_arc(evaluator.clone()))
        .add_service(ErasureServiceServer::from_arc(evaluator.clone()));

    let work = tokio::spawn({
        let (evaluator, stop) = (evaluator.clone(), node.shutdown().clone());
        async move {
            let all = async {
                tokio::join!(
                    online::feed::follow(&evaluator),
                    online::sampler::work(&evaluator, config.max_samples.into()),
                    online::alerts::watch(&evaluator),
                    experiments::runner::work(&evaluator, config.max_experiments.into()),
                    erasure::prune(&evaluator.db, config.record_retention.into()),
                )
            };
            stop.run_until_cancelled(Box::pin(all)).await;
        }
    });
    tokio::try_join!(node.serve(routes), async { Ok(work.await?) })?;
    Ok(())
}
