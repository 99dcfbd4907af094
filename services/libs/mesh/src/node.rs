//! One process's place in the mesh.

use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::future::{BoxFuture, LocalBoxFuture};
use reins_store::{Db, Migrations};
use rustls::ServerConfig;
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;

use crate::readiness::Readiness;
use crate::server::{Listener, Server};
use crate::tls::{self, Credentials};
use crate::{Channel, MetricsArgs, Service, monitoring};

/// A service at work, until it has shut down.
///
/// An `async fn` is compiled in each crate that awaits it, with all that it spawns, and at that
/// crate's level of optimisation. A boxed future is compiled once, in the crate that boxes it. So
/// a crate boxes the large futures that it offers to others.
pub type Serving = LocalBoxFuture<'static, Result<()>>;

/// The settings that every service takes.
#[derive(Clone, Debug, clap::Args)]
pub struct NodeArgs {
    /// Where to listen, or `inherit` for a listening socket passed as standard input
    #[arg(long, env = "REINS_LISTEN", default_value = "0.0.0.0:7443", value_name = "ADDR")]
    pub listen: Listen,
    /// The folder with this service's tls.crt and tls.key, and the mesh's ca.crt
    #[arg(long, env = "REINS_TLS_DIR", value_name = "DIR")]
    pub tls_dir: PathBuf,
    /// A postgres:// URL, or the path of a SQLite file. Every service but an executor needs one
    #[arg(long, env = "REINS_DATABASE", hide_env_values = true, value_name = "URL")]
    pub database: Option<String>,
    /// Where a service that this one calls is: HOST:PORT, or several separated by commas. Calls are
    /// balanced over all their addresses. Repeat for each service
    #[arg(long = "peer", env = "REINS_PEERS", value_name = "SERVICE=ADDR")]
    #[arg(value_delimiter = ' ', value_parser = parse_peer)]
    pub peers: Vec<(Service, String)>,
    /// How long calls in progress may take to finish after SIGTERM
    #[arg(long, env = "REINS_DRAIN_TIMEOUT", default_value = "25s", value_name = "DURATION")]
    pub drain_timeout: humantime::Duration,
    #[command(flatten)]
    pub metrics: MetricsArgs,
}

#[derive(Clone, Copy, Debug)]
pub enum Listen {
    Address(SocketAddr),
    /// The launcher keeps the socket, so that the port survives a restart of the service.
    Inherit,
}

impl FromStr for Listen {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "inherit" => Ok(Self::Inherit),
            _ => text.parse().map(Self::Address).or(Err("expected IP:PORT, as in 0.0.0.0:7443")),
        }
    }
}

fn parse_peer(text: &str) -> Result<(Service, String), String> {
    let (name, target) = text.split_once('=').ok_or("expected SERVICE=HOST:PORT")?;
    let has_port = |address: &str| {
        address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok())
    };
    if !target.split(',').all(has_port) {
        return Err(format!("`{target}` is not HOST:PORT"));
    }
    Ok((clap::ValueEnum::from_str(name, false)?, target.to_owned()))
}

/// A cheap handle to the process's identity, peers, readiness and shutdown.
#[derive(Clone)]
pub struct Node(Arc<Shared>);

struct Shared {
    service: Service,
    args: NodeArgs,
    credentials: watch::Receiver<Arc<Credentials>>,
    shutdown: CancellationToken,
    readiness: Readiness,
    db: OnceLock<Db>,
}

