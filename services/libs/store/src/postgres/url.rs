//! The parameters of a PostgreSQL URL that libpq knows and the driver does not.

use tokio_postgres::Config;
use tokio_postgres::config::SslMode;

use super::tls::TlsSettings;
use crate::{Error, Result};

/// Errors never quote the URL, which may hold a password.
pub(super) fn parse(url: &str) -> Result<(Config, TlsSettings)> {
    let (base, query) = split_query(url)?;
    let (mut mode, mut tls, mut rest) =
        (String::from("prefer"), TlsSettings::default(), Vec::new());
    for pair in query.split('&') {
        let Some((key, value)) = ::url::form_urlencoded::parse(pair.as_bytes()).next() else {
            continue;
        };
        let unsupported = |remedy| {
            Err(Error::Invalid(format!("the database URL's `{key}` is not supported; {remedy}")))
        };
        match (&*key, &*value) {
            ("sslmode", _) => mode = value.into_owned(),
            ("sslrootcert", _) => tls.root = Some(value.into_owned()),
            ("sslcert", _) => tls.certificate = Some(value.into_owned()),
            ("sslkey", _) => tls.key = Some(value.into_owned()),
            // Reins always looks for the primary, and does these by itself.
            ("target_session_attrs", "any" | "primary" | "read-write")
            | ("gssencmode", "disable" | "prefer")
            | ("sslsni", "1")
            | ("client_encoding" | "fallback_application_name", _) => {}
            ("target_session_attrs", _) => return unsupported("Reins needs the primary"),
            ("passfile" | "service", _) => {
                return unsupported("put the password and the host into the URL");
            }
            ("sslpassword", _) => return unsupported("give `sslkey` a key that is not encrypted"),
            _ if format!("postgres://?{pair}").parse::<Config>().is_err() => {
                return unsupported("correct or remove it");
            }
            _ => rest.push(pair),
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
    tls.verifies = mode.starts_with("verify") || tls.root.is_some();
    Ok((config, tls))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_password_weakens_sslmode() {
        for password in ["what?now", "a?b&c=d", "?", "a/b?c#d", "a%3Fb"] {
            let url = format!("postgres://reins:{password}@db/reins?sslmode=require");
            let (config, _) = parse(&url).unwrap();
            assert_eq!(config.get_ssl_mode(), SslMode::Require, "{password}");
            assert_eq!(config.get_password(), Some(password.replace("%3F", "?").as_bytes()));
        }
        assert!(parse("postgres://db/reins?sslmode=require&user=a@b").is_err());
    }

    #[test]
    fn a_parameter_of_libpq_is_taken_or_named() {
        let error =
            |query| parse(&format!("postgres://db/reins?{query}")).err().map(|it| it.to_string());
        assert_eq!(
            error("target_session_attrs=primary&gssencmode=disable&connect_timeout=9"),
            None
        );
        for (query, key) in [
            ("passfile=/p", "`passfile`"),
            ("sslcrl=/c", "`sslcrl`"),
            ("target_session_attrs=standby", "primary"),
        ] {
            assert!(error(query).unwrap().contains(key), "{query}");
        }
    }
}
