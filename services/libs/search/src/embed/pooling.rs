//! How a model's token vectors become one. A model that does more than Reins can is refused, since
//! its vectors would look right and be wrong.

use std::fs;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use reins_encoder::Pooling;
use serde_json::Value;

pub(super) const MODULES_FILE: &str = "modules.json";
pub(super) const POOLING_FILE: &str = "1_Pooling/config.json";
const REMEDY: &str = "serve it and set --embedding-url";

pub(super) fn read(folder: &Path) -> anyhow::Result<Pooling> {
    for module in read_json(folder, MODULES_FILE)?.as_array().into_iter().flatten() {
        let kind =
            module["type"].as_str().unwrap_or_default().rsplit('.').next().unwrap_or_default();
        let is_known = matches!(kind, "Transformer" | "Pooling" | "Normalize");
        ensure!(is_known, "it has a {kind} layer, which Reins cannot run; {REMEDY}");
    }
    let config = read_json(folder, POOLING_FILE)?;
    // sentence-transformers has written the mode's name since 5.4, and a flag for each before.
    let modes: Vec<&str> = match &config["pooling_mode"] {
        Value::String(mode) => vec![mode],
        Value::Array(modes) => modes.iter().filter_map(Value::as_str).collect(),
        _ => {
            let flags = config.as_object().into_iter().flatten().filter(|(_, on)| **on == true);
            flags.filter_map(|(flag, _)| flag.strip_prefix("pooling_mode_")).collect()
        }
    };
    match modes[..] {
        [] | ["mean" | "mean_tokens"] => Ok(Pooling::Mean),
        ["cls" | "cls_token"] => Ok(Pooling::FirstToken),
        _ => bail!("it pools by {}, which Reins cannot; {REMEDY}", modes.join(" and ")),
    }
}

/// A file that a model may lack.
pub(super) fn read_json(folder: &Path, name: &str) -> anyhow::Result<Value> {
    let Ok(bytes) = fs::read(folder.join(name)) else { return Ok(Value::Null) };
    serde_json::from_slice(&bytes).with_context(|| format!("its {name} is not JSON"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(name: &str, json: &str) -> Result<Pooling, String> {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("1_Pooling")).unwrap();
        fs::write(folder.path().join(name), json).unwrap();
        super::read(folder.path()).map_err(|error| error.to_string())
    }

    #[test]
    fn both_forms_are_read_and_what_is_not_implemented_is_refused() {
        for json in [
            r#"{"pooling_mode": "cls"}"#,
            r#"{"pooling_mode_cls_token": true, "include_prompt": true}"#,
        ] {
            assert_eq!(read(POOLING_FILE, json), Ok(Pooling::FirstToken));
        }
        assert_eq!(read(POOLING_FILE, r#"{"pooling_mode": ["mean"]}"#), Ok(Pooling::Mean));
        assert!(
            read(POOLING_FILE, r#"{"pooling_mode_max_tokens": true}"#)
                .unwrap_err()
                .contains("max_tokens")
        );
        assert!(
            read(POOLING_FILE, r#"{"pooling_mode": "lasttoken"}"#)
                .unwrap_err()
                .contains("lasttoken")
        );
        let dense = r#"[{"type": "sentence_transformers.models.Dense"}]"#;
        assert!(read(MODULES_FILE, dense).unwrap_err().contains("Dense layer"));
    }
}
