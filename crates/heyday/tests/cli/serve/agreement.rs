//! The same posts give the same lists as a file and through a server.

use super::*;
use crate::random::Random;

/// Steady tags for up to nine days, bursts of all lengths near the end, and a campaign. Busy users pass the cap.
fn random_posts(seed: u64) -> Posts {
    let (mut random, mut posts) = (Random(seed << 32), Posts::default());
    let span = [90 * MINUTE, 30 * HOUR, 9 * DAY][seed as usize % 3];
    let end = SATURDAY + random.below(DAY);
    let mut rows = Vec::from_iter(
        (0..3_000)
            .map(|_| (end - random.below(span), random.zipf(2_000), format!("#tag{}", random.zipf(200)))),
    );
    for burst in 0..12 {
        let (seconds, tag) = (MINUTE + random.zipf(span / 2), format!("#tag{}", 100 + 20 * burst));
        rows.extend(
            (0..10 + random.below(80))
                .map(|_| (end - random.below(seconds), random.below(2_000), tag.clone())),
        );
    }
    rows.extend((0..60).map(|n| (end - 3 * n, 9_000 + n % 10, "#pushed".to_owned())));
    rows.sort();
    for (time, user, tag) in rows {
        let text = format!("{tag} {}", posts.filler());
        posts.post(time, user, &text)["lang"] = json!(if random.below(3) == 0 { "fr" } else { "en" });
    }
    posts
}

fn outline(list: &Value) -> Value {
    let rows = list["items"].as_array().unwrap().iter().filter(|row| row["held"].is_null()).take(10);
    let rows = Vec::from_iter(rows.map(|row| json!([row["item_id"], row["count"], row["baseline"]])));
    json!([list["window_start"], list["window_end"], list["total"], rows])
}

#[test]
fn files_and_a_server_give_the_same_top_ten_by_count_and_by_rising() {
    let mut rising_rows = 0;
    for seed in 0..6 {
        let (posts, server) = (random_posts(seed), Server::start("--clock event"));
        server.send(&posts);
        server.settle();
        let (window, scope, query) = match seed % 2 {
            0 => (["5m", "1h", "1d"], "", ""),
            _ => (["90s", "20m", "3h"], "--scope lang", "&lang=fr"),
        };
        for window in window {
            for (command, by) in [("top", "count"), ("rising", "rising")] {
                let flags = "--text text --time created_at --user user_id --per-user 3 -k 100 --output json";
                let printed =
                    run(&format!("{command} {flags} --window {window} {scope}"), posts.text()).stdout;
                let of_file = outline(&serde_json::from_str(printed.lines().last().unwrap()).unwrap());
                let of_server = server
                    .get(&format!("/v1/trending?stream=posts&window={window}&by={by}&k=100{query}"))
                    .json();
                assert_eq!(of_file, outline(&of_server), "seed {seed}, {by}, {window}");
                rising_rows += if by == "rising" { of_file[3].as_array().unwrap().len() } else { 0 };
            }
        }
    }
    assert!(rising_rows > 50, "{rising_rows}");
}
