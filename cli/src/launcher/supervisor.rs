//! Keeps one service running.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;
use reins_mesh::Service;
use reins_mesh::retry::Backoff;
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, watch};

use super::plan::Plan;
use crate::home::Home;
use crate::output::{self, Style};

const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A process that ran this long had started well, so the backoff begins again when it exits.
const STABLE_AFTER: Duration = Duration::from_secs(2);

type Exits = mpsc::UnboundedSender<(Service, Result<ExitStatus>)>;

/// A handle to the task that restarts a service. Dropping it kills the process.
pub struct Supervisor {
    pub service: Service,
    /// Once set, the signal to stop the process with. The task holds the only receiver.
    stop: watch::Sender<Option<Signal>>,
}

impl Supervisor {
    pub fn start(plan: Plan, roster: Arc<Roster>, exits: Exits) -> Self {
        let (service, (stop, mut orders)) = (plan.service, watch::channel(None));
        tokio::spawn(async move {
            let fresh = || Backoff::between(SHORTEST_PAUSE, LONGEST_PAUSE);
            let mut backoff = fresh();
            loop {
                let started = Instant::now();
                let exit = run_once(&plan, &roster, &mut orders).await;
                if orders.borrow().is_some() || exits.send((service, exit)).is_err() {
                    return;
                }
                if started.elapsed() > STABLE_AFTER {
                    backoff = fresh();
                }
                if tokio::time::timeout(backoff.next_pause(), orders.changed()).await.is_ok() {
                    return;
                }
            }
        });
        Self { service, stop }
    }

    pub async fn terminate(&mut self) {
        self.stop_with(Signal::TERM).await;
    }

    pub async fn kill(&mut self) {
        self.stop_with(Signal::KILL).await;
    }

    async fn stop_with(&self, signal: Signal) {
        self.stop.send_replace(Some(signal));
        self.stop.closed().await;
    }
}

async fn run_once(
    plan: &Plan,
    roster: &Roster,
    orders: &mut watch::Receiver<Option<Signal>>,
) -> Result<ExitStatus> {
    let (mut child, _lifeline) = plan.spawn()?;
    let pid = child.id().unwrap_or_default();
    roster.enter(plan, pid);
    loop {
        tokio::select! {
            exit = child.wait() => return Ok(exit?),
            changed = orders.changed() => {
                changed?;
                // The child has not been reaped, so the id cannot be another process's yet.
                if let Some((pid, signal)) = Pid::from_raw(pid as i32).zip(*orders.borrow()) {
                    kill_process(pid, signal)?;
                }
            }
        }
    }
}

/// One process, as `services.json` lists it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Record {
    pub name: String,
    pub pid: u32,
    pub address: SocketAddr,
    /// The variables with which `reins serve` starts another like it, a PostgreSQL URL aside.
    pub env: BTreeMap<String, String>,
}

impl Record {
    /// The processes of the mesh in `home`, if one runs there.
    pub fn read_all(home: &Home) -> Vec<Self> {
        let json = fs::read(home.services()).unwrap_or_default();
        serde_json::from_slice(&json).unwrap_or_default()
    }
}

/// Keeps `services.json` up to date.
pub struct Roster {
    path: PathBuf,
    records: Mutex<BTreeMap<Service, Record>>,
}

impl Roster {
    pub fn new(home: &Home) -> Self {
        Self { path: home.services(), records: Mutex::default() }
    }

    /// A full disk must not keep a service from restarting, so a failure is only reported.
    fn enter(&self, plan: &Plan, pid: u32) {
        let env = plan.env.iter().map(|(name, value)| (name.to_string(), value.clone())).collect();
        let record = Record { name: plan.service.to_string(), pid, address: plan.address, env };
        let mut records = self.records.lock();
        records.insert(plan.service, record);
        let json = format!("{:#}\n", serde_json::json!(records.values().collect::<Vec<_>>()));
        if let Err(error) = reins_mesh::pki::write_private(&self.path, json) {
            output::note(Style::Attention, &crate::error::describe(&error));
        }
    }
}
