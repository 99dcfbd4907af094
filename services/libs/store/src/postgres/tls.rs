//! The `sslmode` and `sslrootcert` of a PostgreSQL URL, as libpq reads them.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::{Error, Result};

/// Errors never quote the URL, which may hold a password.
pub(crate) fn configure(url: &str) -> Result<(Config, MakeRustlsConnect)> {
    let (base, query) = split_query(url)?;
    let (mut mode, mut root, mut rest) = (String::from("prefer"), None, Vec::new());
    for pair in query.split('&') {
        match url::form_urlencoded::parse(pair.as_bytes()).next() {
            Some((key, value)) if key == "sslmode" => mode = value.into_owned(),
            Some((key, value)) if key == "sslrootcert" => root = Some(value.into_owned()),
            Some(_) => rest.push(pair),
            None => {}
        }
    }
    let mut config: Config = format!("{base}?{}", rest.join("&")).parse()?;
    config.ssl_mode(match mode.as_str() {
        "disable" => SslMode::Disable,
        "allow" | "prefer" => SslMode::Prefer,
        "require" | "verify-ca" | "verify-full" => SslMode::Require,
        _ => {
            let modes = "disable, prefer, require or verify-full";
            return Err(Error::Invalid(format!("sslmode `{mode}` is unknown; use {modes}")));
        }
    });

    #[allow(deprecated, reason = "`ring` lacks post-quantum key exchange, but builds anywhere")]
    let provider = Arc::new(crypto::ring::default_provider());
    let unverified = AnyCertificate(provider.signature_verification_algorithms);
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::Invalid(error.to_string()))?;
    let builder = if mode.starts_with("verify") || root.is_some() {
        builder.with_root_certificates(roots(root.as_deref())?)
    } else {
        builder.dangerous().with_custom_certificate_verifier(Arc::new(unverified))
    };
    Ok((config, MakeRustlsConnect::new(builder.with_no_client_auth())))
}

/// The URL before and after its `?`. A password may hold a `?` too, and the driver takes all that
/// comes before the first `@` for the user and the password.
fn split_query(url: &str) -> Result<(&str, &str)> {
    let host = url.find('@').unwrap_or(0);
    if url[..host].contains("sslmode=") {
        return Err(Error::Invalid("write `@` in the database URL's parameters as %40".into()));
    }
    let mark = url[host..].find('?').map(|offset| host + offset);
    Ok(mark.map_or((url, ""), |mark| (&url[..mark], &url[mark + 1..])))
}

fn roots(file: Option<&str>) -> Result<RootCertStore> {
    let certificates = match file {
        None | Some("system") => rustls_native_certs::load_native_certs().certs,
        Some(file) => CertificateDer::pem_file_iter(file)
            .and_then(Iterator::collect)
            .map_err(|error| Error::Invalid(format!("cannot read sslrootcert {file}: {error}")))?,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    Ok(roots)
}

/// Encrypts without checking who the server is, which is all that `prefer` and `require` ask.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_password_weakens_sslmode() {
        for password in ["what?now", "a?b&c=d", "?", "a/b?c#d", "a%3Fb"] {
            let url = format!("postgres://reins:{password}@db/reins?sslmode=require");
            let (config, _) = configure(&url).unwrap();
            assert_eq!(config.get_ssl_mode(), SslMode::Require, "{password}");
            assert_eq!(config.get_password(), Some(password.replace("%3F", "?").as_bytes()));
        }
        assert!(configure("postgres://db/reins?sslmode=require&user=a@b").is_err());
    }
}
