//! Secrets: values that resources name, and that may go only to the hosts they are bound to.

mod cipher;
mod hosts;
mod manage;
mod source;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cipher::Cipher;
pub use hosts::{SANDBOX, destination, is_private};
use moka::sync::Cache;
use reins_mesh::error;
use reins_proto::v1::Secret;
use reins_store::{Db, params};
use tonic::{Code, Status};

use crate::names;

/// How long a replica goes on using a value without looking for a newer one.
const FRESH_FOR: Duration = Duration::from_secs(1);

/// The settings of a service that keeps secrets.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct SecretConfig {
    /// The key that encrypts stored secrets: 64 hexadecimal digits, with older keys on later lines
    #[arg(long, env = "REINS_SECRETS_KEY_FILE", value_name = "FILE")]
    pub secrets_key_file: Option<PathBuf>,
    /// A secret's file that this service is not given, as a model's key is not given to the registry
    #[arg(long = "withheld-secret-file", env = "REINS_WITHHELD_SECRET_FILES")]
    #[arg(value_delimiter = ' ', value_name = "FILE")]
    pub withheld_secret_files: Vec<String>,
}

/// A secret's value. It cannot be displayed, and its debug form hides it.
#[derive(Clone)]
pub struct Revealed(Arc<str>);

impl Revealed {
    /// The value, to put in a request to the host that it was revealed for.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Revealed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Revealed(..)")
    }
}

/// One service's secrets.
pub struct Secrets {
    db: Db,
    cipher: Option<Cipher>,
    /// Files that a secret may name though they are not here.
    withheld: Vec<String>,
    /// By tenant and name. A slot is locked while it is read, so a burst of calls reads it once.
    recent: Cache<(String, String), Arc<Slot>>,
}

type Slot = tokio::sync::Mutex<Option<Recent>>;

struct Recent {
    read: Instant,
    hosts: Vec<String>,
    value: Revealed,
}

impl Recent {
    fn is_fresh(&self) -> bool {
        self.read.elapsed() < FRESH_FOR
    }
}

impl Secrets {
    pub(crate) async fn open(db: Db, config: Option<&SecretConfig>) -> anyhow::Result<Self> {
        let file = config.and_then(|config| config.secrets_key_file.as_deref());
        let cipher = file.map(Cipher::from_file).transpose()?;
        let withheld = config.map(|it| it.withheld_secret_files.clone()).unwrap_or_default();
        let recent = Cache::builder().time_to_idle(FRESH_FOR).build();
        let secrets = Self { db, cipher, withheld, recent };
        secrets.move_to_first_key().await?;
        Ok(secrets)
    }

    /// The value of a secret, if it is bound to `host`: a [`destination`], or [`SANDBOX`].
    ///
    /// Ask again for each use. A rotation shows within a second, on every replica.
    pub async fn reveal(&self, tenant: &str, name: &str, host: &str) -> Result<Revealed, Status> {
        let slot = self.recent.get_with((tenant.to_owned(), name.to_owned()), Arc::default);
        let mut slot = slot.lock().await;
        let recent = match slot.take().filter(Recent::is_fresh) {
            Some(recent) => slot.insert(recent),
            None => slot.insert(self.read(tenant, name).await?),
        };
        if !hosts::allow(&recent.hosts, host) {
            let message = not_bound(name, &recent.hosts, host);
            return Err(error::status(Code::FailedPrecondition, "SECRET_NOT_BOUND", message));
        }
        Ok(recent.value.clone())
    }

    /// Encrypts another credential with the secrets' key. It opens only with the same `context`.
    pub fn seal(&self, value: &str, context: &[u8]) -> Result<Vec<u8>, Status> {
        self.cipher()?
            .seal(value, context)
            .ok_or_else(|| Status::internal("the system has no source of randomness"))
    }

    /// What [`Self::seal`] was given, unless its key has left the file.
    pub fn unseal(&self, sealed: &[u8], context: &[u8]) -> Result<Option<String>, Status> {
        Ok(self.cipher()?.open(sealed, context))
    }

    /// Whether the key file has older keys, from which [`Self::reseal`] would move values.
    pub fn has_older_keys(&self) -> bool {
        self.cipher.as_ref().is_some_and(Cipher::has_older_keys)
    }

    /// `sealed` under the first key, if it is under an older one.
    pub fn reseal(&self, sealed: &[u8], context: &[u8]) -> Option<Vec<u8>> {
        self.cipher.as_ref()?.reseal(sealed, context)
    }

    /// Makes this replica see its own change at once.
    fn forget(&self, tenant: &str, name: &str) {
        self.recent.invalidate(&(tenant.to_owned(), name.to_owned()));
    }

