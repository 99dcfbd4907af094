//! Finds the files to add, and matches them with a collection's documents.
//!
//! A document is named by its path within the folder that was given. It also remembers where its file
//! was, so that another folder's file of the same name does not replace it, and so that `--prune`
//! removes only what came from the folders at hand.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use reins_proto::v1::Document;
use ring::digest::{SHA256, digest};
use walkdir::{DirEntry, WalkDir};

use super::convert::Format;
use crate::error::BadInput;

pub struct File {
    /// As the user would write it.
    pub path: PathBuf,
    /// The absolute path.
    pub origin: String,
    pub name: String,
    pub format: Format,
    /// The folder that was given, unless the file itself was.
    folder: Option<PathBuf>,
}

#[derive(Default)]
pub struct Found {
    pub files: Vec<File>,
    /// The paths that cannot be added, each with its cause.
    pub failures: Vec<(PathBuf, String)>,
    /// The files in folders that are of no known format.
    pub skipped: Vec<PathBuf>,
    /// The folders that were given, and the places that they have moved from.
    folders: BTreeSet<PathBuf>,
}

impl Found {
    pub fn at(paths: &[PathBuf]) -> Result<Self, BadInput> {
        let mut found = Self::default();
        for path in paths {
            let unreadable = |error| BadInput(format!("cannot read {}: {error}", path.display()));
            let absolute = path.canonicalize().map_err(unreadable)?;
            if absolute.is_dir() {
                found.add_folder(path, &absolute);
            } else if let Some(format) = Format::of(path) {
                let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
                let origin = absolute.to_string_lossy().into_owned();
                found.files.push(File { path: path.clone(), origin, name, format, folder: None });
            } else {
                let cause = "it is not named as Markdown, text, HTML, PDF or Word";
                found.failures.push((path.clone(), cause.into()));
            }
        }
        let mut seen = HashSet::new();
        found.files.retain(|file| seen.insert(file.origin.clone()));
        Ok(found)
    }

    fn add_folder(&mut self, folder: &Path, absolute: &Path) {
        // Word keeps a file whose name starts with `~$` beside each one that is open.
        let is_hidden = |entry: &DirEntry| {
            let name = entry.file_name().to_string_lossy();
            entry.depth() > 0 && (name.starts_with('.') || name.starts_with("~$"))
        };
        let walk = WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter();
        for entry in walk.filter_entry(|entry| !is_hidden(entry)) {
            match entry {
                Ok(entry) if entry.file_type().is_dir() => {}
                Ok(entry) => self.add_within(folder, absolute, entry.into_path()),
                Err(error) => {
                    self.failures.push((error.path().unwrap_or(folder).into(), error.to_string()))
                }
            }
        }
        self.folders.insert(absolute.into());
    }

    fn add_within(&mut self, folder: &Path, absolute: &Path, path: PathBuf) {
        let Some(format) = Format::of(&path) else { return self.skipped.push(path) };
        let within = path.strip_prefix(folder).unwrap_or(&path);
        let (name, origin) =
            (within.to_string_lossy().into(), absolute.join(within).to_string_lossy().into());
        self.files.push(File { path, origin, name, format, folder: Some(absolute.into()) });
    }

    /// Gives each file the name of its existing document, or else a name that is free. Returns the
    /// names that had to be made longer.
    pub fn settle_names(&mut self, known: &[Document]) -> Vec<String> {
        let by_origin = HashMap::<_, _>::from_iter(known.iter().map(|it| (&*it.origin, &it.name)));
        let by_name = HashMap::<_, _>::from_iter(known.iter().map(|it| (&*it.name, it)));
        self.folders.extend(self.former_folders(&by_name));
        let (mut taken, mut lengthened) = (HashSet::new(), Vec::new());
        for file in &mut self.files {
            if let Some(&name) = by_origin.get(&*file.origin) {
                file.name.clone_from(name);
                continue;
            }
            let is_replaced = |document: &&Document| {
                let origin = Path::new(&document.origin);
                let is_ours =
                    file.folder.is_none() || self.folders.iter().any(|it| origin.starts_with(it));
                document.origin.is_empty() || (is_ours && is_missing(origin))
            };
            let is_free =
                |name: &str| !taken.contains(name) && by_name.get(name).is_none_or(is_replaced);
            if !is_free(&file.name) {
                // Parent folders are added to the name, one at a time, until it is free.
                let ends = file.origin.rmatch_indices('/').map(|(at, _)| &file.origin[at + 1..]);
                let longer = ends.filter(|it| it.len() > file.name.len()).find(|it| is_free(it));
                file.name = longer.unwrap_or(&file.origin).to_owned();
                lengthened.push(file.name.clone());
            }
            taken.insert(file.name.clone());
        }
        lengthened
    }

    /// The places that the folders have moved from. Such a place is gone, and it had the same name or
    /// mostly the same files. One file of the same name, such as a README, shows nothing.
    fn former_folders(&self, by_name: &HashMap<&str, &Document>) -> Vec<PathBuf> {
        let mut votes = HashMap::<&Path, i64>::new();
        for file in &self.files {
            let Some((folder, document)) = file.folder.as_ref().zip(by_name.get(&*file.name))
            else {
                continue;
            };
            let Some(former) = document.origin.strip_suffix(&file.name).map(Path::new) else {
                continue;
            };
            if former.is_absolute() && is_missing(former) {
                let is_same = former.file_name() == folder.file_name()
                    || file.read().is_ok_and(|(_, digest)| digest == document.digest);
                *votes.entry(former).or_default() += if is_same { 1 } else { -1 };
            }
        }
        votes.into_iter().filter(|(_, votes)| *votes > 0).map(|(former, _)| former.into()).collect()
    }

    /// The documents that came from these folders, and whose files are gone.
    pub fn gone(&self, known: &[Document]) -> Vec<String> {
        let names = HashSet::<_>::from_iter(self.files.iter().map(|file| &file.name));
        let is_gone = |document: &&Document| {
            let origin = Path::new(&document.origin);
            !names.contains(&document.name)
                && self.folders.iter().any(|it| origin.starts_with(it))
                && is_missing(origin)
        };
        known.iter().filter(is_gone).map(|document| document.name.clone()).collect()
    }
}

impl File {
    /// Its bytes, and their hash.
    pub fn read(&self) -> Result<(Vec<u8>, String)> {
        let (metadata, most) = (self.path.metadata()?, self.format.most_mib());
        ensure!(metadata.is_file(), "it is no ordinary file");
        ensure!(metadata.len() <= most << 20, "it is larger than {most} MiB; split it");
        let bytes = std::fs::read(&self.path)?;
        let digest = hex::encode(digest(&SHA256, &bytes));
        Ok((bytes, digest))
    }
}

/// A path that may not be looked at is not missing.
fn is_missing(path: &Path) -> bool {
    matches!(path.try_exists(), Ok(false))
}
