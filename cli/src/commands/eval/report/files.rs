//! The reports that are written to files, for a pull request or a CI server.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Markdown;
use crate::error::BadInput;

#[derive(clap::Args)]
pub struct Reports {
    /// Also write a JUnit XML report
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Also write a Markdown report
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
}

impl Reports {
    /// Writes empty reports, so that a wrong path is found before the experiment is paid for.
    pub fn check(&self) -> Result<()> {
        self.save(String::new, |_| {})
    }

    /// Writes those that were asked for.
    pub fn save(
        &self,
        junit: impl FnOnce() -> String,
        markdown: impl FnOnce(&mut Markdown),
    ) -> Result<()> {
        if let Some(path) = &self.junit {
            save(path, &junit())?;
        }
        if let Some(path) = &self.markdown {
            let mut page = Markdown::default();
            markdown(&mut page);
            save(path, &page.0)?;
        }
        Ok(())
    }
}

fn save(path: &Path, text: &str) -> Result<()> {
    let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
    let written = folder.and_then(|()| fs::write(path, text));
    Ok(written.map_err(|error| BadInput(format!("cannot write {}: {error}", path.display())))?)
}