    async fn read(&self, tenant: &str, name: &str) -> Result<Recent, Status> {
        let read = Instant::now();
        let sql = "SELECT secret, sealed FROM secrets WHERE tenant = $1 AND name = $2";
        let Some(row) = self.db.first(sql, params![tenant, name]).await? else {
            let message =
                format!("there is no secret `{name}`; define it with `reins secrets set`");
            return Err(error::status(Code::FailedPrecondition, "SECRET_NOT_FOUND", message));
        };
        let secret: Secret = row.message(0)?;
        if self.withholds(&secret) {
            let message = format!(
                "the secret `{name}` is withheld from this service by --withheld-secret-file; \
                 with the Helm chart, add this use to its `usedBy`"
            );
            return Err(error::status(Code::FailedPrecondition, "SECRET_UNREADABLE", message));
        }
        let value = match source::read(&secret).await {
            Some(outside) => outside,
            None => self.cipher()?.open(row.get(1)?, &context(tenant, &secret)).ok_or_else(|| {
                "no key in --secrets-key-file opens it; restore the key or set it again".to_owned()
            }),
        };
        let value = value.map_err(|problem| {
            let message = format!("cannot read the secret `{name}`: {problem}");
            error::status(Code::FailedPrecondition, "SECRET_UNREADABLE", message)
        })?;
        Ok(Recent { read, hosts: secret.hosts, value: Revealed(value.into()) })
    }

    fn withholds(&self, secret: &Secret) -> bool {
        !secret.file.is_empty() && self.withheld.contains(&secret.file)
    }

    fn cipher(&self) -> Result<&Cipher, Status> {
        self.cipher.as_ref().ok_or_else(|| {
            let message =
                "this service has no key for stored secrets; start it with --secrets-key-file";
            error::status(Code::FailedPrecondition, "NO_SECRETS_KEY", message)
        })
    }

    /// Encrypts anew whatever is under an older key, which can then be removed from the file.
    async fn move_to_first_key(&self) -> reins_store::Result<()> {
        let Some(cipher) = &self.cipher else { return Ok(()) };
        for row in self.db.query("SELECT tenant, secret, sealed FROM secrets", Vec::new()).await? {
            let (tenant, secret, old): (&str, Secret, &[u8]) =
                (row.get(0)?, row.message(1)?, row.get(2)?);
            if let Some(new) = cipher.reseal(old, &context(tenant, &secret)) {
                let sql = "UPDATE secrets SET sealed = $4 WHERE tenant = $1 AND name = $2 AND sealed = $3";
                self.db.execute(sql, params![tenant, &secret.name, old, new]).await?;
            }
        }
        Ok(())
    }

    pub(crate) async fn bindings(&self, tenant: &str) -> reins_store::Result<Bindings> {
        let rows =
            self.db.query("SELECT secret FROM secrets WHERE tenant = $1", params![tenant]).await?;
        let binding = |secret: Secret| (secret.name, secret.hosts);
        rows.iter().map(|row| row.message(0).map(binding)).collect::<Result<_, _>>().map(Bindings)
    }
}

/// What a stored value is tied to, so that editing the database cannot send it somewhere else.
fn context(tenant: &str, secret: &Secret) -> Vec<u8> {
    [tenant, &secret.name, &secret.hosts.join("\0")].join("\0").into_bytes()
}

/// The hosts of each of a tenant's secrets.
pub(crate) struct Bindings(BTreeMap<String, Vec<String>>);

impl Bindings {
    /// Whether a resource may send the secret `name` to `host`.
    pub fn allow(&self, name: &str, host: &str) -> bool {
        self.0.get(name).is_some_and(|hosts| hosts::allow(hosts, host))
    }

    /// Why it may not.
    pub fn refusal(&self, name: &str, host: &str) -> String {
        match self.0.get(name) {
            Some(hosts) => not_bound(name, hosts, host),
            None => {
                let host = host.trim_start_matches("http://");
                self.missing(
                    name,
                    &format!("define it with `reins secrets set {name} --host {host}`"),
                )
            }
        }
    }

    fn missing(&self, name: &str, remedy: &str) -> String {
        let nearest = names::nearest(name, self.0.keys().map(String::as_str));
        let hint =
            nearest.map(|nearest| format!(" (did you mean `{nearest}`?)")).unwrap_or_default();
        format!("there is no secret `{}`{hint}; {remedy}", names::shortened(name))
    }
}

fn not_bound(name: &str, hosts: &[String], host: &str) -> String {
    format!(
        "the secret `{name}` may go only to {}; to allow this use, set it again with {}",
        names::some_of(hosts),
        hosts::remedy(host)
    )
}
