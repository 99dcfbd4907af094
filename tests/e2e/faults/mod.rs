//! The guarantees under fire: runs with read, write and approved tools, while processes are killed
//! and frozen, PostgreSQL crashes, and the model fails. All of it is judged from outside.
//!
//! A seed fixes the runs and the order of the faults, though not how they interleave. Set
//! `REINS_TEST_SEED` to try another.

mod cluster;
mod database;
mod disk;
mod outside;
mod person;
mod restore;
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

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL's programs"]
async fn faults_short_lose_no_run_and_repeat_no_write() {
    survives(200, 1).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL's programs, and takes minutes"]
async fn faults_full_lose_no_run_and_repeat_no_write() {
    survives(2000, 5).await;
}

/// Spreads `runs` over `rounds`, in each of which every fault strikes once.
async fn survives(runs: usize, rounds: usize) {
    let seed = env::var("REINS_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut rng = Rng::with_seed(seed);
    let (outside, mut cluster) = (Arc::new(Outside::start(seed).await), Cluster::start().await);
    cluster.mesh.apply(&outside.resources()).await;
    let gateways = cluster.gateways().await;

    let faults: Vec<Fault> = (0..rounds).flat_map(|_| cluster.every_fault(&mut rng)).collect();
    let (mut people, span) = (JoinSet::new(), BETWEEN_FAULTS * faults.len() as u32);
    for number in 0..runs {
        let person = Person::new(number, Habit::pick(&mut rng), gateways.clone(), outside.clone());
        let arrival = span.mul_f64(rng.f64());
        people.spawn(async move {
            sleep(arrival).await;
            person.sees_a_run_through().await
        });
    }
    for fault in &faults {
        sleep(BETWEEN_FAULTS).await;
        cluster.inflict(*fault).await;
    }
    cluster.recover().await;

    let accounts = people.join_all().await;
    let summary = verdict::judge(&cluster.mesh, &outside, &accounts).await;
    println!("seed {seed}, {} faults: {summary}", faults.len());
}
