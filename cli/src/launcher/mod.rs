//! Runs the whole mesh on one machine, as child processes of this one.

mod plan;
mod readiness;
mod supervisor;

use std::fs::{self, DirBuilder, File, TryLockError};
use std::net::SocketAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail};
use reins_mesh::Service;
use reins_mesh::pki::{Authority, write_private};
use ring::rand::{SystemRandom, generate};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;

use self::plan::Plan;
pub use self::plan::{parse_address, parse_inner, parse_member};
pub use self::supervisor::Record;
use self::supervisor::{Roster, Supervisor};
use crate::certificates::{gateway_hosts, parse_host};
use crate::client::Context;
use crate::error;
use crate::home::Home;
use crate::output::{self, Style};

const STOP_WITHIN: Duration = Duration::from_secs(30);
const RENEW_EVERY: Duration = Duration::from_secs(3600);

/// Callers stop before the services that they call, so that work in progress can finish.
const STOP_ORDER: [&[Service]; 3] = [
    &[Service::Gateway, Service::Evaluator, Service::Runtime],
    &[Service::ToolRegistry, Service::Memory],
    &[Service::ToolExecutor],
];

// How to lay a mesh out.
#[derive(clap::Args)]
pub struct Options {
    /// Where the gateway listens. Port 0 picks a free one
    #[arg(long, env = "REINS_LISTEN", default_value = "127.0.0.1:7443", value_name = "ADDR")]
    #[arg(value_parser = plan::parse_listen)]
    pub listen: SocketAddr,
    /// A name or address under which other machines reach the gateway, for its certificate
    #[arg(long = "host", value_name = "NAME", value_parser = parse_host)]
    pub hosts: Vec<String>,
    /// A postgres:// URL [default: SQLite files in the home]
    #[arg(long, env = "REINS_DATABASE", hide_env_values = true, value_name = "URL")]
    pub database: Option<String>,
    /// Use your own implementation of a service in place of the built-in one
    #[arg(long = "replace", value_name = "SERVICE=ADDR", value_parser = plan::parse_member)]
    pub replacements: Vec<(Service, String)>,
    /// Share a service's calls with one more replica, which you start with `reins serve`
    #[arg(long = "replica", value_name = "SERVICE=ADDR", value_parser = plan::parse_member)]
    pub replicas: Vec<(Service, String)>,
    /// Variables for the services, where this process's environment does not set them.
    #[arg(skip)]
    pub defaults: Vec<(&'static str, &'static str)>,
}

/// The running processes. They end with this value, and with this process.
pub struct Mesh {
    home: Home,
    address: SocketAddr,
    authority: Authority,
    hosts: Vec<String>,
    supervisors: Vec<Supervisor>,
    exits: mpsc::UnboundedReceiver<(Service, Result<ExitStatus>)>,
    _lock: File,
}

