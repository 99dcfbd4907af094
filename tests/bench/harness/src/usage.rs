//! What a mesh's processes and files take, as Linux and SQLite report it.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use reins::launcher::Record;

use crate::mesh::Mesh;

/// Sums over the launcher and the six services.
#[derive(Default)]
pub struct Usage {
    /// The program's own pages count once for each process.
    pub resident_mib: f64,
    /// Pages that the processes share count once in all.
    pub proportional_mib: f64,
    pub peak_resident_mib: f64,
    pub cpu: Duration,
    pub descriptors: usize,
}

impl Usage {
    pub fn of(mesh: &Mesh) -> Result<Self> {
        let services = Record::read_all(&mesh.home).into_iter().map(|service| service.pid);
        let mut sum = Self::default();
        for pid in services.chain(mesh.launcher.id()) {
            let read = |file| fs::read_to_string(format!("/proc/{pid}/{file}"));
            let (status, maps) = (read("status")?, read("smaps_rollup")?);
            sum.resident_mib += mib(&status, "VmRSS:")?;
            sum.peak_resident_mib += mib(&status, "VmHWM:")?;
            sum.proportional_mib += mib(&maps, "Pss:")?;
            sum.descriptors += fs::read_dir(format!("/proc/{pid}/fd"))?.count();
            // The 14th and 15th fields are user and system time, in ticks of 10 ms.
            for ticks in read("stat")?.split(' ').skip(13).take(2) {
                sum.cpu += Duration::from_millis(10) * ticks.parse::<u32>()?;
            }
        }
        Ok(sum)
    }
}

fn mib(table: &str, key: &str) -> Result<f64> {
    let line = table.lines().find_map(|line| line.strip_prefix(key)).context("no such line")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}

/// The size of the SQLite databases, with their indexes and without their write-ahead logs.
pub fn stored_bytes(mesh: &Mesh) -> Result<i64> {
    let mut bytes = 0;
    for file in fs::read_dir(mesh.home.data())? {
        let path = file?.path();
        if path.extension().is_some_and(|it| it == "db") {
            let size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
            let database = rusqlite::Connection::open(path)?;
            bytes += database.query_row(size, [], |row| row.get::<_, i64>(0))?;
        }
    }
    Ok(bytes)
}
