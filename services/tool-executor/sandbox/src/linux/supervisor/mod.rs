//! Answers the system calls that Landlock cannot judge by their path, through seccomp's user
//! notification.
//!
//! A program could change a call's arguments after they were checked. So the supervisor either makes
//! the call itself, on a file that it has opened and checked, or lets the kernel go on with a call
//! that Landlock will judge.

mod attributes;
mod filter;
mod notification;
mod shared_memory;

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

use self::filter::Filter;
use self::notification::{Notification, Reply};
use crate::grants::Grant;

/// Where a program may change what.
struct Places {
    folder: PathBuf,
    /// Every writable path, including `folder`.
    writable: Vec<PathBuf>,
}

/// A thread that supervises one program and its descendants, until this is dropped.
pub struct Supervisor {
    _lifeline: UnixStream,
}

/// What the program's process needs to put itself under a supervisor.
pub struct Enrolment {
    filter: Filter,
    socket: UnixStream,
}

impl Supervisor {
    pub fn start(folder: &Path, grants: &[Grant]) -> io::Result<(Self, Enrolment)> {
        let writable =
            grants.iter().filter(|grant| grant.writable).map(|grant| grant.path.clone()).collect();
        let places = Places { folder: folder.to_owned(), writable };
        let (own, theirs) = UnixStream::pair()?;
        let enrolment = Enrolment { filter: Filter::new(), socket: theirs.try_clone()? };
        std::thread::Builder::new()
            .name("supervisor".into())
            .spawn(move || supervise(&own, &places))?;
        Ok((Self { _lifeline: theirs }, enrolment))
    }
}

impl Enrolment {
    /// It makes system calls only, and so may run between `fork` and `exec`.
    pub fn enrol(&self) -> io::Result<()> {
        let Some(listener) = self.filter.install()? else { return Ok(()) };
        let descriptors = [listener.as_fd()];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        sendmsg(&self.socket, &[IoSlice::new(b".")], &mut control, SendFlags::empty())?;
        Ok(())
    }
}

fn receive_listener(socket: &UnixStream) -> Option<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    rustix::io::retry_on_intr(|| {
        recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)
    })
    .ok()?;
    control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    })
}

fn supervise(socket: &UnixStream, places: &Places) {
    let Some(listener) = receive_listener(socket) else { return };
    loop {
        let mut watched =
            [PollFd::new(&listener, PollFlags::IN), PollFd::new(socket, PollFlags::IN)];
        match poll(&mut watched, None) {
            Err(Errno::INTR) => {}
            Ok(_) if watched[0].revents() == PollFlags::IN && watched[1].revents().is_empty() => {
                // It fails if a signal has interrupted the call meanwhile.
                if let Ok(call) = Notification::receive(listener.as_fd()) {
                    let reply = attributes::answer(&call, places)
                        .unwrap_or_else(|| shared_memory::answer(&call, &places.folder));
                    call.reply(reply.unwrap_or_else(Reply::Fail));
                }
            }
            _ => return,
        }
    }
}
