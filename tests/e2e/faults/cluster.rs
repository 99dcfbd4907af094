//! Two replicas of each service on PostgreSQL, and the harm that can be done to them.

use std::net::TcpListener;
use std::time::Duration;

use fastrand::Rng;
use reins::client::Context;
use reins_store::testing::Server;
use rustix::process::{Pid, kill_process};
use tokio::net::TcpSocket;
use tokio::task::{JoinSet, block_in_place};
use tokio::time::sleep;

use crate::support::*;

/// Shorter than the longest freeze, so that some frozen runtimes lose their runs and some do not.
const LEASE: &str = "3s";
const LONGEST_FREEZE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Kill(Member),
    Freeze(Member, Duration),
    CrashDatabase,
    /// The primary crashes, and a synchronous standby is promoted.
    FailOver,
}

#[derive(Clone, Copy, Debug)]
pub enum Member {
    /// The launcher's process, which the launcher restarts.
    First(&'static str),
    /// An index into `Cluster::seconds`.
    Second(usize),
}

struct Second {
    service: &'static str,
    listener: TcpListener,
    process: Process,
}

pub struct Cluster {
    seconds: Vec<Second>,
    thaws: JoinSet<()>,
    pub mesh: Mesh,
    pub database: Server,
}

impl Cluster {
    pub async fn start() -> Self {
        let database = Server::start();
        let mut builder = Mesh::builder().env("REINS_LEASE", LEASE);
        builder = builder.env("REINS_DATABASE", database.url());
        // A second memory would need a Qdrant server.
        let doubled = SERVICES.into_iter().filter(|service| *service != "memory");
        let sockets: Vec<_> = doubled.map(|it| (it, TcpSocket::new_v4().unwrap())).collect();
        for (service, socket) in &sockets {
            socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
            if *service == "gateway" {
                continue;
            }
            let address = socket.local_addr().unwrap();
            builder = builder.args(["--replica".into(), format!("{service}={address}")]);
        }

        let (mesh, mut seconds) = (builder.start().await, Vec::new());
        for (service, socket) in sockets {
            let listener = socket.listen(1024).unwrap().into_std().unwrap();
            let process = mesh.replica(service, &listener, &[]);
            seconds.push(Second { service, listener, process });
        }
        Self { seconds, thaws: JoinSet::new(), mesh, database }
    }

    pub async fn gateways(&self, key: &str) -> [Connection; 2] {
        let second = self.seconds.iter().find(|second| second.service == "gateway").unwrap();
        let context = Context {
            server: Some(second.listener.local_addr().unwrap().to_string()),
            api_key: Some(key.to_owned()),
            ca: Some(self.mesh.home.ca()),
            ..Context::default()
        };
        let second = eventually("the second gateway", async || context.connect().await.ok());
        [self.mesh.connect_as(key).await, second.await]
    }

    /// A kill and a freeze for each process, and a crash and a failover of the database, in random order.
    pub fn every_fault(&self, rng: &mut Rng) -> Vec<Fault> {
        let firsts = SERVICES.into_iter().map(Member::First);
        let mut faults = vec![Fault::CrashDatabase, Fault::FailOver];
        for member in firsts.chain((0..self.seconds.len()).map(Member::Second)) {
            let time = LONGEST_FREEZE.mul_f64(rng.f64());
            faults.extend([Fault::Kill(member), Fault::Freeze(member, time)]);
        }
        rng.shuffle(&mut faults);
        faults
    }

    /// A kill for each process of some services, in random order.
    pub fn kills_of(&self, services: &[&str], rng: &mut Rng) -> Vec<Fault> {
        let mut faults = self.every_fault(rng);
        faults.retain(|fault| match *fault {
            Fault::Kill(Member::First(service)) => services.contains(&service),
            Fault::Kill(Member::Second(index)) => services.contains(&self.seconds[index].service),
            _ => false,
        });
        faults
    }

    /// Returns before the fault is over, so that faults overlap.
    pub async fn inflict(&mut self, fault: Fault) {
        match fault {
            Fault::CrashDatabase => block_in_place(|| self.database.crash_and_restart()),
            Fault::FailOver => block_in_place(|| {
                self.database.start_synchronous_standby();
                self.database.promote_standby();
            }),
            Fault::Kill(first @ Member::First(_)) => signal(self.pid(first).await, Signal::KILL),
            Fault::Kill(Member::Second(index)) => {
                let Second { service, listener, process } = &mut self.seconds[index];
                process.kill();
                *process = self.mesh.replica(service, listener, &[]);
            }
            Fault::Freeze(member, time) => {
                let pid = self.pid(member).await;
                signal(pid, Signal::STOP);
                self.thaws.spawn(async move {
                    sleep(time).await;
                    // It may have been killed meanwhile.
                    let _ = kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::CONT);
                });
            }
        }
    }

    /// Waits out the last faults. No process may have died of its own accord.
    pub async fn recover(&mut self) {
        while self.thaws.join_next().await.is_some() {}
        self.mesh.ready().await;
        for Second { service, process, .. } in &mut self.seconds {
            assert!(!process.has_exited(), "the second {service} exited");
            assert!(!process.stderr().contains("panicked"), "the second {service} panicked");
        }
        assert!(!self.mesh.logs().contains("panicked"));
        assert!(!self.database.log().contains("deadlock detected"));
    }

    async fn pid(&self, member: Member) -> u32 {
        match member {
            Member::Second(index) => self.seconds[index].process.pid(),
            Member::First(service) => {
                let alive =
                    async || Some(self.mesh.service(service).pid).filter(|it| is_alive(*it));
                eventually("a restart", alive).await
            }
        }
    }
}
