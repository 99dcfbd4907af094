//! Keeps what all programs use together under what the machine or the pod has.
//!
//! Each program's own limits add up to far more than that, and the kubelet answers an excess by
//! killing the whole pod. So the totals are measured, and one program is killed in time: the
//! largest of the user who uses the most, in the tenant that does.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process_group};

use crate::Exit;

/// How fast programs can fill memory or disk. The next look comes before they could pass the limit.
const BYTES_PER_SECOND: f64 = 2e9;
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// The most bytes that all programs may use together.
#[derive(Clone, Copy, Debug)]
pub struct Totals {
    pub memory: u64,
    pub disk: u64,
}

impl Default for Totals {
    fn default() -> Self {
        Self { memory: u64::MAX, disk: u64::MAX }
    }
}

/// A program that is running. It is watched until this is dropped.
pub(crate) struct Watched {
    pub tenant: String,
    pub user: String,
    pub group: Pid,
    pub folder: PathBuf,
    pub killed_for: OnceLock<Exit>,
}

#[derive(Clone, Default)]
pub(crate) struct Monitor {
    totals: Totals,
    programs: Arc<Mutex<Vec<Weak<Watched>>>>,
}

impl Monitor {
    pub fn new(totals: Totals) -> Self {
        Self { totals, programs: Arc::default() }
    }

    /// Adds a program. One thread measures them all, and ends when none is left.
    pub fn watch(&self, program: &Arc<Watched>) {
        let mut programs = self.programs.lock().unwrap_or_else(|it| it.into_inner());
        programs.push(Arc::downgrade(program));
        if programs.len() == 1 {
            let monitor = self.clone();
            thread::spawn(move || monitor.run());
        }
    }

    fn run(&self) {
        let mut headroom = self.totals.memory.min(self.totals.disk);
        loop {
            let pause = Duration::from_secs_f64((headroom as f64 / BYTES_PER_SECOND).min(1.0));
            thread::sleep(pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
            let running: Vec<_> = {
                let mut programs = self.programs.lock().unwrap_or_else(|it| it.into_inner());
                programs.retain(|program| program.strong_count() > 0);
                if programs.is_empty() {
                    return;
                }
                programs
                    .iter()
                    .filter_map(Weak::upgrade)
                    .filter(|it| it.killed_for.get().is_none())
                    .collect()
            };
            let members = members();
            let members = |program: &Watched| {
                members.get(&program.group.as_raw_pid()).cloned().unwrap_or_default()
            };
            let size = |program: &Watched, fields| {
                members(program).iter().map(|it| memory_of(it, fields)).sum::<u64>()
            };
            let is_close =
                running.iter().map(|it| size(it, RESIDENT)).sum::<u64>() > self.totals.memory;
            let memory =
                |program: &Watched| size(program, if is_close { PROPORTIONAL } else { RESIDENT });
            let disk = |program: &Watched| {
                let unlinked =
                    members(program).iter().map(|process| unlinked_files(process)).sum::<u64>();
                folder_size(&program.folder) + unlinked
            };
            headroom = enforce(&running, self.totals.memory, memory, Exit::OutOfMemory)
                .min(enforce(&running, self.totals.disk, disk, Exit::OutOfDisk));
        }
    }
}

/// Kills programs until the rest fit `limit`, and returns the room that is left.
fn enforce(
    programs: &[Arc<Watched>],
    limit: u64,
    measure: impl Fn(&Watched) -> u64,
    exit: Exit,
) -> u64 {
    let mut sizes: Vec<_> = programs.iter().map(|program| (program, measure(program))).collect();
    loop {
        let mut tenants = HashMap::<&str, u64>::new();
        sizes
            .iter()
            .for_each(|(program, size)| *tenants.entry(&program.tenant).or_default() += size);
        if let Some(room) = limit.checked_sub(tenants.values().sum()) {
            return room;
        }
        let mut users = HashMap::<(&str, &str), u64>::new();
        sizes
            .iter()
            .for_each(|(it, size)| *users.entry((&it.tenant, &it.user)).or_default() += size);
        sizes.sort_by_key(|(it, size)| {
            (tenants[&*it.tenant], users[&(&*it.tenant, &*it.user)], *size)
        });
        let Some((offender, _)) = sizes.pop() else { return 0 };
        let _ = offender.killed_for.set(exit);
        let _ = kill_process_group(offender.group, Signal::KILL);
    }
}

/// The folders in `/proc` of each process group's members.
fn members() -> HashMap<i32, Vec<PathBuf>> {
    let mut groups = HashMap::<_, Vec<_>>::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let id = entry.file_name().to_str().and_then(|name| name.parse::<i32>().ok());
        if let Some(group) = id.and_then(crate::kernel::group_of) {
            groups.entry(group).or_default().push(entry.path());
        }
    }
    groups
}

/// A file in `/proc`, and its lines for the memory that the kernel cannot simply drop.
type Fields = (&'static str, [&'static str; 2]);
/// Cheap to read, but counts the pages that a fork shares once for each process.
const RESIDENT: Fields = ("status", ["RssAnon:", "RssShmem:"]);
const PROPORTIONAL: Fields = ("smaps_rollup", ["Pss_Anon:", "Pss_Shmem:"]);

fn memory_of(process: &Path, (file, names): Fields) -> u64 {
    let Ok(text) = fs::read_to_string(process.join(file)) else {
        // A process can hide its mappings, but not its status.
        return if file == RESIDENT.0 { 0 } else { memory_of(process, RESIDENT) };
    };
    let lines = text.lines().filter(|line| names.iter().any(|name| line.starts_with(name)));
    lines.filter_map(|line| line.split_whitespace().nth(1)?.parse::<u64>().ok()).sum::<u64>() << 10
}

/// The size of the files that a process has open and that are in no folder.
fn unlinked_files(process: &Path) -> u64 {
    let files = fs::read_dir(process.join("fd")).into_iter().flatten().flatten();
    let files = files.filter_map(|file| fs::metadata(file.path()).ok());
    files.filter(|file| file.is_file() && file.nlink() == 0).map(|file| file.blocks() * 512).sum()
}

fn folder_size(folder: &Path) -> u64 {
    let (mut size, mut unread) = (0, vec![folder.to_owned()]);
    while let Some(folder) = unread.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let Ok(metadata) = entry.metadata() else { continue };
            size += metadata.blocks() * 512;
            if metadata.is_dir() {
                unread.push(entry.path());
            }
        }
    }
    size
}
