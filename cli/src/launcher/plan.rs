//! Each service's socket and settings.

use std::collections::BTreeMap;
use std::env;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use reins_mesh::Service;
use tokio::net::TcpSocket;
use tokio::process::{Child, Command};

use super::Options;
use crate::error::BadInput;
use crate::home::Home;

/// All that it takes to start one service, any number of times.
pub struct Plan {
    pub service: Service,
    pub address: SocketAddr,
    /// Settings that hold no secret.
    pub env: BTreeMap<&'static str, String>,
    postgres: Option<String>,
    program: PathBuf,
    /// Stays open here, so that the port is kept and callers queue while the service restarts.
    socket: TcpListener,
    /// For the gateway, where it serves the console, and the socket that reserves that port.
    console: Option<(SocketAddr, Option<TcpSocket>)>,
}

impl Plan {
    /// The plans of the built-in services, and the address at which a client finds the gateway.
    pub fn all(home: &Home, options: &Options) -> Result<(Vec<Self>, SocketAddr)> {
        let is_postgres =
            |url: &String| url.starts_with("postgres://") || url.starts_with("postgresql://");
        ensure!(
            options.database.iter().all(is_postgres),
            BadInput("--database takes a postgres:// URL; leave it out to use SQLite".into())
        );
        let is_replaced =
            |service: &Service| options.replacements.iter().any(|(s, _)| s == service);
        let mut plans = Vec::new();
        for service in Service::ALL.into_iter().filter(|service| !is_replaced(service)) {
            plans.push(Self::new(service, home, options)?);
        }

        let built_in = plans.iter().map(|plan| (plan.service, plan.address.to_string()));
        let mut peers: BTreeMap<Service, Vec<String>> = BTreeMap::new();
        for (service, address) in
            built_in.chain(options.replacements.clone()).chain(options.replicas.clone())
        {
            peers.entry(service).or_default().push(address);
        }
        peers.remove(&Service::Gateway);
        let peers: Vec<_> =
            peers.iter().map(|(name, all)| format!("{name}={}", all.join(","))).collect();
        for plan in &mut plans {
            plan.env.insert("REINS_PEERS", peers.join(" "));
        }

        let gateway = plans.iter().find(|plan| plan.service == Service::Gateway);
        let gateway = gateway.context("the gateway cannot be replaced")?.address;
        Ok((plans, reachable(gateway)))
    }

    fn new(service: Service, home: &Home, options: &Options) -> Result<Self> {
        let listen = match service {
            Service::Gateway => options.listen,
            _ => (Ipv4Addr::LOCALHOST, 0).into(),
        };
        let socket = bind(listen).map_err(|error| {
            BadInput(format!(
                "cannot listen on {listen}: {error}; choose another address with --listen"
            ))
        })?;

        let mut paths = vec![
            ("REINS_HOME", home.root().to_owned()),
            ("REINS_TLS_DIR", home.certs().join(service.name())),
            ("REINS_METRICS_TARGET_FILE", home.metrics().join(format!("{service}.json"))),
        ];
        let has_database = service != Service::ToolExecutor;
        if has_database && options.database.is_none() {
            paths.push(("REINS_DATABASE", home.data().join(format!("{service}.db"))));
        }
        match service {
            Service::Gateway => paths.push(("REINS_ADMIN_KEY_FILE", home.admin_key())),
            Service::Runtime | Service::ToolRegistry => {
                paths.push(("REINS_SECRETS_KEY_FILE", home.secrets_key()));
            }
            Service::Memory if env::var_os("REINS_VECTOR_DIR").is_none() => {
                paths.push(("REINS_VECTOR_DIR", home.data().join("vectors")));
            }
            _ => {}
        }
        let mut env: BTreeMap<_, _> =
            paths.into_iter().map(|(name, path)| (name, path.display().to_string())).collect();
        env.insert("REINS_METRICS_LISTEN", "127.0.0.1:0".into());

        // Six processes share these cores, and idle workers that look for work cost CPU time.
        let threads = (crate::cores() / 2).max(1).to_string();
        let defaults =
            options.defaults.iter().copied().chain([("REINS_THREADS", threads.as_str())]);
        let unset = defaults.filter(|(name, _)| env::var_os(name).is_none());
        env.extend(unset.map(|(name, value)| (name, value.to_owned())));

        let postgres = if has_database { options.database.clone() } else { None };
        let picks_console =
            service == Service::Gateway && env::var_os("REINS_CONSOLE_LISTEN").is_none();
        Ok(Self {
            service,
            address: socket.local_addr()?,
            env,
            postgres,
            program: env::current_exe()?,
            socket,
            console: picks_console.then(reserve_port).transpose()?,
        })
    }

    /// Starts the process. It exits by itself when the returned lifeline closes.
    pub fn spawn(&self) -> Result<(Child, UnixStream)> {
        let (lifeline, far_end) = UnixStream::pair()?;
        let mut command = Command::new(&self.program);
        command
            .args(["serve", self.service.name(), "--listen", "inherit", "--supervised"])
            .args(self.console.iter().map(|(address, _)| format!("--console-listen={address}")))
            .env_remove("REINS_API_KEY")
            .env_remove("REINS_DATABASE")
            .envs(&self.env)
            .envs(self.postgres.iter().map(|url| ("REINS_DATABASE", url)))
            .stdin(OwnedFd::from(self.socket.try_clone()?))
            .stdout(OwnedFd::from(far_end))
            // Ctrl-C then reaches only the launcher, which stops the services in order.
            .process_group(0)
            .kill_on_drop(true);
        let child =
            command.spawn().with_context(|| format!("cannot run {}", self.program.display()))?;
        Ok((child, lifeline))
    }
}

fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(4096)?.into_std()
}

/// Picks a loopback port that stays the same across restarts. On Linux, a socket that is bound and
/// does not listen keeps the port from being picked again, and still lets the service bind it.
fn reserve_port() -> std::io::Result<(SocketAddr, Option<TcpSocket>)> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
    Ok((socket.local_addr()?, cfg!(target_os = "linux").then_some(socket)))
}

fn reachable(mut address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    address
}

pub fn parse_listen(text: &str) -> Result<SocketAddr, &'static str> {
    let first = text.to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    first.ok_or("expected HOST:PORT, as in 127.0.0.1:7443")
}

pub fn parse_member(text: &str) -> Result<(Service, String), String> {
    let (name, address) = text.split_once('=').ok_or("expected SERVICE=HOST:PORT")?;
    Ok((parse_inner(name)?, parse_address(address)?))
}

/// Any service but the gateway.
pub fn parse_inner(name: &str) -> Result<Service, String> {
    let inner: Vec<_> = Service::ALL.into_iter().filter(|s| *s != Service::Gateway).collect();
    inner.iter().copied().find(|service| service.name() == name).ok_or_else(|| {
        let names: Vec<_> = inner.iter().map(|service| service.name()).collect();
        crate::document::unknown("service behind the gateway", name, &names)
    })
}

pub fn parse_address(text: &str) -> Result<String, String> {
    match text.rsplit_once(':').map(|(_, port)| port.parse::<u16>()) {
        Some(Ok(_)) if !text.contains(['/', ' ']) => Ok(text.to_owned()),
        _ => Err(format!("`{text}` is not HOST:PORT")),
    }
}
