//! Counts a group's processes. `RLIMIT_NPROC` cannot: it counts all of a user's, and none of root's.

use std::fs;
use std::time::Duration;

use rustix::process::Pid;

/// The pause between counts starts short, since most programs are brief, and grows, since some idle
/// for days.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// What `/proc/loadavg` says of the machine.
pub(super) struct Load {
    pub tasks: u64,
    newest: u64,
}

pub(super) fn load() -> Option<Load> {
    let text = fs::read_to_string("/proc/loadavg").ok()?;
    let (tasks, newest) = text.trim_end().rsplit_once('/')?.1.split_once(' ')?;
    Some(Load { tasks: tasks.parse().ok()?, newest: newest.parse().ok()? })
}

/// Returns once `group` has more than `processes` members.
pub async fn outgrows(group: Pid, processes: usize) {
    let (mut pause, mut counted_at) = (FIRST_PAUSE, None);
    loop {
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause + FIRST_PAUSE);
        let newest = load().map(|load| load.newest);
        if (newest.is_none() || newest != counted_at) && members(group) > processes {
            return;
        }
        counted_at = newest;
    }
}

fn members(group: Pid) -> usize {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let ids = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<i32>().ok());
    ids.filter(|id| group_of(*id) == Some(group.as_raw_pid())).count()
}

pub fn group_of(process: i32) -> Option<i32> {
    // Kernel threads are in group 0, which `rustix` cannot represent.
    // SAFETY: the call takes no pointer.
    Some(unsafe { libc::getpgid(process) }).filter(|group| *group > 0)
}
