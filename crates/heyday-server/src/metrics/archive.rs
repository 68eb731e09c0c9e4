//! What the store knows of the archive and of audits.

use heyday_db::Counts;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::{Gauges, Labels};

pub(super) fn register(counts: &Counts, registry: &mut Registry) {
    let Some(archive_cursor) = &counts.archive_cursor else { return };
    registry.register(
        "unarchived_bytes",
        "The part of the log that waits for the archive",
        ConstGauge::new(archive_cursor.bytes() as f64),
    );
    registry.register(
        "unarchived_limit_bytes",
        "Past this, writes are refused",
        ConstGauge::new(archive_cursor.max_bytes() as f64),
    );
    let (broken, weights) = (Family::<Labels<1>, Counter>::default(), Gauges::<2>::default());
    let gauges = [
        ("audit_hour_seconds", "The start of the hour that was audited last"),
        ("audit_checked_bounds", "How many bounds that audit checked"),
        ("audit_precision_ratio", "How much of that hour's live top 100 belonged there"),
        ("audit_rank_error_ratio", "How far its items were from their true ranks on average, over 100"),
    ]
    .map(|(name, help)| (name, help, Gauges::<1>::default()));
    for (stream, _) in counts.streams() {
        let (labels, (bounds, audit)) = (
            [("stream", stream.clone())],
            counts.recounts(&stream, |it| (it.broken_bounds, it.last_audit.clone())),
        );
        broken.get_or_create(&labels).inc_by(bounds);
        let Some(audit) = audit else { continue };
        let [precision, rank_error] =
            [audit.precision_ppm, audit.rank_error_ppm].map(|ppm| f64::from(ppm) / 1e6);
        for ((.., gauge), value) in gauges.iter().zip([
            audit.hour as f64 * 3_600.0,
            audit.checked_bounds as f64,
            precision,
            rank_error,
        ]) {
            gauge.get_or_create(&labels).set(value);
        }
        for (part, weight) in [
            ("counted", audit.counted),
            ("repeats", audit.repeats),
            ("banned", audit.banned),
            ("missed", audit.missed),
        ] {
            weights.get_or_create(&[labels[0].clone(), ("part", part.into())]).set(weight as f64);
        }
    }
    registry.register("audit_broken_bounds", "Live bounds that a recount showed to be wrong", broken);
    registry.register("audit_weight", "What the rules counted in that hour, and some parts of it", weights);
    gauges.into_iter().for_each(|(name, help, gauge)| registry.register(name, help, gauge));
}
