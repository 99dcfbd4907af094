//! The seccomp filter: the ways to other processes and files that Landlock leaves open.

use std::collections::BTreeMap;

use libc::c_long;
use seccompiler::SeccompCmpArgLen::Dword;
use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

/// The versions of Landlock from which it covers truncation and signals.
const LANDLOCK_TRUNCATE: c_long = 3;
const LANDLOCK_SIGNALS: c_long = 6;

#[rustfmt::skip]
const DENIED: &[c_long] = &[
    // Leaving the process group, or the namespaces.
    libc::SYS_setsid, libc::SYS_setpgid, libc::SYS_unshare, libc::SYS_setns,
    // Operations that seccomp would not see.
    libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register,
    // Other processes of the same user.
    libc::SYS_ptrace, libc::SYS_process_vm_readv, libc::SYS_process_vm_writev,
    libc::SYS_process_madvise, libc::SYS_pidfd_getfd, libc::SYS_kcmp, libc::SYS_migrate_pages,
    libc::SYS_move_pages, libc::SYS_ioprio_set, libc::SYS_perf_event_open,
    // What those processes share outside the file system.
    libc::SYS_shmget, libc::SYS_shmat, libc::SYS_shmctl, libc::SYS_msgget, libc::SYS_msgsnd,
    libc::SYS_msgrcv, libc::SYS_msgctl, libc::SYS_semget, libc::SYS_semop, libc::SYS_semtimedop,
    libc::SYS_semctl, libc::SYS_mq_open, libc::SYS_mq_unlink, libc::SYS_add_key,
    libc::SYS_request_key, libc::SYS_keyctl,
    // Watching or opening files by ways that Landlock does not check.
    libc::SYS_inotify_add_watch,
    libc::SYS_fanotify_init, libc::SYS_open_by_handle_at,
    // Parts of the kernel that no tool needs.
    libc::SYS_bpf, libc::SYS_userfaultfd, libc::SYS_syslog,
];

/// Older ways to set times, which no C library uses and newer architectures never had.
#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const DENIED_LEGACY: &[c_long] = &[
    libc::SYS_utime, libc::SYS_utimes, libc::SYS_futimesat,
];
#[cfg(not(target_arch = "x86_64"))]
const DENIED_LEGACY: &[c_long] = &[];

/// Requests that type into a terminal, aim a socket's signals, or set a file's attributes.
const DENIED_IOCTLS: [u64; 5] = [
    0x5412,      // TIOCSTI
    0x8901,      // FIOSETOWN
    0x8902,      // SIOCSPGRP
    0x4008_6602, // FS_IOC_SETFLAGS
    0x401c_5820, // FS_IOC_FSSETXATTR
];
const F_SETOWN_EX: u64 = 15;
const SOCKET_TYPE_MASK: u64 = 0xf;

/// The filter for a kernel with this version of Landlock.
pub fn filter(landlock: c_long, network: bool) -> Result<BpfProgram, BackendError> {
    // A call is denied if any of its rules holds, or if it has none.
    let mut denied: BTreeMap<c_long, Vec<SeccompRule>> =
        DENIED.iter().chain(DENIED_LEGACY).map(|call| (*call, vec![])).collect();
    let mut deny = |call, conditions: &[(u8, SeccompCmpOp, u64)]| {
        let rules = denied.entry(call).or_default();
        if !conditions.is_empty() {
            rules.push(rule(conditions)?);
        }
        Ok::<_, BackendError>(())
    };

    let internet = [(0, Ne, libc::AF_INET as u64), (0, Ne, libc::AF_INET6 as u64)];
    deny(libc::SYS_socket, if network { &internet } else { &[] })?;
    // One of a pair of datagram sockets can still send to any address.
    for kind in [libc::SOCK_DGRAM, libc::SOCK_RAW] {
        deny(libc::SYS_socketpair, &[(1, MaskedEq(SOCKET_TYPE_MASK), kind as u64)])?;
    }
    deny(libc::SYS_socketpair, &[(0, Ne, libc::AF_UNIX as u64)])?;

    let new_user = libc::CLONE_NEWUSER as u64;
    deny(libc::SYS_clone, &[(0, MaskedEq(new_user), new_user)])?;
    for call in [
        libc::SYS_prlimit64,
        libc::SYS_sched_setaffinity,
        libc::SYS_sched_setattr,
        libc::SYS_sched_setparam,
        libc::SYS_sched_setscheduler,
    ] {
        deny(call, &[(0, Ne, 0)])?;
    }
    deny(libc::SYS_setpriority, &[(0, Ne, 0)])?;
    deny(libc::SYS_setpriority, &[(1, Ne, 0)])?;
    for request in DENIED_IOCTLS {
        deny(libc::SYS_ioctl, &[(1, Eq, request)])?;
    }

    if landlock < LANDLOCK_TRUNCATE {
        let mask = (libc::O_TRUNC | libc::O_ACCMODE) as u64;
        for mode in [libc::O_RDONLY, libc::O_ACCMODE] {
            let truncating = (libc::O_TRUNC | mode) as u64;
            deny(libc::SYS_openat, &[(2, MaskedEq(mask), truncating)])?;
            #[cfg(target_arch = "x86_64")]
            deny(libc::SYS_open, &[(1, MaskedEq(mask), truncating)])?;
        }
        deny(libc::SYS_openat2, &[])?;
        deny(libc::SYS_truncate, &[])?;
    }
    if landlock < LANDLOCK_SIGNALS {
        deny(libc::SYS_kill, &[(0, Ne, 0)])?;
        deny(libc::SYS_fcntl, &[(1, Eq, libc::F_SETOWN as u64)])?;
        deny(libc::SYS_fcntl, &[(1, Eq, F_SETOWN_EX)])?;
        for call in [
            libc::SYS_tkill,
            libc::SYS_tgkill,
            libc::SYS_rt_sigqueueinfo,
            libc::SYS_rt_tgsigqueueinfo,
            libc::SYS_pidfd_send_signal,
        ] {
            deny(call, &[])?;
        }
    }
    let refuse = SeccompAction::Errno(libc::EPERM as u32);
    let architecture = std::env::consts::ARCH.try_into()?;
    let rules = SeccompFilter::new(denied, SeccompAction::Allow, refuse, architecture)?;
    Ok(unknown_calls().into_iter().chain(BpfProgram::try_from(rules)?).collect())
}

/// A rule that holds when all of its conditions on 32-bit arguments do.
fn rule(conditions: &[(u8, SeccompCmpOp, u64)]) -> Result<SeccompRule, BackendError> {
    let conditions = conditions
        .iter()
        .map(|(argument, op, value)| SeccompCondition::new(*argument, Dword, op.clone(), *value));
    SeccompRule::new(conditions.collect::<Result<_, _>>()?)
}

/// Answers "no such call" to those that the lists above cannot judge, so that libraries fall
/// back to older ones: `clone3`, whose flags are behind a pointer, and every number from
/// `fchmodat2` up, which takes in future calls and the x32 aliases of present ones.
fn unknown_calls() -> [sock_filter; 4] {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    const FCHMODAT2: u32 = 452;
    let step = |code: u32, k, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0, 0),
        step(BPF_JMP | BPF_JGE, FCHMODAT2, 1, 0),
        step(BPF_JMP | BPF_JEQ, libc::SYS_clone3 as u32, 0, 1),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32, 0, 0),
    ]
}
