//! The other side of Standard Webhooks.

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::hmac;

use super::Mesh;

const KEY: &[u8] = b"thirty-two bytes, only for tests";

/// Stores the secret `signing` for webhooks on this machine, and for triggers.
pub async fn store_signing_key(mesh: &Mesh) {
    let set = mesh.cli(["secrets", "set", "signing", "--host", "127.0.0.1", "--host", "trigger"]);
    set.stdin(format!("whsec_{}", BASE64_STANDARD.encode(KEY))).await.ok();
}

pub fn signature(id: &str, timestamp: &str, body: &str) -> String {
    let tag = hmac::sign(
        &hmac::Key::new(hmac::HMAC_SHA256, KEY),
        format!("{id}.{timestamp}.{body}").as_bytes(),
    );
    format!("v1,{}", BASE64_STANDARD.encode(tag))
}
