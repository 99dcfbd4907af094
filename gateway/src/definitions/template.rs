//! What a Schedule and a Trigger have in common: the run that they start, and whom it acts for.

use jiff::tz::TimeZone;
use reins_catalog::Report;
use reins_proto::role;
use reins_proto::v1::{Caller, OnBehalfOf, ResourceKind, RunSpec};
use tonic_types::StatusExt;

use crate::identity::names;

/// A run has up to 32, and Reins adds its own.
const MAX_LABELS: usize = 30;
const MAX_LABEL_BYTES: usize = 256;
const MAX_CONVERSATION_BYTES: usize = 128;
const MAX_VARIABLE_BYTES: usize = 16 << 10;

pub(crate) struct RunTemplate {
    /// `KIND/NAME`, which the audit log shows in place of a credential.
    source: String,
    pub identity: OnBehalfOf,
    /// Whether the user is the resource's own, and so no person.
    pub is_own_user: bool,
    pub spec: RunSpec,
    pub time_zone: TimeZone,
}

impl RunTemplate {
    pub fn compile(
        (kind, name): (ResourceKind, &str),
        mut identity: OnBehalfOf,
        mut spec: RunSpec,
        report: &mut Report,
    ) -> Self {
        let word = reins_proto::word(kind);
        let own_user = format!("{word}:{name}");
        if identity.user.is_empty() {
            identity.user.clone_from(&own_user);
        }
        let checks = [
            names::check_user("user", &identity.user),
            names::check_roles("roles", &mut identity.roles),
        ];
        for bad in checks.into_iter().filter_map(|check| check.err()?.get_details_bad_request()) {
            bad.field_violations
                .into_iter()
                .for_each(|it| report.invalid(it.field, it.description));
        }
        let has = |role| identity.roles.iter().any(|held| held == role);
        if has(role::OPERATOR) || has(role::DELEGATE) {
            report.invalid("roles", "a run has no use for the roles operator and delegate");
        } else if !has(role::USER) && !has(role::ADMIN) {
            report.invalid("roles", "must include `user`, without which no run starts");
        }

        check_spec(&spec, report);
        if spec.time_zone.is_empty() {
            spec.time_zone = "UTC".into();
        }
        let time_zone = TimeZone::get(&spec.time_zone).ok().filter(|zone| !zone.is_unknown());
        if time_zone.is_none() {
            let problem =
                format!("`{:.80}` is no IANA time zone, such as Asia/Shanghai", spec.time_zone);
            report.invalid("time_zone", problem);
        }
        spec.labels.insert(format!("reins.{word}"), name.into());
        Self {
            source: format!("{kind}/{name}"),
            is_own_user: identity.user == own_user,
            identity,
            spec,
            time_zone: time_zone.unwrap_or(TimeZone::UTC),
        }
    }

    pub fn caller(&self, tenant: &str) -> Caller {
        let OnBehalfOf { user, roles } = self.identity.clone();
        let (credential, delegate) = (self.source.clone(), self.source.clone());
        Caller { tenant: tenant.into(), user, roles, credential, delegate, ..Caller::default() }
    }

    /// The `request_id` for a due time or a delivery id, so that a repeat starts no second run.
    pub fn request_id(&self, occasion: &str) -> String {
        let both = format!("{}\0{occasion}", self.source);
        hex::encode(ring::digest::digest(&ring::digest::SHA256, both.as_bytes()))
    }
}

/// Reports at `apply` what the runtime would otherwise refuse only when the run is due.
fn check_spec(spec: &RunSpec, report: &mut Report) {
    if spec.agent.is_empty() {
        report.invalid("agent", "is required; see `reins get agents`");
    }
    if spec.conversation_id.len() > MAX_CONVERSATION_BYTES {
        report
            .invalid("conversation_id", format!("may have at most {MAX_CONVERSATION_BYTES} bytes"));
    }
    if spec.variables.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>()
        > MAX_VARIABLE_BYTES
    {
        report.invalid("variables", "may take at most 16 KiB in all");
    }
    let mut texts = spec.labels.iter().flat_map(|(key, value)| [key, value]);
    if spec.labels.len() > MAX_LABELS || texts.any(|text| text.len() > MAX_LABEL_BYTES) {
        report.invalid(
            "labels",
            format!("may be at most {MAX_LABELS}, of up to {MAX_LABEL_BYTES} bytes each"),
        );
    }
    if spec.labels.keys().any(|key| key.starts_with("reins.")) {
        report.invalid("labels", "those that start with `reins.` are set by Reins");
    }
}
