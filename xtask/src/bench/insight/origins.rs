//! Cascades that are planted in a tag's usual trickle.

use anyhow::Result;
use serde_json::{Value, json};

use super::{Half, percent, row};
use crate::bench::serve::traffic::{self, TOWNS, prose, town_woeid, word};
use crate::bench::serve::{Server, agent};
use crate::bench::streams::FIRST_MINUTE;
use crate::random::Random;

const CASCADES: u64 = 300;
const HOURS: f64 = 6.0;
const CASCADE_POSTS: u64 = 200;

struct Cascade {
    first_id: String,
    town: u64,
    /// Whether no post had the tag before it.
    is_first_ever: bool,
}

/// The trickle is 0.5 to 60 posts an hour. In the cascade each post sets off another every 1 to 10 minutes, and seven in
/// ten of the first thirty are from its town. With `has_words`, each has each of three words of its own half the time.
fn plant(random: &mut Random, number: u64, has_words: bool, posts: &mut Vec<Value>) -> Cascade {
    let (per_minute, pace, start, town) = (
        random.between(0.5, 60.0) / 60.0,
        random.between(1.0, 10.0),
        240.0 + 30.0 * random.unit(),
        random.below(TOWNS),
    );
    let mut add = |random: &mut Random, minute: f64, town: u64, more: &[String]| {
        let (id, text) = (
            posts.len().to_string(),
            format!("{} {} #tag{number}", prose(random, 10).join(" "), more.join(" ")),
        );
        posts.push(json!({"tweet_id": id, "user_id": id, "text": text, "woeid": town_woeid(town), "created_at": 60.0 * (FIRST_MINUTE as f64 + minute)}));
        id
    };
    let (mut minute, mut is_first_ever) = (random.wait() / per_minute, true);
    while minute < 60.0 * HOURS {
        let town = traffic::town(random);
        add(random, minute, town, &[]);
        is_first_ever &= minute > start;
        minute += random.wait() / per_minute;
    }
    let (words, mut minute, mut ids) =
        ([(); 3].map(|()| word(1_000 + random.below(100_000))), start, Vec::new());
    for size in 1..=CASCADE_POSTS {
        let own = Vec::from_iter(words.iter().filter(|_| random.below(2) == 0 && has_words).cloned());
        let its_town = if size <= 30 && random.below(10) < 7 { town } else { traffic::town(random) };
        ids.push(add(random, minute, its_town, &own));
        minute = (minute + random.wait() * pace / size as f64).min(60.0 * HOURS);
    }
    Cascade { first_id: ids.swap_remove(0), town, is_first_ever }
}

pub fn measure(half: Half) -> Result<()> {
    for has_words in [true, false] {
        let (server, agent, mut random, mut posts) =
            (Server::start_as("serve", "--clock event")?, agent(), Random(half.seed()), Vec::new());
        let cascades =
            Vec::from_iter((0..CASCADES).map(|number| plant(&mut random, number, has_words, &mut posts)));
        // Other talk, so that the cascades are not most of the traffic.
        posts.extend((0..200_000).map(|n| {
            json!({"text": prose(&mut random, 10).join(" "), "created_at": 60.0 * FIRST_MINUTE as f64 + 3_600.0 * HOURS * f64::from(n) / 2e5})
        }));
        posts.sort_by_key(|post| post["created_at"].as_f64().map(f64::to_bits));
        posts
            .chunks(2_000)
            .try_for_each(|posts| server.post(&agent, "/v1/posts", &serde_json::to_vec(posts)?))?;
        server.settle(&agent)?;
        let (mut found, mut places) = (0, 0);
        for (number, cascade) in cascades.iter().enumerate() {
            let origin =
                server.json(&agent, &format!("/v1/trends/%23tag{number}/origin")).unwrap_or_default();
            found += usize::from((0..3).any(|at| origin["posts"][at]["id"] == cascade.first_id));
            places += usize::from(origin["first_place"]["woeid"] == town_woeid(cascade.town));
        }
        let data = format!(
            "Generated, {CASCADES} cascades {} words of their own",
            if has_words { "with" } else { "without" }
        );
        let figures = format!(
            "the first post in {}; its town in {}",
            percent(found, cascades.len()),
            percent(places, cascades.len())
        );
        let first_ever = percent(cascades.iter().filter(|it| it.is_first_ever).count(), cascades.len());
        row("Origin", &data, &figures, &format!("The term's first post ever: {first_ever}"));
    }
    Ok(())
}
