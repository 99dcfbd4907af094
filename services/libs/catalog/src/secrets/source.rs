//! Values that an operator supplies outside the database, and what any value must look like.

use std::path::Path;

use reins_proto::v1::Secret;

const MAX_VALUE_BYTES: usize = 64 << 10;

/// The value of a secret that lives in a file or a variable. `None` for a stored one.
pub(super) async fn read(secret: &Secret) -> Option<Result<String, String>> {
    let text = match (secret.file.as_str(), secret.env.as_str()) {
        ("", "") => return None,
        ("", name) => std::env::var(name).map_err(|_| {
            format!("set the variable {name}, to text, for the runtime and the tool registry")
        }),
        (path, _) => read_file(path).await.map_err(|problem| format!("{path}: {problem}")),
    };
    Some(text.and_then(|text| {
        // Editors and `echo` add these unseen.
        let value = text.trim_start_matches('\u{feff}').trim_end();
        check(value).map(|()| value.to_owned())
    }))
}

async fn read_file(path: &str) -> Result<String, String> {
    if !Path::new(path).is_absolute() {
        return Err("give an absolute path, since services have their own working folders".into());
    }
    let about = tokio::fs::metadata(path).await.map_err(|error| error.to_string())?;
    if !about.is_file() || about.len() > MAX_VALUE_BYTES as u64 {
        return Err("it must be a regular file of at most 64 KiB".into());
    }
    tokio::fs::read_to_string(path).await.map_err(|error| error.to_string())
}

pub(super) fn check(value: &str) -> Result<(), String> {
    if value.is_empty() {
        Err("the value is empty".into())
    } else if value.len() > MAX_VALUE_BYTES {
        Err("the value is larger than 64 KiB".into())
    } else if value.contains('\0') {
        Err("the value holds a NUL character; it must be UTF-8 text".into())
    } else {
        Ok(())
    }
}
