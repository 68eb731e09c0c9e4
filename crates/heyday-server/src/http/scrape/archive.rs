//! What the store knows of the archive and of audits.

use heyday_db::{Db, Recounts, StreamInfo};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use crate::metrics::{Gauges, Labels};

pub(crate) fn register(db: &Db, registry: &mut Registry) {
    let Some(archive_cursor) = db.archive_cursor() else { return };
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
    let broken = Family::<Labels<1>, Counter>::default();
    let weights = Gauges::<2>::default();
    let gauges = [
        ("audit_hour_seconds", "The start of the hour that was audited last"),
        ("audit_checked_bounds", "How many bounds that audit checked"),
        ("audit_precision_ratio", "How much of that hour's live top 100 belonged there"),
        ("audit_rank_error_ratio", "How far its items were from their true ranks on average, over 100"),
    ]
    .map(|(name, help)| (name, help, Gauges::<1>::default()));
    for StreamInfo { name: stream, .. } in db.streams() {
        let labels = [("stream", stream.clone())];
        let Recounts { broken_bounds: bounds, last_audit: audit, .. } = db.recounts(&stream);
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
