//! A metric's series, which are bounded in number, and the registry that they join on first use.

use std::fmt::{self, Debug};
use std::sync::{LazyLock, OnceLock};

use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, text};
use prometheus_client::metrics::TypedMetric;
use prometheus_client::metrics::family::{self, MetricConstructor};
use prometheus_client::registry::Registry;

/// The most label combinations of one metric. Further ones share the value `_other`.
pub const MAX_SERIES: usize = 500;
const OTHER: &str = "_other";
const MAX_LABEL_BYTES: usize = 128;

static COMPONENT: OnceLock<String> = OnceLock::new();

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(|| {
    let component = COMPONENT.get().map(|name| ("component".into(), name.clone().into()));
    Mutex::new(Registry::with_labels(component.into_iter()))
});

/// Labels every series with the service's name, so that rules and dashboards do not depend on
/// how a Prometheus names its targets. The label `service` is often taken by those.
pub(crate) fn set_component(name: &str) {
    COMPONENT.get_or_init(|| name.to_owned());
}

/// Every metric that has been used, in Prometheus's text format.
pub fn render() -> String {
    let mut out = String::new();
    // Writing to a string cannot fail.
    let _ = text::encode_registry(&mut out, &REGISTRY.lock());
    out
}

type Labels<const N: usize> = [(&'static str, String); N];

pub(super) struct Family<M, const N: usize, C = fn() -> M> {
    name: &'static str,
    help: &'static str,
    labels: [&'static str; N],
    constructor: C,
    count: Mutex<usize>,
    series: OnceLock<family::Family<Labels<N>, M, C>>,
}

impl<M, const N: usize, C> Family<M, N, C>
where
    M: EncodeMetric + TypedMetric + Debug + Send + Sync + 'static,
    C: MetricConstructor<M> + Clone + Send + Sync + 'static,
{
    pub const fn new(
        name: &'static str,
        help: &'static str,
        labels: [&'static str; N],
        constructor: C,
    ) -> Self {
        Self { name, help, labels, constructor, count: Mutex::new(0), series: OnceLock::new() }
    }

    pub fn update<T>(&self, values: [&str; N], change: impl FnOnce(&M) -> T) {
        let series = self.series.get_or_init(|| {
            let series = family::Family::new_with_constructor(self.constructor.clone());
            let named = Named { name: self.name, help: self.help, series: series.clone() };
            REGISTRY.lock().register_collector(Box::new(named));
            series
        });
        let mut labels = self.labelled(values);
        if let Some(metric) = series.get(&labels) {
            change(&metric);
            return;
        }
        let mut count = self.count.lock();
        if *count >= MAX_SERIES {
            labels = self.labelled([OTHER; N]);
        }
        *count += 1;
        drop(count);
        change(&series.get_or_create(&labels));
    }

    fn labelled(&self, values: [&str; N]) -> Labels<N> {
        let values = values.map(|value| &value[..value.floor_char_boundary(MAX_LABEL_BYTES)]);
        std::array::from_fn(|index| (self.labels[index], values[index].to_owned()))
    }

    pub fn clear(&self) {
        *self.count.lock() = 0;
        self.series.get().inspect(|series| series.clear());
    }
}

/// Registers series under their whole name. `Registry::register` refuses a counter's `_total`.
#[derive(Debug)]
struct Named<S> {
    name: &'static str,
    help: &'static str,
    series: S,
}

impl<S: EncodeMetric + Debug + Send + Sync + 'static> Collector for Named<S> {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let Self { name, help, series } = self;
        series.encode(encoder.encode_descriptor(name, help, None, series.metric_type())?)
    }
}
