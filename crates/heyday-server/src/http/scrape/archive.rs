//! The metrics of the archive and of audits, as far as the database knows them.

use heyday_db::Db;

use crate::metrics::Scrape;

pub(crate) fn register(db: &Db, scrape: &mut Scrape) {
    let Some(cursor) = db.archive_cursor() else { return };
    scrape.gauge("unarchived_bytes", "The part of the log that waits for the archive", cursor.bytes() as f64);
    scrape.gauge("unarchived_limit_bytes", "Past this, writes are refused", cursor.max_bytes() as f64);
    let help = "Live bounds that a recount showed to be wrong";
    let broken = scrape.counters("audit_broken_bounds", ["stream"], help);
    let help = "What the rules counted in that hour, and some parts of it";
    let weight = scrape.gauges("audit_weight", ["stream", "part"], help);
    let [hour, checked, precision, rank_error] = [
        ("audit_hour_seconds", "The start of the hour that was audited last"),
        ("audit_checked_bounds", "How many bounds that audit checked"),
        ("audit_precision_ratio", "How much of that hour's live top 100 belonged there"),
        ("audit_rank_error_ratio", "How far its items were from their true ranks on average, over 100"),
    ]
    .map(|(name, help)| scrape.gauges(name, ["stream"], help));
    for info in db.streams() {
        let stream = &*info.name;
        let recounts = db.recounts(stream);
        broken([stream], recounts.broken_bounds);
        let Some(audit) = recounts.last_audit else { continue };
        hour([stream], audit.hour as f64 * 3_600.0);
        checked([stream], audit.checked_bounds as f64);
        precision([stream], f64::from(audit.precision_ppm) / 1e6);
        rank_error([stream], f64::from(audit.rank_error_ppm) / 1e6);
        weight([stream, "counted"], audit.counted as f64);
        weight([stream, "repeats"], audit.repeats as f64);
        weight([stream, "banned"], audit.banned as f64);
        weight([stream, "missed"], audit.missed as f64);
    }
}
