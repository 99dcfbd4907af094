//! The guarantees under fire: runs with read, write and approved tools, while processes are killed
//! and frozen, PostgreSQL crashes and fails over, and the model fails. All of it is judged from outside.
//!
//! A seed fixes the runs and the order of the faults, though not how they interleave. Set
//! `REINS_TEST_SEED` to try another.

mod cluster;
mod disk;
mod failover;
mod outside;
mod person;
mod restore;
mod unattended;
mod verdict;

use std::env;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use tokio::task::JoinSet;
use tokio::time::sleep;

use self::cluster::{Cluster, Fault};
use self::outside::Outside;
use self::person::{Habit, Person};

const BETWEEN_FAULTS: Duration = Duration::from_secs(1);
/// The next fault, and the runs that arrive with it, wait while more runs than this are open. The
/// test would otherwise measure the machine, which also has to run the people and the model.
const MAX_OPEN_RUNS: usize = 500;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL's programs"]
async fn faults_short_lose_no_run_and_repeat_no_write() {
    survives(200, 10, 1, 5).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL's programs, and takes a quarter of an hour with a release build"]
async fn faults_full_lose_no_run_and_repeat_no_write() {
    survives(20_000, 100, 21, 0).await;
}

fn seed() -> u64 {
    env::var("REINS_TEST_SEED").map_or(1, |seed| seed.parse().unwrap())
}

/// Spreads the `runs` of `tenants` over `rounds`, in each of which every fault strikes once. The
/// writes of the first `settling` tenants have `settle`.
async fn survives(runs: usize, tenants: usize, rounds: usize, settling: usize) {
    let seed = seed();
    let mut rng = Rng::with_seed(seed);
    let (outside, mut cluster) = (Arc::new(Outside::start(seed).await), Cluster::start().await);
    let (mut keys, mut gateways) = (Vec::new(), Vec::new());
    for number in 0..tenants {
        let roles = ["admin", "user", "operator", "auditor"];
        let tenant =
            format!("{}-{number}", if number >= settling { "tenant" } else { outside::SETTLING });
        let key = cluster.mesh.create_key(&tenant, "li", &roles).await;
        cluster
            .mesh
            .cli(["apply", "-f", "-"])
            .key(&key)
            .stdin(outside.resources(&tenant))
            .await
            .ok();
        gateways.push(cluster.gateways(&key).await);
        keys.push(key);
    }

    let faults: Vec<Fault> = (0..rounds).flat_map(|_| cluster.every_fault(&mut rng)).collect();
    let (mut people, progress) = (JoinSet::new(), tokio::sync::watch::Sender::new(0));
    let open = tokio::sync::watch::Sender::new(0);
    for number in 0..runs {
        let person = Person::new(
            number,
            Habit::pick(&mut rng),
            gateways[number % tenants].clone(),
            outside.clone(),
        );
        let (arrival, mut progress) = (rng.usize(..faults.len()), progress.subscribe());
        let delay = BETWEEN_FAULTS.mul_f64(rng.f64());
        let open = open.clone();
        people.spawn(async move {
            progress.wait_for(|inflicted| *inflicted >= arrival).await.unwrap();
            sleep(delay).await;
            open.send_modify(|runs| *runs += 1);
            let account = tokio::spawn(person.sees_a_run_through()).await;
            open.send_modify(|runs| *runs -= 1);
            account.unwrap()
        });
    }
    for fault in &faults {
        sleep(BETWEEN_FAULTS).await;
        open.subscribe().wait_for(|runs| *runs <= MAX_OPEN_RUNS).await.unwrap();
        cluster.inflict(*fault).await;
        progress.send_modify(|inflicted| *inflicted += 1);
    }
    cluster.recover().await;

    let mut accounts = people.join_all().await;
    accounts.sort_by_key(|account| account.number);
    let summary = verdict::judge(&cluster.mesh, &keys, &outside, &accounts, settling > 0).await;
    println!("seed {seed}, {} faults: {summary}", faults.len());
}
