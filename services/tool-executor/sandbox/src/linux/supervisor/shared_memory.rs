//! Gives each program a `/dev/shm` of its own, which is a hidden folder within its working folder.
//! POSIX semaphores are files there, and Python's `multiprocessing` needs them.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::Path;

use libc::c_long;
use rustix::fs::{
    AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, fstat, linkat, mkdir, openat, openat2,
    unlinkat,
};
use rustix::io::{Errno, Result};

use super::notification::{Notification, Reply};

const FOLDER: &str = ".shm";
#[rustfmt::skip]
pub const NAMING: &[c_long] = &[
    #[cfg(target_arch = "x86_64")] libc::SYS_link,
    #[cfg(target_arch = "x86_64")] libc::SYS_unlink,
    #[cfg(not(target_arch = "x86_64"))] libc::SYS_linkat,
    #[cfg(not(target_arch = "x86_64"))] libc::SYS_unlinkat,
];
/// Each call, and which of its arguments has the flags. The path comes before that.
#[rustfmt::skip]
pub const OPENING: &[(c_long, usize)] = &[
    (libc::SYS_openat, 2),
    #[cfg(target_arch = "x86_64")] (libc::SYS_open, 1),
];

pub fn answer(call: &Notification, folder: &Path) -> Result<Reply> {
    let name = |argument| -> Option<OsString> {
        let path = call.path(argument).ok()?;
        if path.parent()? != Path::new("/dev/shm") {
            return None;
        }
        path.file_name().map(Into::into)
    };
    if let Some((_, flags)) = OPENING.iter().find(|(number, _)| *number == call.number) {
        let Some(name) = name(flags - 1) else { return Ok(Reply::Continue) };
        return open(
            &directory(folder)?,
            name,
            OFlags::from_bits_truncate(call.arguments[*flags] as u32),
        );
    }
    let (first, second) = if cfg!(target_arch = "x86_64") { (0, 1) } else { (1, 3) };
    let Some(old) = name(first) else { return Ok(Reply::Continue) };
    let directory = directory(folder)?;
    match call.number == NAMING[0] {
        true => {
            linkat(&directory, old, &directory, name(second).ok_or(Errno::XDEV)?, AtFlags::empty())?
        }
        false => unlinkat(&directory, old, AtFlags::empty())?,
    }
    Ok(Reply::Succeed)
}

/// The program can put anything under the folder's name, so no link is followed.
fn directory(folder: &Path) -> Result<OwnedFd> {
    let path = folder.join(FOLDER);
    // It fails if the folder is there already.
    let _ = mkdir(&path, Mode::RWXU);
    openat2(
        CWD,
        path,
        OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS,
    )
}

fn open(directory: &OwnedFd, name: OsString, asked: OFlags) -> Result<Reply> {
    let passed_on = asked & (OFlags::CREATE | OFlags::EXCL | OFlags::TRUNC);
    let flags = passed_on | OFlags::RDWR | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = openat(directory, name, flags, Mode::RUSR | Mode::WUSR)?;
    match FileType::from_raw_mode(fstat(&file)?.st_mode) {
        FileType::RegularFile => Ok(Reply::File(file, asked.contains(OFlags::CLOEXEC))),
        _ => Err(Errno::ACCESS),
    }
}
