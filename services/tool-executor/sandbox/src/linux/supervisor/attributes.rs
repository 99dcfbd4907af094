//! Changes of a file's mode, owner and times.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use libc::c_long;
use rustix::fs::{
    AtFlags, CWD, FileType, Mode, OFlags, Timespec, Timestamps, chmod, fstat, open, openat,
    utimensat,
};
use rustix::io::{Errno, Result};

use super::Places;
use super::notification::{Notification, Reply};

#[rustfmt::skip]
pub const CALLS: &[c_long] = &[
    libc::SYS_fchmod, libc::SYS_fchmodat, libc::SYS_fchown, libc::SYS_fchownat, libc::SYS_utimensat,
    #[cfg(target_arch = "x86_64")] libc::SYS_chmod,
    #[cfg(target_arch = "x86_64")] libc::SYS_chown,
    #[cfg(target_arch = "x86_64")] libc::SYS_lchown,
];
/// No file gets the bits with which it would run as its owner or its group.
const MODE_BITS: u32 = 0o1777;

enum Change {
    Mode(u64),
    Owner(u64, u64),
    /// The address of the two times, or zero for now.
    Times(u64),
}

/// Answers one of [`CALLS`], and returns `None` for any other call.
pub fn answer(call: &Notification, places: &Places) -> Option<Result<Reply>> {
    let ([a, b, c, d, e, _], here) = (call.arguments, libc::AT_FDCWD as u64);
    let (directory, path, flags, change) = match call.number {
        libc::SYS_fchmod => (a, None, 0, Change::Mode(b)),
        libc::SYS_fchmodat => (a, Some(1), 0, Change::Mode(c)),
        libc::SYS_fchown => (a, None, 0, Change::Owner(b, c)),
        libc::SYS_fchownat => (a, Some(1), e, Change::Owner(c, d)),
        libc::SYS_utimensat => (a, (b != 0).then_some(1), d, Change::Times(c)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chmod => (here, Some(0), 0, Change::Mode(b)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chown => (here, Some(0), 0, Change::Owner(b, c)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_lchown => (here, Some(0), libc::AT_SYMLINK_NOFOLLOW as u64, Change::Owner(b, c)),
        _ => return None,
    };
    let file = find(call, directory as i32, path, AtFlags::from_bits_truncate(flags as u32));
    Some(file.and_then(|file| apply(call, &file, change, places)).map(|()| Reply::Succeed))
}

/// Opens the file that a call means, without the right to read or write it.
fn find(
    call: &Notification,
    directory: i32,
    path: Option<usize>,
    flags: AtFlags,
) -> Result<OwnedFd> {
    let (process, handle) = (call.process(), OFlags::PATH | OFlags::CLOEXEC);
    let start = process.join(if directory == libc::AT_FDCWD {
        "cwd".into()
    } else {
        format!("fd/{directory}")
    });
    let start = || open(&start, handle, Mode::empty()).map_err(|_| Errno::BADF);
    let path = path.map(|argument| call.path(argument)).transpose()?;
    let follow =
        if flags.contains(AtFlags::SYMLINK_NOFOLLOW) { OFlags::NOFOLLOW } else { OFlags::empty() };
    let file = match path
        .as_deref()
        .filter(|path| !(flags.contains(AtFlags::EMPTY_PATH) && path.as_os_str().is_empty()))
    {
        None => start()?,
        // The C library names an open file in this way.
        Some(path) if let Ok(own) = path.strip_prefix("/proc/self") => {
            open(process.join(own), handle | follow, Mode::empty())?
        }
        Some(path) if path.is_absolute() => open(path, handle | follow, Mode::empty())?,
        Some(path) => openat(start()?, path, handle | follow, Mode::empty())?,
    };
    call.check_waiting().map(|()| file)
}

fn apply(
    call: &Notification,
    file: &OwnedFd,
    change: Change,
    Places { folder, writable }: &Places,
) -> Result<()> {
    let handle = PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
    let (status, place) = (fstat(file)?, handle.read_link().map_err(|_| Errno::PERM)?);
    let is_under = |root: &Path| place.starts_with(root);
    // Another name of the file could lie in a granted folder. The folder and `/dev/null` are always granted.
    let may_be_shared = writable.len() > 2
        && status.st_nlink > 1
        && FileType::from_raw_mode(status.st_mode) != FileType::Directory;
    let keeps = |given: u64, own: u32| [u32::MAX, own].contains(&(given as u32));
    match change {
        Change::Mode(mode) if is_under(folder) && !may_be_shared => {
            chmod(&handle, Mode::from_raw_mode(mode as u32 & MODE_BITS))
        }
        Change::Owner(user, group)
            if is_under(folder) && keeps(user, status.st_uid) && keeps(group, status.st_gid) =>
        {
            Ok(())
        }
        Change::Times(address)
            if writable.iter().any(|root| is_under(root)) && !is_under(Path::new("/dev")) =>
        {
            utimensat(CWD, &handle, &times(call, address)?, AtFlags::empty())
        }
        _ => Err(Errno::PERM),
    }
}

fn times(call: &Notification, address: u64) -> Result<Timestamps> {
    let numbers = match address {
        0 => vec![0, libc::UTIME_NOW, 0, libc::UTIME_NOW],
        _ => {
            call.read(address, 32)?.as_chunks().0.iter().copied().map(i64::from_ne_bytes).collect()
        }
    };
    let [a, b, c, d] = numbers[..] else { return Err(Errno::FAULT) };
    Ok(Timestamps {
        last_access: Timespec { tv_sec: a, tv_nsec: b },
        last_modification: Timespec { tv_sec: c, tv_nsec: d },
    })
}
