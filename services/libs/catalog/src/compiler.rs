//! What a service tells the catalogue about its kinds of resource.

use std::fmt::Display;
use std::sync::Arc;

use reins_proto::v1::{Resource, ResourceKind};
use reins_store::Batch;

use crate::{Entry, Snapshot};

/// Checks a service's resources, and turns them into the form in which it uses them.
pub trait Compiler: Send + Sync + 'static {
    /// The checked form of a resource of any of [`Self::KINDS`].
    type Output: Send + Sync + 'static;

    /// The kinds that the service keeps.
    const KINDS: &[ResourceKind];

    /// Compiles one version of a resource, or reports everything that is wrong with it.
    ///
    /// The result is shared by all revisions that hold this version, so it may depend on
    /// nothing but `resource`. It is discarded if anything was reported as invalid.
    fn compile(&self, resource: &Resource, report: &mut Report) -> Option<Self::Output>;

    /// Checks a resource against the others, as they would be after the whole batch.
    ///
    /// It is called for each resource that is being applied, and each that refers to one of those.
    fn review(
        &self,
        _entry: &Entry<Self::Output>,
        _others: &Snapshot<Self::Output>,
        _report: &mut Report,
    ) {
    }

    /// Adds the service's own changes to the commit that makes a version the current one.
    fn on_apply(&self, _tenant: &str, _entry: &Entry<Self::Output>, _batch: &mut Batch) {}

    /// Adds the service's own changes to the commit that deletes a resource.
    fn on_delete(&self, _tenant: &str, _kind: ResourceKind, _name: &str, _batch: &mut Batch) {}
}

/// What was found in one resource. A `field` is a path within its spec, such as `http.url`.
#[derive(Debug, Default)]
pub struct Report {
    pub(crate) violations: Vec<Violation>,
    pub(crate) warnings: Vec<String>,
    pub(crate) needs: Needs,
}

/// A field, and what is wrong with it.
#[derive(Clone, Debug, PartialEq)]
pub struct Violation {
    /// The path of the field.
    pub field: String,
    /// The cause and the remedy.
    pub message: String,
}

/// What is checked when a resource is applied, and not when a stored one is loaded.
#[derive(Debug, Default)]
pub(crate) struct Needs {
    pub resources: Vec<Reference>,
    pub secrets: Vec<SecretUse>,
    pub unsupported: Vec<Violation>,
}

#[derive(Debug)]
pub(crate) struct Reference {
    pub field: String,
    pub kind: ResourceKind,
    pub name: String,
    pub must_exist: bool,
}

#[derive(Debug)]
pub(crate) struct SecretUse {
    pub field: String,
    pub name: String,
    pub host: String,
}

impl Report {
    /// Refuses the resource, and with it the whole batch.
    pub fn invalid(&mut self, field: impl Into<String>, message: impl Display) {
        self.violations.push(Violation { field: field.into(), message: message.to_string() });
    }

    /// Refuses a setting that Reins would not honour. Unlike [`Self::invalid`], this does not stop
    /// a resource that is already stored from working. It has an effect only in
    /// [`Compiler::compile`].
    pub fn unsupported(&mut self, field: impl Into<String>, message: impl Display) {
        let violation = Violation { field: field.into(), message: message.to_string() };
        self.needs.unsupported.push(violation);
    }

    /// Notes something that is allowed and probably not meant.
    pub fn warn(&mut self, message: impl Display) {
        self.warnings.push(message.to_string());
    }

    /// Requires the secret `name`, bound to `host`: a [`destination`](crate::destination), or
    /// [`SANDBOX`](crate::SANDBOX). It has an effect only in [`Compiler::compile`].
    pub fn needs_secret(&mut self, field: impl Into<String>, name: &str, host: &str) {
        let (name, host) = (name.to_owned(), host.to_owned());
        self.needs.secrets.push(SecretUse { field: field.into(), name, host });
    }

    /// Requires another resource of this catalogue, which then cannot be deleted. It has an
    /// effect only in [`Compiler::compile`].
    pub fn refers_to(&mut self, field: impl Into<String>, kind: ResourceKind, name: &str) {
        self.needs.resources.push(Reference {
            field: field.into(),
            kind,
            name: name.to_owned(),
            must_exist: true,
        });
    }

    /// As [`Self::refers_to`], for a name that need not be a resource's. [`Compiler::review`] can check it.
    pub fn may_refer_to(&mut self, kind: ResourceKind, name: &str) {
        self.needs.resources.push(Reference {
            field: String::new(),
            kind,
            name: name.to_owned(),
            must_exist: false,
        });
    }

    /// What has been reported as invalid.
    pub fn violations(&self) -> &[Violation] {
        &self.violations
    }

    /// What keeps the resource from being applied: all that is invalid or unsupported.
    pub fn refusals(&self) -> impl Iterator<Item = &Violation> {
        self.violations.iter().chain(&self.needs.unsupported)
    }

    /// The name of each secret that is needed, with the host that it must be bound to.
    pub fn secrets(&self) -> impl Iterator<Item = (&str, &str)> {
        self.needs.secrets.iter().map(|it| (it.name.as_str(), it.host.as_str()))
    }

    /// The warnings so far.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

type Compiled<T> = Result<Entry<T>, Arc<Resource>>;

/// Compiles `resource`, or gives it back with at least one violation in the report.
pub(crate) fn compile<C: Compiler>(
    compiler: &C,
    resource: Resource,
) -> (Compiled<C::Output>, Report) {
    let mut report = Report::default();
    match (compiler.compile(&resource, &mut report), report.violations.is_empty()) {
        (Some(compiled), true) => {
            let needs = std::mem::take(&mut report.needs);
            let warnings = report.warnings.clone();
            return (Ok(Entry { resource, compiled, needs, warnings }), report);
        }
        (None, true) => report.invalid("", "it is not valid"),
        (_, false) => {}
    }
    (Err(Arc::new(resource)), report)
}