impl Node {
    /// Loads the service's certificates. From here on, SIGTERM and SIGINT begin a shutdown.
    pub fn start(service: Service, args: NodeArgs) -> Result<Self> {
        tls::install_provider();
        let credentials = tls::follow(args.tls_dir.clone(), move |folder| {
            let credentials = Credentials::read(folder)?;
            let named = credentials.service;
            ensure!(named == service, "tls.crt is the {named}'s, and this is the {service}");
            Ok(Arc::new(credentials))
        })?;
        let shutdown = CancellationToken::new();
        for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
            let (mut signal, shutdown) = (signal(kind)?, shutdown.clone());
            tokio::spawn(async move {
                signal.recv().await;
                shutdown.cancel();
            });
        }
        let readiness = Readiness::new(shutdown.clone());
        let db = OnceLock::new();
        let node = Self(Arc::new(Shared { service, args, credentials, shutdown, readiness, db }));
        monitoring::start(&node)?;
        Ok(node)
    }

    pub fn service(&self) -> Service {
        self.0.service
    }

    pub fn args(&self) -> &NodeArgs {
        &self.0.args
    }

    pub fn credentials(&self) -> Arc<Credentials> {
        self.0.credentials.borrow().clone()
    }

    /// Cancelled when the process should stop. Streams and long polls must then end by themselves.
    pub fn shutdown(&self) -> &CancellationToken {
        &self.0.shutdown
    }

    /// Whether the service is listening, has seen the peers that it [needs](Service::needs), can
    /// reach its database, and is not shutting down.
    pub fn is_ready(&self) -> bool {
        self.0.readiness.is_ready()
    }

    /// A channel to the address that `--peer` gives for `service`. Keep it, and clone it.
    pub fn channel(&self, service: Service) -> Result<Channel> {
        let (_, target) = (self.0.args.peers.iter().rfind(|(peer, _)| *peer == service))
            .with_context(|| format!("where is the {service}? Set --peer {service}=HOST:PORT"))?;
        Ok(self.channel_to(service, target))
    }

    /// A channel to `service` at one or more `host:port`, separated by commas.
    pub fn channel_to(&self, service: Service, target: &str) -> Channel {
        Channel::new(service, target, self.0.credentials.clone())
    }

    /// Opens the service's database, waiting for as long as its server is down.
    pub async fn database(&self, migrations: &[Migrations]) -> Result<Db> {
        let url = (self.0.args.database.as_deref())
            .context("set --database to a postgres:// URL or the path of a SQLite file")?;
        let schema = format!("reins_{}", self.0.service.name().replace('-', "_"));
        let db = loop {
            match Db::open(url, &schema, migrations).await {
                Err(reins_store::Error::Unavailable(cause)) => {
                    tracing::warn!(cause, "waiting for the database");
                }
                opened => break opened?,
            }
            let pause = tokio::time::sleep(Duration::from_secs(1));
            if self.0.shutdown.run_until_cancelled(pause).await.is_none() {
                bail!("stopped while waiting for the database");
            }
        };
        if reins_store::is_postgres(url) {
            tokio::spawn(self.0.readiness.clone().follow_database(db.clone()));
        }
        Ok(self.0.db.get_or_init(|| db).clone())
    }

    /// Closes the service's database, once the service has drained.
    pub async fn close(&self) -> Result<()> {
        if let Some(db) = self.0.db.get() {
            db.close().await.context("cannot close the database")?;
        }
        Ok(())
    }

    /// Serves the callers of the access table over mutual TLS, until shutdown.
    pub fn serve(&self, routes: Routes) -> BoxFuture<'_, Result<()>> {
        let (kind, tls) = (Listener::Internal(self.0.service), self.0.credentials.clone());
        Box::pin(self.listen(kind, routes, tls, |credentials| credentials.internal.clone()))
    }

    /// Serves anyone over TLS, until shutdown. `certificate` is a folder with a `tls.crt` and a
    /// `tls.key` to present in place of the mesh's own.
    pub fn serve_public(
        &self,
        routes: Routes,
        certificate: Option<PathBuf>,
    ) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            if let Some(folder) = certificate {
                let tls = tls::follow(folder, tls::read_public)?;
                return self.listen(Listener::Public, routes, tls, Arc::clone).await;
            }
            let tls = self.0.credentials.clone();
            self.listen(Listener::Public, routes, tls, |credentials| credentials.public.clone())
                .await
        })
    }

    async fn listen<T: Send + Sync + 'static>(
        &self,
        kind: Listener,
        routes: Routes,
        tls: watch::Receiver<T>,
        config: fn(&T) -> Arc<ServerConfig>,
    ) -> Result<()> {
        let peers = self.0.service.needs().iter().map(|&peer| Ok((peer, self.channel(peer)?)));
        let peers = peers.collect::<Result<Vec<_>>>()?;
        let listener = self.0.args.listen.bind()?;
        tracing::info!(address = %listener.local_addr()?, "listening");
        tokio::spawn(self.0.readiness.clone().start_after(peers));
        let routes = routes.add_service(self.0.readiness.clone().health().await).prepare();
        let server = Server { kind, routes, tls, config, shutdown: self.0.shutdown.clone() };
        server.run(listener, self.0.args.drain_timeout.into()).await;
        Ok(())
    }
}

impl Listen {
    fn bind(self) -> Result<TcpListener> {
        let Self::Address(address) = self else {
            let inherited = std::io::stdin().as_fd().try_clone_to_owned()?;
            let listener = std::net::TcpListener::from(inherited);
            listener.local_addr().context("standard input is not a listening socket")?;
            listener.set_nonblocking(true)?;
            return Ok(TcpListener::from_std(listener)?);
        };
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        (socket.bind(address).and_then(|()| socket.listen(4096)))
            .with_context(|| format!("cannot listen on {address}; choose another with --listen"))
    }
}
