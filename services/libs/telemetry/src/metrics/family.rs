//! The series of one metric, and Prometheus's text format for them.

use std::fmt::{self, Write};
use std::sync::{Once, OnceLock};

use parking_lot::{Mutex, RwLock};

/// The most label combinations of one metric. Further ones share the value `_other`.
pub const MAX_SERIES: usize = 500;
const OTHER: &str = "_other";
const MAX_LABEL_BYTES: usize = 128;

static FAMILIES: Mutex<Vec<&'static dyn Render>> = Mutex::new(Vec::new());

static COMPONENT: OnceLock<String> = OnceLock::new();

/// Labels every series with the service's name, so that rules and dashboards do not depend on
/// how a Prometheus names its targets. The label `service` is often taken by those.
pub(crate) fn set_component(name: &str) {
    COMPONENT.get_or_init(|| name.to_owned());
}

/// Every metric that has been used, in the text format of version 0.0.4.
pub fn render() -> String {
    let mut out = String::new();
    for family in FAMILIES.lock().iter() {
        // Writing to a string cannot fail.
        let _ = family.render(&mut out);
    }
    out
}

/// The state of a metric for one combination of labels.
pub(super) trait Series: Send + Sync + 'static {
    type Shape: Copy + Sync;

    fn new(shape: Self::Shape) -> Self;
    fn write(&self, out: &mut String, name: &str, labels: Labels<'_>) -> fmt::Result;
}

pub(super) struct Family<S: Series, const N: usize> {
    name: &'static str,
    kind: &'static str,
    help: &'static str,
    labels: [&'static str; N],
    shape: S::Shape,
    registered: Once,
    /// Sorted by label values, so that borrowed ones can find their series.
    series: RwLock<Vec<([Box<str>; N], S)>>,
}

impl<S: Series, const N: usize> Family<S, N> {
    pub const fn new(
        name: &'static str,
        kind: &'static str,
        help: &'static str,
        labels: [&'static str; N],
        shape: S::Shape,
    ) -> Self {
        Self {
            name,
            kind,
            help,
            labels,
            shape,
            registered: Once::new(),
            series: RwLock::new(Vec::new()),
        }
    }

    pub fn update(&'static self, values: [&str; N], change: impl FnOnce(&S)) {
        let values = values.map(|value| &value[..value.floor_char_boundary(MAX_LABEL_BYTES)]);
        let series = self.series.read();
        if let (_, Ok(index)) = Self::locate(&series, values) {
            return change(&series[index].1);
        }
        drop(series);

        self.registered.call_once(|| FAMILIES.lock().push(self));
        let mut series = self.series.write();
        let (values, found) = Self::locate(&series, values);
        let index = found.unwrap_or_else(|index| {
            series.insert(index, (values.map(Box::from), S::new(self.shape)));
            index
        });
        change(&series[index].1);
    }

    /// The labels under which `values` are counted, and where their series is or belongs.
    fn locate<'a>(
        series: &[([Box<str>; N], S)],
        values: [&'a str; N],
    ) -> ([&'a str; N], Result<usize, usize>) {
        let search = |values: [&str; N]| {
            series.binary_search_by(|(key, _)| key.iter().map(|value| &**value).cmp(values))
        };
        match search(values) {
            Err(_) if series.len() >= MAX_SERIES => ([OTHER; N], search([OTHER; N])),
            found => (values, found),
        }
    }

    pub fn clear(&self) {
        self.series.write().clear();
    }
}

trait Render: Sync {
    fn render(&self, out: &mut String) -> fmt::Result;
}

impl<S: Series, const N: usize> Render for Family<S, N> {
    fn render(&self, out: &mut String) -> fmt::Result {
        let Self { name, kind, help, .. } = self;
        writeln!(out, "# HELP {name} {help}\n# TYPE {name} {kind}")?;
        self.series.read().iter().try_for_each(|(values, series)| {
            series.write(out, name, Labels { names: &self.labels, values, bound: None })
        })
    }
}

/// Displays as `{name="value",...}`, or as nothing if there are no labels.
#[derive(Clone, Copy)]
pub(super) struct Labels<'a> {
    names: &'a [&'static str],
    values: &'a [Box<str>],
    bound: Option<&'a str>,
}

impl<'a> Labels<'a> {
    pub fn with_bound(self, bound: &'a str) -> Self {
        Self { bound: Some(bound), ..self }
    }
}

impl fmt::Display for Labels<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs = self.names.iter().copied().zip(self.values.iter().map(|value| &**value));
        let component = COMPONENT.get().map(|name| ("component", name.as_str()));
        let mut separator = '{';
        for (name, value) in
            component.into_iter().chain(pairs).chain(self.bound.map(|bound| ("le", bound)))
        {
            let value = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            write!(f, "{separator}{name}=\"{value}\"")?;
            separator = ',';
        }
        if separator == ',' { f.write_char('}') } else { Ok(()) }
    }
}
