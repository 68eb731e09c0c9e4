//! The README's sample: three hours of an imaginary shop, with addresses reserved for documentation.

use std::fmt::Write;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};

use crate::random::{Random, scramble};

const PATHS: [&str; 12] = [
    "/",
    "/tea/sencha",
    "/cart",
    "/search",
    "/tea/assam",
    "/teapots",
    "/checkout",
    "/tea/oolong",
    "/gifts",
    "/about",
    "/tea/rooibos",
    "/old-shop",
];
const AGENTS: [&str; 3] = ["Mozilla/5.0", "curl/8.5.0", "ExampleBot/1.0"];
const ROWS: i64 = 600;

pub fn access_log() -> Result<String> {
    let (start, mut random, mut log) =
        ("2026-03-01T12:00:00Z".parse::<Timestamp>()?, Random(1), String::new());
    for row in 0..ROWS {
        let time = (start + SignedDuration::from_secs(row * 18)).strftime("%d/%b/%Y:%H:%M:%S +0000");
        // A sale takes off in the last hour.
        let is_sale = row > ROWS * 2 / 3 && random.below(5) < 2;
        let path = if is_sale { "/sale" } else { PATHS[random.zipf(PATHS.len() as u64 + 1) as usize - 1] };
        let client = scramble(random.zipf(80));
        let network = ["192.0.2", "198.51.100", "203.0.113"][client as usize % 3];
        let (host, agent) =
            (1 + (client >> 8) % 254, AGENTS[((client >> 16) % 9).saturating_sub(6) as usize]);
        let (status, bytes) =
            if path == "/old-shop" { (404, 153) } else { (200, 900 * path.len() as u64 + random.below(400)) };
        writeln!(
            log,
            r#"{network}.{host} - - [{time}] "GET {path} HTTP/1.1" {status} {bytes} "-" "{agent}""#
        )?;
    }
    Ok(log)
}