impl Mesh {
    /// Prepares the home and starts the processes.
    pub fn start(home: Home, options: &Options) -> Result<Self> {
        let lock = lock(&home)?;
        withdraw(&home);
        let (plans, address) = Plan::all(&home, options)?;

        let mut hosts = options.hosts.clone();
        hosts.push(address.ip().to_string());
        let authority = Authority::open_or_create(&home.certs())?;
        authority.renew_due(&gateway_hosts(&authority, &hosts))?;
        create_once(&home.admin_key(), reins_gateway::generate_key)?;
        let secrets_key: [u8; 32] = generate(&SystemRandom::new())
            .map_err(|_| anyhow!("the system has no randomness"))?
            .expose();
        create_once(&home.secrets_key(), || hex::encode(secrets_key))?;

        let (roster, (report, exits)) = (Arc::new(Roster::new(&home)), mpsc::unbounded_channel());
        let supervise = |plan| Supervisor::start(plan, roster.clone(), report.clone());
        let peers = plans[0].env["REINS_PEERS"].clone();
        let supervisors = plans.into_iter().map(supervise).collect();
        for (service, address) in &options.replacements {
            invite(*service, address, &authority, &peers);
        }
        Ok(Self { home, address, authority, hosts, supervisors, exits, _lock: lock })
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    /// What a client needs to act as the admin.
    pub fn admin(&self) -> Result<Context> {
        Ok(Context {
            server: Some(self.url()),
            api_key: Some(fs::read_to_string(self.home.admin_key())?),
            ca: Some(self.home.ca()),
            ..Default::default()
        })
    }

    /// Waits until the gateway finds every service ready. A process that exits first is a failure,
    /// since a wrong setting would only make it exit again.
    pub async fn ready(&mut self) -> Result<()> {
        let admin = self.admin()?;
        tokio::select! {
            ready = readiness::wait(&admin) => ready,
            Some((service, exit)) = self.exits.recv() => {
                bail!("the {service} stopped as it started ({}); its log above says why", exit?)
            }
        }
    }

    /// Lets client commands find the mesh.
    pub fn publish(&self) -> Result<()> {
        write_private(&self.home.address(), self.url() + "\n")
    }

    /// Reports restarts and renews certificates, for ever. The services reload them by themselves.
    pub async fn tend(&mut self) -> std::convert::Infallible {
        let mut renewals = tokio::time::interval(RENEW_EVERY);
        loop {
            let trouble = tokio::select! {
                Some((service, exit)) = self.exits.recv() => {
                    let why = exit.map_or_else(|cause| error::describe(&cause), |exit| exit.to_string());
                    format!("the {service} stopped ({why}); restarting it")
                }
                _ = renewals.tick() => match self.authority.renew_due(&gateway_hosts(&self.authority, &self.hosts)) {
                    Ok(_) => continue,
                    Err(cause) => format!("cannot renew certificates: {}", error::describe(&cause)),
                },
            };
            output::note(Style::Attention, &trouble);
        }
    }

    /// Lets the services finish their work, until a deadline or another signal.
    pub async fn stop(mut self, signals: &mut StopSignals) {
        withdraw(&self.home);
        let in_order = async {
            for tier in STOP_ORDER {
                let members = self.supervisors.iter_mut().filter(|s| tier.contains(&s.service));
                futures::future::join_all(members.map(Supervisor::terminate)).await;
            }
        };
        tokio::select! {
            _ = tokio::time::timeout(STOP_WITHIN, in_order) => {}
            () = signals.next() => {}
        }
        futures::future::join_all(self.supervisors.iter_mut().map(Supervisor::kill)).await;
        let _ = fs::remove_file(self.home.services());
    }
}

/// Tells the user what their own implementation of `service` needs to join the mesh.
fn invite(service: Service, address: &str, authority: &Authority, peers: &str) {
    let certs = authority.folder_of(service).display().to_string();
    let mut advice = format!("Expecting your {service} at {address}. Its settings are:");
    let values = [address, certs.as_str(), peers];
    for (name, value) in ["LISTEN", "TLS_DIR", "PEERS"].into_iter().zip(values) {
        advice += &format!("\n  export REINS_{name}='{}'", value.replace('\'', r"'\''"));
    }
    output::note(Style::Plain, &advice);
}

/// The signals that ask a launcher to stop. A hang-up is left to kill it, so that `nohup` works.
pub struct StopSignals([Signal; 2]);

impl StopSignals {
    pub fn listen() -> Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    pub async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

/// The kernel releases the lock however the launcher ends, so it is never stale.
fn lock(home: &Home) -> Result<File> {
    let root = home.root().display();
    let file = (DirBuilder::new().recursive(true).mode(0o700).create(home.data()))
        .and_then(|()| File::create(home.lock()))
        .map_err(|error| {
            anyhow!("cannot use {root} as the home: {error}; set REINS_HOME to another")
        })?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => bail!(
            "a mesh is already running in {root}; see `reins status`, or set REINS_HOME to run another"
        ),
        Err(TryLockError::Error(error)) => Err(error).context(format!("cannot lock {root}")),
    }
}

fn create_once(path: &Path, key: impl FnOnce() -> String) -> Result<()> {
    if path.exists() { Ok(()) } else { write_private(path, key() + "\n") }
}

/// Removes the addresses of a mesh that does not run.
fn withdraw(home: &Home) {
    for file in [home.address(), home.http_address()] {
        let _ = fs::remove_file(file);
    }
}
