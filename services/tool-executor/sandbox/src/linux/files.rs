//! The Landlock ruleset: which files a program reaches, and that it signals only its own kin.

use std::io;
use std::os::fd::OwnedFd;

use landlock::{
    ABI, Access, AccessFs, PathBeneath, Ruleset, RulesetAttr, RulesetCreatedAttr, Scope,
};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};

use crate::grants::Grant;

/// The newest rights that are used. An older kernel enforces those that it knows, and seccomp
/// covers the rest.
const RIGHTS: ABI = ABI::V6;

pub fn ruleset(grants: &[Grant]) -> io::Result<OwnedFd> {
    let mut ruleset = Ruleset::default()
        .handle_access(AccessFs::from_all(RIGHTS))
        .and_then(|ruleset| ruleset.scope(Scope::from_all(RIGHTS)))
        .and_then(Ruleset::create)
        .map_err(io::Error::other)?;
    for grant in grants {
        // The path was checked without links. One that has appeared since is not followed.
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let path = openat2(CWD, &grant.path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
        let access = match grant.writable {
            true => AccessFs::from_all(RIGHTS) & !(AccessFs::MakeBlock | AccessFs::MakeChar),
            false => AccessFs::from_read(RIGHTS),
        };
        ruleset = ruleset.add_rule(PathBeneath::new(path, access)).map_err(io::Error::other)?;
    }
    Option::from(ruleset).ok_or_else(|| io::Error::other("the kernel made no Landlock ruleset"))
}
