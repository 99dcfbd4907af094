//! Replicas on PostgreSQL: what they cost, and how soon they get over a death and a failover.

use std::env;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use reins::launcher::Record;
use reins_store::testing::Server;
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Child;
use tokio::time::{sleep, timeout};

use crate::mesh::{self, Mesh};
use crate::stand_in;
use crate::tenant::User;
use crate::timing::{many, percentile};
use crate::usage::Usage;

const TRIALS: usize = 5;

#[derive(Clone, Copy, clap::Subcommand)]
pub enum Benchmark {
    /// CPU per step on 4 runtimes, 3 gateways and 100 tenants, against one of each
    Cost,
    /// The time from a signal to a runtime until another has its runs
    Takeover,
    /// The time from a standby's promotion until a run answers
    Failover,
}

struct Cluster {
    /// The replicas beside the launcher's own, with their services and addresses.
    replicas: Vec<(&'static str, String, Child)>,
    mesh: Mesh,
    database: Server,
}

impl Benchmark {
    pub async fn measure(self, reins: &Path) -> Result<()> {
        let url = stand_in::serve_apart().await?;
        match self {
            Self::Cost => {
                let [one, many] =
                    [cost(reins, &url, 1, 1, 1).await?, cost(reins, &url, 4, 3, 100).await?];
                for (whose, one, many) in
                    [("Reins", one.0, many.0), ("With PostgreSQL", one.0 + one.1, many.0 + many.1)]
                {
                    println!(
                        "{whose}: {many:.2?} against {one:.2?} a step, {:.2}×",
                        many.div_duration_f64(one)
                    );
                }
            }
            Self::Takeover => {
                for (name, signal) in [("SIGKILL", Signal::KILL), ("SIGTERM", Signal::TERM)] {
                    report(
                        name,
                        many(TRIALS, 1, async || takeover(reins, &url, signal).await).await?,
                    );
                }
            }
            Self::Failover => report(
                "a first answer",
                many(TRIALS, 1, async || failover(reins, &url).await).await?,
            ),
        }
        Ok(())
    }
}

fn report(what: &str, mut times: Vec<Duration>) {
    let (median, slowest) = (percentile(&mut times, 50), percentile(&mut times, 99));
    println!("{what}: median {median:.2?}, slowest {slowest:.2?}, {TRIALS} trials");
}

/// The CPU time of a step in Reins and in PostgreSQL, while 300 runs wait on a model.
async fn cost(
    reins: &Path,
    url: &str,
    runtimes: usize,
    gateways: usize,
    tenants: usize,
) -> Result<(Duration, Duration)> {
    const RUNS: usize = 300;
    const STEPS: u32 = 40;
    let (cluster, mut users) = (Cluster::start(reins, runtimes, gateways).await?, Vec::new());
    let addresses: Vec<_> =
        cluster.replicas.iter().filter(|it| it.0 == "gateway").map(|it| &it.1).collect();
    for number in 0..tenants {
        let mut user = cluster.mesh.user(&format!("t{number}"), "li", url).await?;
        if let Some(address) = addresses.get(number % gateways) {
            user.context.server = Some((*address).clone());
            user.context.ca = Some(cluster.mesh.home.ca());
            user.gateway = user.context.connect().await?;
        }
        many(runtimes, 1, async || user.run("steps=1").await).await?;
        users.push(user);
    }
    let (before, prompt) = (cluster.cpu()?, format!("steps={STEPS} delay=500"));
    let run = async |(number, user): (usize, &User)| {
        sleep(Duration::from_millis(number as u64 * 500 / RUNS as u64)).await;
        user.run(&prompt).await
    };
    try_join_all(users.iter().cycle().take(RUNS).enumerate().map(run)).await?;
    let (after, steps) = (cluster.cpu()?, RUNS as u32 * STEPS);
    let moved = "SELECT COUNT(*) FROM reins_runtime.work WHERE epoch > 0";
    ensure!(cluster.database.run(moved) == "0", "runs were taken over, and no process died");
    Ok(((after.0 - before.0) / steps, (after.1 - before.1) / steps))
}

async fn takeover(reins: &Path, url: &str, signal: Signal) -> Result<Duration> {
    let mut cluster = Cluster::start(reins, 2, 1).await?;
    let user = cluster.mesh.user("acme", "li", url).await?;
    many(100, 10, async || user.start("delay=600000").await).await?;
    let owners = "SELECT COUNT(DISTINCT owner) + COUNT(*) - COUNT(owner) FROM reins_runtime.work";
    ensure!(cluster.database.run(owners) == "2", "the runs are not on both runtimes");

    let second = cluster.replicas[0].2.id().and_then(|id| Pid::from_raw(id as i32));
    let start = Instant::now();
    kill_process(second.context("the second runtime has ended")?, signal)?;
    cluster.replicas[0].2.wait().await?;
    while cluster.database.run(owners) != "1" {
        sleep(Duration::from_millis(10)).await;
    }
    Ok(start.elapsed())
}

async fn failover(reins: &Path, url: &str) -> Result<Duration> {
    let mut cluster = Cluster::start(reins, 2, 1).await?;
    let user = cluster.mesh.user("acme", "li", url).await?;
    cluster.database.start_synchronous_standby();
    user.run("steps=1").await?;
    let start = Instant::now();
    cluster.database.promote_standby();
    while !matches!(timeout(Duration::from_secs(5), user.run("steps=1")).await, Ok(Ok(()))) {
        ensure!(start.elapsed() < Duration::from_secs(60), "no run has answered for a minute");
        sleep(Duration::from_millis(50)).await;
    }
    Ok(start.elapsed())
}

impl Cluster {
    async fn start(reins: &Path, runtimes: usize, gateways: usize) -> Result<Self> {
        let (database, mut sockets, mut flags) = (Server::start(), Vec::new(), Vec::new());
        for service in [vec!["runtime"; runtimes - 1], vec!["gateway"; gateways - 1]].concat() {
            let socket = TcpListener::bind("127.0.0.1:0")?;
            if service == "runtime" {
                flags.push(format!("--replica=runtime={}", socket.local_addr()?));
            }
            sockets.push((service, socket));
        }
        let url = database.url();
        let settings = [("REINS_DATABASE", &*url), ("REINS_EMBEDDING_MODEL", "off")];
        let mesh = Mesh::start_with(&env::temp_dir(), reins, &settings, &flags, None).await?;

        let mut replicas = Vec::new();
        for (service, socket) in sockets {
            let first = Record::read_all(&mesh.home).into_iter().find(|it| it.name == service);
            let mut serve = mesh::command(reins, &mesh.folder);
            serve
                .args(["serve", service, "--listen", "inherit"])
                .envs(first.context("no such service")?.env);
            serve.envs(settings).env_remove("REINS_METRICS_TARGET_FILE").stderr(Stdio::null());
            let address = socket.local_addr()?.to_string();
            replicas.push((service, address, serve.stdin(OwnedFd::from(socket)).spawn()?));
        }
        // A replica that was late to answer is avoided for five seconds.
        sleep(Duration::from_secs(6)).await;
        Ok(Self { replicas, mesh, database })
    }

    fn cpu(&self) -> Result<(Duration, Duration)> {
        let mut own = Usage::total(&Usage::of_each(&self.mesh)?).cpu;
        for (.., replica) in &self.replicas {
            own += Usage::of(replica.id().context("a replica has ended")?)?.cpu;
        }
        Ok((own, Duration::from_millis(10 * self.database.cpu_ticks())))
    }
}
