//! Finds the files to add, and matches them with a collection's documents.
//!
//! A document is named by its path within the folder that was given. It also remembers where its file
//! was, so that another folder's file of the same name does not replace it, and so that `--prune`
//! removes only what came from the folders at hand.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use reins_proto::v1::Document;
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
}

#[derive(Default)]
pub struct Found {
    pub files: Vec<File>,
    /// The paths that cannot be added, each with its cause.
    pub failures: Vec<(PathBuf, String)>,
    /// The files in folders that are of no known format.
    pub skipped: Vec<PathBuf>,
    /// The folders that were read whole, and the places that they have moved from.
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
                found.files.push(File { path: path.clone(), origin, name, format });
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
        let failures = self.failures.len();
        for entry in walk.filter_entry(|entry| !is_hidden(entry)) {
            match entry {
                Ok(entry) if entry.file_type().is_dir() => {}
                Ok(entry) => self.add_within(folder, absolute, entry.into_path()),
                Err(error) => {
                    self.failures.push((error.path().unwrap_or(folder).into(), error.to_string()))
                }
            }
        }
        if self.failures.len() == failures {
            self.folders.insert(absolute.into());
        }
    }

    fn add_within(&mut self, folder: &Path, absolute: &Path, path: PathBuf) {
        let Some(format) = Format::of(&path) else { return self.skipped.push(path) };
        let within = path.strip_prefix(folder).unwrap_or(&path);
        let (name, origin) =
            (within.to_string_lossy().into(), absolute.join(within).to_string_lossy().into());
        self.files.push(File { path, origin, name, format });
    }

    /// Gives each file the name of its document, or one that no other file's has.
    pub fn settle_names(&mut self, known: &[Document]) {
        let by_origin = HashMap::<_, _>::from_iter(known.iter().map(|it| (&*it.origin, &it.name)));
        let by_name = HashMap::<_, _>::from_iter(known.iter().map(|it| (&*it.name, &*it.origin)));
        let mut taken = HashSet::new();
        for file in &mut self.files {
            if let Some(&name) = by_origin.get(&*file.origin) {
                file.name.clone_from(name);
                continue;
            }
            let is_free = |name: &str| {
                !taken.contains(name)
                    && by_name.get(name).is_none_or(|origin| !Path::new(origin).exists())
            };
            // Ever more of the path tells two files apart.
            let ends = file.origin.rmatch_indices('/').map(|(at, _)| &file.origin[at + 1..]);
            if !is_free(&file.name) {
                let longer = ends.filter(|it| it.len() > file.name.len()).find(|it| is_free(it));
                file.name = longer.unwrap_or(&file.origin).to_owned();
            }
            taken.insert(file.name.clone());

            let is_in_folder = self
                .folders
                .iter()
                .any(|folder| folder.join(&file.name) == Path::new(&file.origin));
            let former =
                by_name.get(&*file.name).and_then(|origin| origin.strip_suffix(&file.name));
            if let (Some(former), true) = (former.map(Path::new), is_in_folder)
                && former.is_absolute()
                && !former.exists()
            {
                self.folders.insert(former.into());
            }
        }
    }

    /// The documents that came from these folders, and whose files are gone.
    pub fn gone(&self, known: &[Document]) -> Vec<String> {
        let names = HashSet::<_>::from_iter(self.files.iter().map(|file| &file.name));
        let is_gone = |document: &&Document| {
            let origin = Path::new(&document.origin);
            !names.contains(&document.name)
                && !origin.exists()
                && self.folders.iter().any(|it| origin.starts_with(it))
        };
        known.iter().filter(is_gone).map(|document| document.name.clone()).collect()
    }
}
