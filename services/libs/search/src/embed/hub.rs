//! Downloads a model from the Hugging Face hub.

use std::fs::File;
use std::path::Path;

use anyhow::Context;
use reqwest::StatusCode;
use tokio::fs;
use tokio::io::AsyncWriteExt;

use super::bert::{OPTIONAL_FILES, REQUIRED_FILES, WEIGHTS};
use super::http_client;

/// Fills `folder` with the files of `model`. The weights come last and each file appears whole,
/// so a folder that has weights is complete.
pub(super) async fn download(hub: &str, model: &str, folder: &Path) -> anyhow::Result<()> {
    fs::create_dir_all(folder.join("1_Pooling"))
        .await
        .with_context(|| format!("cannot create {}; set --embedding-cache", folder.display()))?;
    // Services on one machine share the folder: one downloads, and the others wait here.
    let lock = File::create(folder.join(".lock"))?;
    while let Err(error) = lock.try_lock() {
        if let std::fs::TryLockError::Error(error) = error {
            return Err(error.into());
        }
        tokio::time::sleep(std::time::Duration::from_millis(250)).await;
    }
    if folder.join(WEIGHTS).exists() {
        return Ok(());
    }

    let client = http_client();
    for name in OPTIONAL_FILES.iter().chain(&REQUIRED_FILES) {
        let url = format!("{}/{model}/resolve/main/{name}", hub.trim_end_matches('/'));
        let response = client.reaching(&url.parse()?)?.get(url).send().await?;
        if response.status() == StatusCode::NOT_FOUND && OPTIONAL_FILES.contains(name) {
            continue;
        }
        let mut response = response.error_for_status()?;
        let partial = folder.join(".partial");
        let mut file = fs::File::create(&partial).await?;
        while let Some(chunk) = response.chunk().await? {
            file.write_all(&chunk).await?;
        }
        file.flush().await?;
        file.sync_all().await?;
        fs::rename(partial, folder.join(name)).await?;
    }
    Ok(())
}
