//! Signatures as in Standard Webhooks. The runtime makes them, since the gateway holds no secrets.

use base64::prelude::{BASE64_STANDARD, Engine};
use reins_catalog::Report;
use reins_mesh::Channel;
use reins_proto::v1::SignWebhookRequest;
use reins_proto::v1::runtime_service_client::RuntimeServiceClient;
use ring::digest::{SHA256, digest};
use tonic::{Code, Status};

use crate::backend::own_request;

pub(crate) const ID: &str = "webhook-id";
pub(crate) const TIMESTAMP: &str = "webhook-timestamp";
pub(crate) const SIGNATURE: &str = "webhook-signature";

/// A tenant's secret, and the host that it must be bound to.
pub(crate) struct SigningKey {
    pub secret: String,
    host: String,
}

/// What a signature covers.
#[derive(Default)]
pub(crate) struct Signed<'a> {
    pub id: &'a str,
    pub timestamp: &'a str,
    pub body: &'a [u8],
}

impl SigningKey {
    pub fn compile(secret: String, host: String, report: &mut Report) -> Self {
        if secret.is_empty() {
            let host = host.trim_start_matches("http://");
            report.invalid(
                "secret",
                format!("is required; store a key with `reins secrets set NAME --host {host}`"),
            );
        }
        Self { secret, host }
    }

    /// The value of the header [`SIGNATURE`].
    pub async fn sign(
        &self,
        runtime: &Channel,
        tenant: &str,
        signed: &Signed<'_>,
    ) -> Result<String, Status> {
        let content = [signed.id.as_bytes(), signed.timestamp.as_bytes(), signed.body].join(&b'.');
        let asked =
            SignWebhookRequest { secret: self.secret.clone(), host: self.host.clone(), content };
        let request = own_request(tenant, asked);
        let signatures =
            match RuntimeServiceClient::new(runtime.clone()).sign_webhook(request).await {
                Err(status)
                    if matches!(status.code(), Code::Unimplemented | Code::PermissionDenied) =>
                {
                    let problem =
                        "the runtime does not serve SignWebhook, which webhooks and triggers need";
                    return Err(Status::failed_precondition(problem));
                }
                response => response?.into_inner().signatures,
            };
        Ok(Vec::from_iter(signatures.iter().map(|it| format!("v1,{}", BASE64_STANDARD.encode(it))))
            .join(" "))
    }

    /// Whether one of the signatures in `header` is by one of the secret's keys.
    pub async fn verify(
        &self,
        runtime: &Channel,
        tenant: &str,
        signed: &Signed<'_>,
        header: &str,
    ) -> Result<bool, Status> {
        // Digests are compared, so that timing reveals nothing about the signature.
        let blind = |signature: &str| digest(&SHA256, signature.as_bytes()).as_ref().to_vec();
        let expected =
            Vec::from_iter(self.sign(runtime, tenant, signed).await?.split_whitespace().map(blind));
        Ok(header.split_whitespace().any(|given| expected.contains(&blind(given))))
    }
}
