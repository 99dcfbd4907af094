//! The programs' working folders.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::Duration;

/// A younger folder may be one whose owner is about to lock it.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);
const PREFIX: &str = "reins-call-";

/// The parent of all working folders. Several executors may share it.
pub struct Folders {
    root: PathBuf,
    swept: Once,
}

/// One program's folder, which is removed on drop.
pub struct Folder {
    path: PathBuf,
    /// Tells other executors that the folder is in use.
    _lock: File,
}

impl Folders {
    pub fn new(root: PathBuf) -> Self {
        Self { root, swept: Once::new() }
    }

    pub fn create(&self) -> io::Result<Folder> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.root)?;
        // The default is under /tmp, where anyone could have made it first.
        let owner = fs::symlink_metadata(&self.root)?.uid();
        if owner != rustix::process::geteuid().as_raw() && owner != 0 {
            let root = self.root.display();
            return Err(io::Error::other(format!("{root} belongs to another user")));
        }
        self.swept.call_once(|| self.sweep());
        let path = tempfile::Builder::new().prefix(PREFIX).tempdir_in(&self.root)?.keep();
        let lock = File::open(&path)?;
        lock.lock()?;
        Ok(Folder { path: path.canonicalize()?, _lock: lock })
    }

    /// Removes what an executor left behind when it was killed.
    fn sweep(&self) {
        for entry in fs::read_dir(&self.root).into_iter().flatten().flatten() {
            let age = entry.metadata().ok().and_then(|data| data.modified().ok()?.elapsed().ok());
            if entry.file_name().to_string_lossy().starts_with(PREFIX)
                && age > Some(ABANDONED_AFTER)
                && File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok())
            {
                remove(&entry.path());
            }
        }
    }
}

impl Folder {
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // Most folders are empty. Any other may be large, so a blocking thread takes it.
        if fs::remove_dir(&self.path).is_err() {
            let path = std::mem::take(&mut self.path);
            match tokio::runtime::Handle::try_current() {
                Ok(runtime) => drop(runtime.spawn_blocking(move || remove(&path))),
                Err(_) => remove(&path),
            }
        }
    }
}

/// A failure leaves the folder to a later sweep.
fn remove(path: &Path) {
    if fs::remove_dir_all(path).is_ok() {
        return;
    }
    // The program may have made folders that their owner cannot enter.
    let mut folders = vec![path.to_owned()];
    while let Some(folder) = folders.pop() {
        let _ = fs::set_permissions(&folder, fs::Permissions::from_mode(0o700));
        let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
        let inner = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        folders.extend(inner.map(|entry| entry.path()));
    }
    let _ = fs::remove_dir_all(path);
}
