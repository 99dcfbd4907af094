//! What applying a batch would do, or everything that is wrong with it. No I/O happens here.

use std::collections::HashMap;
use std::sync::Arc;

use prost::Message;
use reins_proto::time;
use reins_proto::v1::{AppliedResource, Change, Resource, ResourceKind};
use tonic_types::FieldViolation;

use crate::compiler::{self, SecretUse};
use crate::secrets::Bindings;
use crate::snapshot::{Key, key};
use crate::{Compiler, Entry, Report, Snapshot, names};

const MAX_RESOURCE_BYTES: usize = 1 << 20;
/// Messages can quote what was given, and those that a status shows must fit in a header together.
const MESSAGE_BUDGET_BYTES: usize = 2400;
const MESSAGES_SHOWN: usize = 10;

/// What a tenant has, before the batch.
pub(crate) struct Stored<T> {
    pub snapshot: Arc<Snapshot<T>>,
    /// Whether the batch is stored as drafts. `snapshot` then has the pending ones in it.
    pub as_drafts: bool,
    /// The pending drafts, by kind and name.
    pub drafts: HashMap<(i32, String), Resource>,
    /// The last version of each kind and name whose last one is not current.
    pub last_versions: HashMap<(i32, String), i64>,
    pub secrets: Bindings,
    /// The number of the revision that the batch would make.
    pub next_revision: i64,
}

pub(crate) struct Plan<T> {
    pub results: Vec<AppliedResource>,
    pub new_versions: Vec<Arc<Entry<T>>>,
    /// The next revision, if the new versions are committed.
    pub next: Snapshot<T>,
}

/// One resource of the batch.
struct Item<T> {
    /// Absent if the resource does not compile.
    entry: Option<Arc<Entry<T>>>,
    change: Change,
    report: Report,
}

pub(crate) fn plan<C: Compiler>(
    compiler: &C,
    stored: &Stored<C::Output>,
    batch: &[Resource],
) -> Result<Plan<C::Output>, Vec<FieldViolation>> {
    let mut positions = HashMap::new();
    let mut items = Vec::new();
    for (position, resource) in batch.iter().enumerate() {
        let first = *positions.entry(key(resource)).or_insert(position);
        let report = check_envelope::<C>(resource, first < position);
        items.push(if report.violations.is_empty() {
            prepare(compiler, stored, resource)
        } else {
            Item { entry: None, change: Change::Unspecified, report }
        });
    }

    let changed = items.iter().filter(|item| item.change != Change::Unchanged);
    let new_versions: Vec<_> = changed.filter_map(|item| item.entry.clone()).collect();
    let replaced = new_versions.iter().map(|entry| entry.key()).collect();
    let revision = stored.next_revision;
    let next = stored.snapshot.changed(revision, &replaced, new_versions.clone(), Vec::new());

    check_needs(&next, &positions, &stored.secrets, &mut items);
    // A review may rely on finding, compiled, whatever its resource refers to.
    if items.iter().all(|item| item.report.violations.is_empty()) {
        review(compiler, &next, &positions, &mut items);
    }

    let violations = violations(&items);
    if !violations.is_empty() {
        return Err(violations);
    }
    Ok(Plan { results: items.into_iter().filter_map(result).collect(), new_versions, next })
}

/// Checks what all kinds have in common.
fn check_envelope<C: Compiler>(resource: &Resource, repeated: bool) -> Report {
    let mut report = Report::default();
    let (kind, name) = key(resource);
    if !C::KINDS.contains(&kind) {
        report.invalid("kind", crate::resources::wrong_kind::<C>());
    } else if let Err(problem) = names::check(name) {
        report.invalid("name", problem);
    } else if repeated {
        report.invalid("name", format!("{kind} `{name}` is defined twice; keep one"));
    } else if resource.encoded_len() > MAX_RESOURCE_BYTES {
        report.invalid("", format!("{kind} `{name}` is larger than 1 MiB; shorten it"));
    }
    report
}

