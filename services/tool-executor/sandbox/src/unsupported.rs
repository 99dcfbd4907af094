//! Stands for `linux` on systems that cannot confine a program.

use std::io;

use rustix::process::Pid;
use tokio::process::Command;

use crate::grants::Grant;

pub enum Kernel {}

pub enum Guard {}

impl Kernel {
    pub fn detect() -> Result<Self, String> {
        Err(format!("Landlock and seccomp need Linux, and this is {}", std::env::consts::OS))
    }

    pub fn confine(
        &self,
        _: &mut Command,
        _folder: &std::path::Path,
        _: &[Grant],
        _network: bool,
    ) -> io::Result<Guard> {
        match *self {}
    }
}

pub async fn outgrows(_group: Pid, _processes: usize) {
    std::future::pending().await
}

pub fn group_of(_process: i32) -> Option<i32> {
    None
}
