//! Signs as Standard Webhooks does, with a key that only a service with the tenant's secrets has.

use base64::Engine;
use base64::engine::DecodePaddingMode;
use base64::engine::general_purpose::{GeneralPurpose, PAD};
use reins_mesh::error;
use reins_proto::v1::SignWebhookRequest;
use ring::hmac;
use tonic::{Code, Status};

use super::Api;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    PAD.with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

impl Api {
    pub(super) async fn sign(
        &self,
        tenant: &str,
        request: &SignWebhookRequest,
    ) -> Result<Vec<Vec<u8>>, Status> {
        let SignWebhookRequest { secret, host, content } = request;
        let value = self.runtime.catalog.secrets().reveal(tenant, secret, host).await?;
        signatures(value.expose(), content).ok_or_else(|| {
            let message = format!(
                "the secret `{secret}` must be `whsec_` and then 24 to 64 bytes in base64, such as \
                 those of `openssl rand -base64 32`"
            );
            error::status(Code::FailedPrecondition, "NO_SIGNING_KEY", message)
        })
    }
}

/// A signature for each of the keys, unless one is malformed.
fn signatures(keys: &str, content: &[u8]) -> Option<Vec<Vec<u8>>> {
    let sign = |key: &str| {
        let key = BASE64.decode(key.strip_prefix("whsec_").unwrap_or(key)).ok();
        let key = key.filter(|key| (24..=64).contains(&key.len()))?;
        Some(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), content).as_ref().to_vec())
    };
    keys.split_whitespace().map(sign).collect::<Option<Vec<_>>>().filter(|all| !all.is_empty())
}

#[test]
fn every_key_signs_and_a_weak_one_spoils_all() {
    let key = |byte, length| format!("whsec_{}", BASE64.encode(vec![byte; length]));
    let both = signatures(&format!("{} {}\n", key(1, 32), key(2, 24)), b"body").unwrap();
    assert_eq!(both[1..], signatures(&key(2, 24), b"body").unwrap());
    assert_ne!(both[0], both[1]);
    for weak in [format!("{} {}", key(1, 32), key(2, 8)), "password!".into(), " ".into()] {
        assert_eq!(signatures(&weak, b"body"), None);
    }
}
