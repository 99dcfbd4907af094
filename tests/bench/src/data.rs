//! Data sets: a folder for each, with JSON Lines files.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;

/// The records of `name.jsonl` in each of `sets`. There is at least one.
pub fn read<T: DeserializeOwned>(data: &Path, sets: &[&str], name: &str) -> Result<Vec<T>> {
    let mut all = Vec::new();
    for set in sets {
        let file = data.join(set).join(name).with_extension("jsonl");
        let found = records(&file)?;
        ensure!(!found.is_empty(), "{} is empty", file.display());
        all.extend(found);
    }
    Ok(all)
}

pub fn records<T: DeserializeOwned>(file: &Path) -> Result<Vec<T>> {
    let cannot = || format!("cannot read {}", file.display());
    let text = fs::read_to_string(file).with_context(cannot)?;
    text.lines().map(|line| serde_json::from_str(line).with_context(cannot)).collect()
}

/// What a folder holds, by name.
pub fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let listing =
        fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?;
    let mut paths = listing.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}
