//! The Prometheus metrics of archiving and recounts.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

type Labels<const N: usize> = [(&'static str, String); N];

#[derive(Default)]
pub(super) struct Metrics {
    pub archive_failures: Counter,
    pub recounts: Family<Labels<2>, Counter>,
    pub recount_failures: Counter,
    pub missed: Family<Labels<1>, Counter>,
    pub waiting_hours: Family<Labels<1>, Gauge>,
    pub short_hours: Family<Labels<1>, Gauge>,
}

impl Metrics {
    pub fn register(&self, registry: &mut Registry) {
        let help = "Attempts at archiving that failed";
        registry.register("archive_failures", help, self.archive_failures.clone());
        registry.register("recounts", "Hours and days recounted", self.recounts.clone());
        let help = "Recounts and upkeep that failed";
        registry.register("recount_failures", help, self.recount_failures.clone());
        let help = "Closed hours that wait for a recount";
        registry.register("recount_waiting_hours", help, self.waiting_hours.clone());
        let help = "Weight in the archive that the live counts lacked";
        registry.register("audit_missed_weight", help, self.missed.clone());
        let help = "Hours that cannot be recounted, because the archive lacks events";
        registry.register("recount_short_hours", help, self.short_hours.clone());
    }
}
