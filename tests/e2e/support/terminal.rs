//! A command on a pseudo-terminal, answered as a person would.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::FromRawFd;
use std::process::Child;
use std::ptr::null_mut;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Cli, eventually};

/// The command is killed on drop.
pub struct Terminal {
    child: Child,
    keyboard: File,
    screen: Arc<Mutex<Vec<u8>>>,
    /// How much of the screen has been expected so far.
    seen: usize,
}

impl Terminal {
    pub fn start(cli: Cli) -> Self {
        let (keyboard, device) = open();
        let mut command = cli.env("NO_COLOR", "1").into_command();
        command
            .stdin(device.try_clone().unwrap())
            .stdout(device.try_clone().unwrap())
            .stderr(device);
        let screen = Arc::<Mutex<Vec<u8>>>::default();
        let (mut output, shown) = (keyboard.try_clone().unwrap(), screen.clone());
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = output.read(&mut buffer) {
                shown.lock().extend(&buffer[..count]);
            }
        });
        Self { child: command.spawn().unwrap(), keyboard, screen, seen: 0 }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Waits for the next appearance of `text`, and returns what came before it.
    pub async fn expect(&mut self, text: &str) -> String {
        let before = eventually(&format!("{text:?} on the terminal"), async || {
            let screen = self.screen.lock();
            let unseen = String::from_utf8_lossy(&screen[self.seen..]);
            unseen.split_once(text).map(|(before, _)| before.to_owned())
        })
        .await;
        self.seen += before.len() + text.len();
        before
    }

    pub async fn answer(&mut self, prompt: &str, typed: &str) {
        self.expect(prompt).await;
        self.keyboard.write_all(typed.as_bytes()).unwrap();
    }

    pub async fn exit(&mut self) -> i32 {
        eventually("an exit", async || self.child.try_wait().unwrap()).await.code().unwrap_or(-1)
    }
}

#[allow(unsafe_code, reason = "the standard library has no pseudo-terminals")]
fn open() -> (File, File) {
    let (mut ours, mut theirs) = (0, 0);
    // SAFETY: the call only writes the two descriptors, which nothing else then owns.
    unsafe {
        assert_eq!(libc::openpty(&mut ours, &mut theirs, null_mut(), null_mut(), null_mut()), 0);
        (File::from_raw_fd(ours), File::from_raw_fd(theirs))
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- the terminal\n{}", String::from_utf8_lossy(&self.screen.lock()));
        }
    }
}
