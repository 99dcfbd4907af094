//! Downloads a model from the Hugging Face hub.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, ensure};
use reqwest::StatusCode;
use ring::digest::{self, SHA256};
use tokio::fs;
use tokio::io::AsyncWriteExt;

use super::bert::{OPTIONAL_FILES, REQUIRED_FILES, WEIGHTS};
use super::{DEFAULT_MODEL, EmbeddingArgs, http_client};

/// The commit of the default model, and the SHA-256 of each of its files.
const DEFAULT_REVISION: &str = "e8f8c211226b894fcb81acc59f3b34ba3efd5f42";
const DEFAULT_DIGESTS: [(&str, &str); 6] = [
    ("1_Pooling/config.json", "4be450dde3b0273bb9787637cfbd28fe04a7ba6ab9d36ac48e92b11e350ffc23"),
    ("config.json", "6300193cb75e01cf80c96decef7187dfb33094d97cc1490b7ead6ff134476e4e"),
    ("model.safetensors", "eaa086f0ffee582aeb45b36e34cdd1fe2d6de2bef61f8a559a1bbc9bd955917b"),
    ("modules.json", "8f4b264b80206c830bebbdcae377e137925650a433b689343a63bdc9b3145460"),
    (
        "sentence_bert_config.json",
        "70f4448f31320443fe3557cacea5abf2dcc4915dda8c80646bec9f3bb0aa5a1f",
    ),
    ("tokenizer.json", "2c3387be76557bd40970cec13153b3bbf80407865484b209e655e5e4729076b8"),
];

/// Fills `folder` with the files of the model. The weights come last and each file appears whole,
/// so a folder that has weights is complete.
pub(super) async fn download(args: &EmbeddingArgs, folder: &Path) -> anyhow::Result<()> {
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

    let (client, hub, model) =
        (http_client(), args.embedding_hub.trim_end_matches('/'), &args.embedding_model);
    let (revision, digests) = if model == DEFAULT_MODEL {
        (DEFAULT_REVISION, &DEFAULT_DIGESTS[..])
    } else {
        ("main", &[][..])
    };
    for name in OPTIONAL_FILES.iter().chain(&REQUIRED_FILES) {
        let expected = digests.iter().find(|(file, _)| file == name).map(|(_, digest)| *digest);
        let url = format!("{hub}/{model}/resolve/{revision}/{name}");
        let mut request = client.reaching(&url.parse()?)?.get(url);
        // `reqwest` drops the token at a redirect to another host.
        if let Some(token) = args.embedding_hub_token.as_deref().filter(|token| !token.is_empty()) {
            request = request.bearer_auth(token.trim());
        }
        let response = request.send().await?;
        if response.status() == StatusCode::NOT_FOUND
            && OPTIONAL_FILES.contains(name)
            && expected.is_none()
        {
            continue;
        }
        let mut response = response.error_for_status()?;
        let partial = folder.join(".partial");
        let mut file = fs::File::create(&partial).await?;
        let mut digest = digest::Context::new(&SHA256);
        while let Some(chunk) = response.chunk().await? {
            digest.update(&chunk);
            file.write_all(&chunk).await?;
        }
        let is_intact = expected.is_none_or(|expected| expected == hex::encode(digest.finish()));
        ensure!(is_intact, "the hub's {name} does not have the expected checksum");
        file.flush().await?;
        file.sync_all().await?;
        fs::rename(partial, folder.join(name)).await?;
    }
    Ok(())
}
