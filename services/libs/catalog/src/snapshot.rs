//! All of a tenant's resources, as of one revision.

use std::collections::HashSet;
use std::sync::Arc;

use reins_mesh::error;
use reins_proto::v1::{Resource, ResourceKind, ResourceVersion};
use tonic::{Code, Status};

use crate::compiler::Needs;
use crate::names;

/// What identifies a resource within a tenant.
pub(crate) type Key<'a> = (ResourceKind, &'a str);

pub(crate) fn key(resource: &Resource) -> Key<'_> {
    (resource.kind(), &resource.name)
}

/// One version of a resource, with its compiled form.
#[derive(Debug)]
pub struct Entry<T> {
    /// The resource as it was applied, with its version.
    pub resource: Resource,
    /// What the service's compiler made of it.
    pub compiled: T,
    pub(crate) needs: Needs,
    /// The compiler's warnings, to repeat when the resource is applied again unchanged.
    pub(crate) warnings: Vec<String>,
}

impl<T> Entry<T> {
    /// The resource's name.
    pub fn name(&self) -> &str {
        &self.resource.name
    }

    pub(crate) fn key(&self) -> Key<'_> {
        key(&self.resource)
    }

    /// The other resources of its catalogue that it refers to. Not all of them need exist.
    pub fn references(&self) -> impl Iterator<Item = (ResourceKind, &str)> {
        self.needs.resources.iter().map(|other| (other.kind, other.name.as_str()))
    }

    /// As messages name it, such as ``Agent `assistant` ``.
    pub fn title(&self) -> String {
        format!("{} `{}`", self.resource.kind(), self.name())
    }
}

/// A stored resource that this version of Reins refuses.
#[derive(Clone, Debug)]
pub(crate) struct Broken {
    pub resource: Arc<Resource>,
    pub problem: String,
}

impl Broken {
    pub fn refusal(&self, remedy: &str) -> Status {
        let ((kind, name), problem) = (key(&self.resource), &self.problem);
        let message =
            format!("the stored {kind} `{name}` is no longer valid ({problem}); {remedy}");
        error::status(Code::FailedPrecondition, "RESOURCE_BROKEN", message)
    }
}

/// A tenant's resources. It never changes, and shares its entries with other revisions.
#[derive(Debug)]
pub struct Snapshot<T> {
    revision: i64,
    /// Sorted by kind and name.
    entries: Vec<Arc<Entry<T>>>,
    pub(crate) broken: Vec<Broken>,
}

impl<T> Snapshot<T> {
    /// The state before the first revision.
    pub(crate) fn empty() -> Self {
        Self { revision: 0, entries: Vec::new(), broken: Vec::new() }
    }

    /// Grows with each change to the tenant's resources or secrets, and is never used twice.
    pub fn revision(&self) -> i64 {
        self.revision
    }

    /// The resource of that kind and name.
    pub fn get(&self, kind: ResourceKind, name: &str) -> Option<&Arc<Entry<T>>> {
        let index = self.entries.binary_search_by(|entry| entry.key().cmp(&(kind, name))).ok()?;
        Some(&self.entries[index])
    }

    /// As [`Self::get`], or why not: it is broken, or NOT_FOUND with the nearest name.
    pub fn require(&self, kind: ResourceKind, name: &str) -> Result<&Arc<Entry<T>>, Status> {
        self.get(kind, name).ok_or_else(|| match self.find_broken(kind, name) {
            Some(broken) => broken.refusal("a correction applies only to new runs"),
            None => self.not_found(kind, name),
        })
    }

    /// The resources of one kind, by name.
    pub fn of_kind(&self, kind: ResourceKind) -> &[Arc<Entry<T>>] {
        let start = self.entries.partition_point(|entry| entry.resource.kind() < kind);
        let end = self.entries.partition_point(|entry| entry.resource.kind() <= kind);
        &self.entries[start..end]
    }

    /// Every resource, by kind and name.
    pub fn entries(&self) -> &[Arc<Entry<T>>] {
        &self.entries
    }

    /// The version of every resource, by kind and name.
    pub fn versions(&self) -> Vec<ResourceVersion> {
        let version = |entry: &Arc<Entry<T>>| ResourceVersion {
            kind: entry.resource.kind().into(),
            name: entry.name().into(),
            version: entry.resource.version,
        };
        self.entries.iter().map(version).collect()
    }

    /// Whether it is a [pinned](crate::Catalog::pin) choice of versions.
    pub fn is_pinned(&self) -> bool {
        self.revision < 0
    }

    /// The stored resource, whether or not it compiles.
    pub(crate) fn stored(&self, kind: ResourceKind, name: &str) -> Option<&Resource> {
        (self.get(kind, name).map(|entry| &entry.resource))
            .or_else(|| Some(&self.find_broken(kind, name)?.resource))
    }

    fn find_broken(&self, kind: ResourceKind, name: &str) -> Option<&Broken> {
        self.broken.iter().find(|broken| key(&broken.resource) == (kind, name))
    }

    pub(crate) fn not_found(&self, kind: ResourceKind, name: &str) -> Status {
        error::status(Code::NotFound, "RESOURCE_NOT_FOUND", self.missing(kind, name))
    }

    /// Says that there is no such resource, and what to do.
    pub(crate) fn missing(&self, kind: ResourceKind, name: &str) -> String {
        let known = self.of_kind(kind).iter().map(|entry| entry.name());
        let remedy = match names::nearest(name, known) {
            Some(nearest) => format!("did you mean `{nearest}`?"),
            None => "define it with `reins apply`".to_owned(),
        };
        format!("there is no {kind} named `{}`; {remedy}", names::shortened(name))
    }

    /// The snapshot at `revision`, which lacks `removed` and then has `added` and `broken`.
    pub(crate) fn changed(
        &self,
        revision: i64,
        removed: &HashSet<Key<'_>>,
        added: impl IntoIterator<Item = Arc<Entry<T>>>,
        mut broken: Vec<Broken>,
    ) -> Self {
        let kept = self.entries.iter().filter(|entry| !removed.contains(&entry.key()));
        let mut entries: Vec<_> = kept.cloned().chain(added).collect();
        entries.sort_by(|a, b| a.key().cmp(&b.key()));
        broken.extend(self.broken.iter().filter(|b| !removed.contains(&key(&b.resource))).cloned());
        Self { revision, entries, broken }
    }
}
