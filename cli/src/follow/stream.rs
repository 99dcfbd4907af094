//! A run's updates, across any number of broken connections.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{
    Run, RunEvent, RunSpec, StreamRunRequest, TextDelta, WatchRunRequest, stream_run_response,
    watch_run_response,
};
use tonic::{Code, Status};

use super::{client, get_run};
use crate::client::{Connection, Context};
use crate::output::{self, Style};

/// How long the gateway may stay out of reach. It outlasts a restart and a takeover.
const PATIENCE: Duration = Duration::from_secs(60);

/// An outage is reported once it has lasted this long. A stream that stays open this long ends it.
const MOMENT: Duration = Duration::from_secs(2);

pub enum Update {
    Event(Box<RunEvent>),
    Delta(TextDelta),
    Reasoning(TextDelta),
    /// Deltas start again from the beginning of the message.
    Reconnected,
}

type Updates = BoxStream<'static, Result<Option<Update>, Status>>;

enum Source {
    /// Not yet known to be accepted. The request's id makes it safe to send again.
    Request(Box<StreamRunRequest>),
    Run(String),
}

/// A series of failures with no success between them.
struct Outage {
    start: Instant,
    reported: bool,
}

pub struct RunStream<'a> {
    cx: &'a Context,
    connection: Connection,
    source: Source,
    cursor: i64,
    /// The stream, and when it was opened.
    open: Option<(Updates, Instant)>,
    outage: Option<Outage>,
}

impl<'a> RunStream<'a> {
    pub async fn start(cx: &'a Context, spec: RunSpec, request_id: Option<String>) -> Result<Self> {
        let request = StreamRunRequest {
            spec: Some(spec),
            request_id: request_id.unwrap_or_else(|| uuid::Uuid::new_v4().to_string()),
            on_behalf_of: cx.on_behalf_of(),
        };
        Self::new(cx, Source::Request(Box::new(request))).await
    }

    pub async fn watch(cx: &'a Context, run_id: String) -> Result<Self> {
        Self::new(cx, Source::Run(run_id)).await
    }

    async fn new(cx: &'a Context, source: Source) -> Result<Self> {
        let connection = cx.connect().await?;
        Ok(Self { cx, connection, source, cursor: 0, open: None, outage: None })
    }

    pub fn run_id(&self) -> Option<&str> {
        match &self.source {
            Source::Run(id) => Some(id),
            Source::Request(_) => None,
        }
    }

    /// The next update. Each event comes once, in order.
    pub async fn next(&mut self) -> Result<Update> {
        loop {
            match self.receive().await {
                Ok(Some(update)) => return Ok(update),
                Ok(None) => {}
                Err(status) => {
                    self.open = None;
                    self.recover(status).await?;
                    return Ok(Update::Reconnected);
                }
            }
        }
    }

    /// The run as it stands.
    pub async fn run(&mut self) -> Result<Run> {
        loop {
            let id = self.run_id().unwrap_or_default();
            match get_run(self.cx, self.connection.clone(), id).await {
                Ok(run) => {
                    self.outage = None;
                    return Ok(run);
                }
                Err(status) => self.recover(status).await?,
            }
        }
    }

    /// Gives nothing for a kind of update that this version does not know.
    async fn receive(&mut self) -> Result<Option<Update>, Status> {
        let (updates, opened) = match &mut self.open {
            Some(open) => open,
            closed => {
                let updates = open(self.cx, &self.connection, &self.source, self.cursor).await?;
                closed.insert((updates, Instant::now()))
            }
        };
        let ended_early = || Err(Status::unavailable("the stream ended before the run did"));
        let update = updates.next().await.unwrap_or_else(ended_early);
        if update.is_ok() || opened.elapsed() > MOMENT {
            self.outage = None;
        }
        let update = update?;
        if let Some(Update::Event(event)) = &update {
            self.cursor = event.sequence;
            if let Some(Kind::RunAccepted(accepted)) = &event.kind {
                self.source = Source::Run(accepted.run_id.clone());
            }
        }
        Ok(update)
    }

    /// Waits a moment after a failure that may pass, and returns any other.
    async fn recover(&mut self, status: Status) -> Result<()> {
        // Over a quota, a person wants to be told and not kept waiting.
        if !reins_mesh::error::is_transient(&status) || status.code() == Code::ResourceExhausted {
            return Err(status.into());
        }
        if reins_mesh::error::reason(&status).as_deref() == Some("JOURNAL_REWOUND") {
            output::note(
                Style::Attention,
                "\nthe database went back in time; following the run anew",
            );
            self.cursor = 0;
        }
        let outage = self.outage.get_or_insert(Outage { start: Instant::now(), reported: false });
        let broken_for = outage.start.elapsed();
        if broken_for > MOMENT && !outage.reported {
            outage.reported = true;
            output::note(Style::Attention, &format!("\ntrying again: {}", status.message()));
        }
        if broken_for > PATIENCE {
            return Err(status).context(match self.run_id() {
                Some(id) => format!("lost touch with the run; resume with `reins runs watch {id}`"),
                None => "the run could not be started".into(),
            });
        }
        tokio::time::sleep(
            (broken_for / 2).clamp(Duration::from_millis(100), Duration::from_secs(2)),
        )
        .await;
        // A local mesh may have come back on another port.
        if let Ok(connection) = self.cx.connect().await {
            self.connection = connection;
        }
        Ok(())
    }
}

async fn open(
    cx: &Context,
    connection: &Connection,
    source: &Source,
    after_sequence: i64,
) -> Result<Updates, Status> {
    let mut client = client(connection.clone());
    Ok(match source {
        Source::Request(request) => {
            let responses = client.stream_run((**request).clone()).await?.into_inner();
            let convert = |update| match update {
                stream_run_response::Update::Event(event) => Update::Event(Box::new(event)),
                stream_run_response::Update::Delta(delta) => Update::Delta(delta),
                stream_run_response::Update::Reasoning(delta) => Update::Reasoning(delta),
            };
            responses.map_ok(move |response| response.update.map(convert)).boxed()
        }
        Source::Run(id) => {
            let on_behalf_of = cx.on_behalf_of();
            let request = WatchRunRequest { run_id: id.clone(), after_sequence, on_behalf_of };
            let responses = client.watch_run(request).await?.into_inner();
            let convert = |update| match update {
                watch_run_response::Update::Event(event) => Update::Event(Box::new(event)),
                watch_run_response::Update::Delta(delta) => Update::Delta(delta),
                watch_run_response::Update::Reasoning(delta) => Update::Reasoning(delta),
            };
            responses.map_ok(move |response| response.update.map(convert)).boxed()
        }
    })
}