/// Gives a resource its version and compiles it, unless it is unchanged.
fn prepare<C: Compiler>(
    compiler: &C,
    stored: &Stored<C::Output>,
    given: &Resource,
) -> Item<C::Output> {
    let (kind, name) = key(given);
    if let Some(entry) = stored.snapshot.get(kind, name).filter(|it| !changes(given, &it.resource))
    {
        let report = Report { warnings: entry.warnings.clone(), ..Report::default() };
        return Item { entry: Some(entry.clone()), change: Change::Unchanged, report };
    }
    let (current, name) = (stored.snapshot.stored(kind, name), (kind as i32, name.to_owned()));
    let change = if current.is_some() { Change::Updated } else { Change::Created };
    if stored.as_drafts && !kind.can_be_pinned() {
        let mut report = Report::default();
        report
            .invalid("", format!("a {kind} cannot be a draft; apply it first, without `--draft`"));
        return Item { entry: None, change, report };
    }
    let resource = match stored.drafts.get(&name).filter(|draft| !changes(given, draft)) {
        // A draft that is applied as it stands keeps its number, and so the gates that it has passed.
        Some(draft) if !stored.as_drafts => Resource { draft: false, ..draft.clone() },
        _ => {
            let last = stored.last_versions.get(&name).copied().or(current.map(|it| it.version));
            let create_time = Some(time::timestamp(time::now()));
            Resource { version: last.unwrap_or(0) + 1, create_time, draft: false, ..given.clone() }
        }
    };
    let (entry, report) = compiler::compile(compiler, resource);
    Item { entry: entry.ok().map(Arc::new), change, report }
}

/// Whether applying `given` makes a new version. An operator who applies what a tenant's admin has
/// stored gives their consent to it, and an admin who repeats an operator's does not withdraw it.
fn changes(given: &Resource, stored: &Resource) -> bool {
    use ResourceKind::{McpServer, Model, Monitor, Tool, Webhook};

    let reaches_out = matches!(given.kind(), Tool | McpServer | Model | Monitor | Webhook);
    let gains_consent = reaches_out && given.applied_by_operator && !stored.applied_by_operator;
    // Specs are compared decoded, since a map's encoding has no fixed order.
    given.spec != stored.spec || gains_consent
}

/// Checks that the resources and secrets that the batch needs exist, and that it has no setting
/// that would be ignored.
fn check_needs<T>(
    next: &Snapshot<T>,
    batch: &HashMap<Key<'_>, usize>,
    secrets: &Bindings,
    items: &mut [Item<T>],
) {
    // Finding the nearest name reads every name, which is wasted on what no status will show.
    let mut unmet = 0;
    let mut explain = |explanation: &dyn Fn() -> String| {
        unmet += 1;
        if unmet <= MESSAGES_SHOWN { explanation() } else { String::new() }
    };
    for Item { entry, report, .. } in items {
        // A resource that does not compile has left its needs in the report.
        let left = std::mem::take(&mut report.needs);
        let needs = entry.as_ref().map_or(&left, |entry| &entry.needs);
        report.violations.extend(needs.unsupported.iter().cloned());
        for other in needs.resources.iter().filter(|other| other.must_exist) {
            let (kind, name) = (other.kind, other.name.as_str());
            // One that is in the batch and invalid has its own violations.
            if next.get(kind, name).is_none() && !batch.contains_key(&(kind, name)) {
                report.invalid(&other.field, explain(&|| next.missing(kind, name)));
            }
        }
        for SecretUse { field, name, host } in &needs.secrets {
            if !secrets.allow(name, host) {
                report.invalid(field, explain(&|| secrets.refusal(name, host)));
            }
        }
    }
}

/// Reviews the batch, and blames it for what it would break in the resources that refer to it.
fn review<C: Compiler>(
    compiler: &C,
    next: &Snapshot<C::Output>,
    batch: &HashMap<Key<'_>, usize>,
    items: &mut [Item<C::Output>],
) {
    for entry in next.entries() {
        if let Some(&position) = batch.get(&entry.key()) {
            compiler.review(entry, next, &mut items[position].report);
            continue;
        }
        let mut needed = entry.needs.resources.iter();
        let Some(&position) = needed.find_map(|other| batch.get(&(other.kind, &other.name))) else {
            continue;
        };
        let mut report = Report::default();
        compiler.review(entry, next, &mut report);
        for broken in report.violations {
            let (title, field, message) = (entry.title(), broken.field, broken.message);
            items[position]
                .report
                .invalid("", format!("it breaks `{field}` of {title}: {message}"));
        }
    }
}

fn violations<T>(items: &[Item<T>]) -> Vec<FieldViolation> {
    let count: usize = items.iter().map(|item| item.report.violations.len()).sum();
    let share = MESSAGE_BUDGET_BYTES / count.clamp(1, MESSAGES_SHOWN);
    let mut all = Vec::new();
    for (position, item) in items.iter().enumerate() {
        for violation in &item.report.violations {
            let path = format!("resources[{position}].{}", names::shortened(&violation.field));
            let message = &violation.message;
            let message = &message[..message.floor_char_boundary(share)];
            all.push(FieldViolation::new(path.trim_end_matches('.'), message));
        }
    }
    all
}

fn result<T>(item: Item<T>) -> Option<AppliedResource> {
    let resource = &item.entry.as_ref()?.resource;
    Some(AppliedResource {
        kind: resource.kind().into(),
        name: resource.name.clone(),
        version: resource.version,
        change: item.change.into(),
        warnings: item.report.warnings,
    })
}
