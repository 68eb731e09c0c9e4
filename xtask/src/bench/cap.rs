//! The per-user cap through a whole hour of 6,000 posts a second, in the memory that a default server gives it.

use heyday_trend::Cap;

use crate::random::Random;

const TERMS: u64 = 18;
const LIMIT: u16 = 3;
const BYTES: usize = 120_000_000;
/// Each is busy, with 21 posts in the hour at 6,000 a second.
const USERS: u64 = 1_000_000;
/// A pest posts one term every so many seconds. There are a thousand of each pace, who start all through the hour.
const PACES: [u64; 4] = [1, 20, 120, 450];
const PESTS: u64 = 1_000;

/// Returns the share of honest terms that passed, the most that a pest of each pace got through, and the peak bytes.
fn play(posts_per_second: u64) -> (f64, String, usize) {
    let (mut cap, mut random, mut posts, mut passed) = (Cap::new(BYTES), Random(14), 0u64, 0);
    let (mut of_pests, mut peak_bytes) = (vec![0; PACES.len() * PESTS as usize], 0);
    for second in 0..3_600 {
        let time = second as i64 * 1_000_000;
        for _ in 0..posts_per_second {
            posts += 1;
            let mut post =
                cap.begin("posts", &random.below(USERS).to_le_bytes(), time, TERMS as usize, LIMIT);
            // No honest user repeats a term, so each that is dropped is an error.
            passed += (0..TERMS).filter(|term| post.admit(&(posts * TERMS + term).to_le_bytes())).count();
        }
        for (counted, pest) in of_pests.iter_mut().zip(0u64..) {
            let start = pest % PESTS * 3_600 / PESTS;
            if second >= start && (second - start).is_multiple_of(PACES[(pest / PESTS) as usize]) {
                *counted += u64::from(
                    cap.begin("posts", format!("pest{pest}").as_bytes(), time, 1, LIMIT).admit(b"#buy"),
                );
            }
        }
        peak_bytes = peak_bytes.max(cap.memory_bytes());
    }
    let most = of_pests.chunks(PESTS as usize).map(|counts| counts.iter().max().unwrap_or(&0).to_string());
    (passed as f64 / (posts * TERMS) as f64, Vec::from_iter(most).join(", "), peak_bytes)
}

pub fn full_hour() {
    println!("| Posts a second | Honest terms that pass | A pest's, by pace | Memory |\n|---|---|---|---|");
    for posts_per_second in [6_000, 7_500, 9_000] {
        let (honest, pest, bytes) = play(posts_per_second);
        println!("| {posts_per_second} | {:.5}% | {pest} | {} MB |", 100.0 * honest, bytes / 1_000_000);
    }
}
