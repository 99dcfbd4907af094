//! What a mesh's processes and files take, as Linux and SQLite report it.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use reins::launcher::Record;

use crate::mesh::Mesh;

/// What one process takes, or several together.
#[derive(Default)]
pub struct Usage {
    /// The program's own pages count once for each process.
    pub resident_mib: f64,
    /// Pages that the processes share count once in all.
    pub proportional_mib: f64,
    pub peak_resident_mib: f64,
    /// Without mapped files, whose pages the kernel can drop.
    pub anonymous_mib: f64,
    pub cpu: Duration,
    pub descriptors: usize,
}

impl Usage {
    /// The launcher's and each service's, by name.
    pub fn of_each(mesh: &Mesh) -> Result<BTreeMap<String, Self>> {
        let services = Record::read_all(&mesh.home).into_iter().map(|it| (it.name, it.pid));
        let launcher = mesh.launcher.id().map(|pid| ("launcher".to_owned(), pid));
        services.chain(launcher).map(|(name, pid)| Ok((name, Self::of(pid)?))).collect()
    }

    pub fn total(each: &BTreeMap<String, Self>) -> Self {
        each.values().fold(Self::default(), |sum, one| Self {
            resident_mib: sum.resident_mib + one.resident_mib,
            proportional_mib: sum.proportional_mib + one.proportional_mib,
            peak_resident_mib: sum.peak_resident_mib + one.peak_resident_mib,
            anonymous_mib: sum.anonymous_mib + one.anonymous_mib,
            cpu: sum.cpu + one.cpu,
            descriptors: sum.descriptors + one.descriptors,
        })
    }

    pub fn of(pid: u32) -> Result<Self> {
        let read = |file| fs::read_to_string(format!("/proc/{pid}/{file}"));
        let (status, maps, stat) = (read("status")?, read("smaps_rollup")?, read("stat")?);
        // The 14th and 15th fields are user and system time, in ticks of 10 ms.
        let ticks = stat.split(' ').skip(13).take(2).map(str::parse::<u32>);
        Ok(Self {
            resident_mib: mib(&status, "VmRSS:")?,
            proportional_mib: mib(&maps, "Pss:")?,
            peak_resident_mib: mib(&status, "VmHWM:")?,
            anonymous_mib: mib(&status, "RssAnon:")?,
            cpu: Duration::from_millis(10) * ticks.sum::<Result<u32, _>>()?,
            descriptors: fs::read_dir(format!("/proc/{pid}/fd"))?.count(),
        })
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
