//! How fast posts go in, beside Redis, and how soon a personal list comes out.

use std::fmt::Write;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use jsonwebtoken::{EncodingKey, Header};
use serde_json::{Value, json};

use super::peers::{post_all, redis_seconds};
use super::process::{JWT_SECRET, Server, agent};
use super::traffic::{self, country_of, country_woeid, prose, town_woeid, word};
use crate::bench::{median, race};
use crate::random::Random;

const BATCH: usize = 2_000;
/// Redis gets only so many of the posts, with their terms given.
const POSTS_FOR_REDIS: usize = 30_000;

/// A post of 14 words and a hashtag. Its terms are that tag and two phrases, if they are given.
pub fn post(random: &mut Random, id: usize, gives_terms: bool) -> (Value, u64, [String; 3]) {
    let (mut words, town) = (prose(random, 14), traffic::town(random));
    words[0][..1].make_ascii_uppercase();
    let mut rare = || word(random.zipf(1_000_000));
    let terms = [format!("#{}Day", rare()), rare(), format!("{} news", rare())];
    let mut post = json!({
        "tweet_id": 1_800_000_000_000_000_000 + id, "user_id": random.below(10_000_000), "woeid": town_woeid(town),
        "text": format!("{} {}", words.join(" "), terms[0]), "lang": "en", "bot_score": 0.1,
    });
    if gives_terms {
        (post["hashtags"], post["phrases"]) = (json!(terms[..1]), json!(terms[1..]));
    }
    (post, town, terms)
}

fn ingest(name: &str, posts: usize, gives_terms: bool) -> Result<()> {
    let (mut random, mut bodies, mut commands) = (Random(12), vec![Vec::new(); posts / BATCH], String::new());
    for id in 0..posts {
        let (post, town, terms) = post(&mut random, id, gives_terms);
        serde_json::to_writer(&mut bodies[id / BATCH], &post)?;
        for place in [town_woeid(town), country_woeid(country_of(town)), 1]
            .into_iter()
            .filter(|_| id < POSTS_FOR_REDIS)
        {
            terms.iter().try_for_each(|term| write!(commands, "ZINCRBY {place} 1 \"{term}\"\r\n"))?;
        }
    }
    let (mut peaks, mut restarts, mut terms) = (Vec::new(), Vec::new(), 0.0);
    let ours = || {
        let (mut server, started) = (Server::start("wall")?, Instant::now());
        post_all(&server, "/v1/posts", &Vec::from_iter(&bodies))?;
        let seconds = started.elapsed().as_secs_f64();
        server.get(&agent(), "/v1/trends")?;
        peaks.push(server.peak_megabytes()?);
        restarts.push(server.restart()?);
        terms = server.list("stream=posts")?["total"].as_f64().unwrap_or(0.0) / posts as f64;
        ensure!(terms > 2.9, "terms are missing");
        Ok(seconds / posts as f64)
    };
    let [ours, theirs, ratio] = race(ours, || Ok(redis_seconds(&commands)? / POSTS_FOR_REDIS as f64))?;
    let (megabytes, restart) = (median(peaks), median(restarts));
    println!(
        "| {name} | {terms:.1} | {:.0} | {:.0} | {ratio:.1}× | {megabytes:.0} MB | {restart:.1} s |",
        1.0 / ours,
        1.0 / theirs
    );
    Ok(())
}

/// One client asks in turn for the public list and for that of one of 1,000 users, with 50 interests each.
fn personal() -> Result<()> {
    let (server, agent, mut random) = (Server::start("wall")?, agent(), Random(13));
    let posts = (0..30_000).map(|n| json!({"tweet_id": n, "user_id": n, "hashtags": [word(n % 600)]}));
    server.post(&agent, "/v1/posts", Value::from_iter(posts).to_string().as_bytes())?;
    let (key, mut tokens) = (EncodingKey::from_secret(JWT_SECRET.as_bytes())?, Vec::new());
    for user in 0..1_000 {
        let token = jsonwebtoken::encode(&Header::default(), &json!({"sub": user, "exp": 1u64 << 33}), &key)?;
        let weights = Value::from_iter((0..45).map(|n| (word(random.below(600)), f64::from(n) / 10.0)));
        let profile = json!({"topic_weights": weights, "exclude_topics": Vec::from_iter((0..5).map(|_| word(random.below(600))))});
        tokens.push(format!("Bearer {token}"));
        agent
            .put(server.url("/v1/users/me/interests"))
            .header("authorization", &tokens[user])
            .send(profile.to_string())?;
    }
    ensure!(
        server.json(&agent, "/v1/trends?limit=500")?["trends"][499].is_object(),
        "there are too few candidates"
    );

    let mut delays: [Vec<Duration>; 2] = Default::default();
    for token in tokens.iter().cycle().take(20_000) {
        for (is_personal, delays) in [false, true].into_iter().zip(&mut delays) {
            let (started, url) =
                (Instant::now(), server.url(&format!("/v1/trends?personalized={is_personal}")));
            let mut reply = agent.get(url).header("authorization", token).call()?;
            ensure!(
                reply.body_mut().read_to_string()?.contains(&format!("\"personalized\":{is_personal}")),
                "no list"
            );
            delays.push(started.elapsed());
        }
    }
    println!("\n| List | Median | 99% |\n|{}", "---|".repeat(3));
    for (name, mut delays) in ["Public", "Personal"].into_iter().zip(delays) {
        delays.sort_unstable();
        let [middle, worst] =
            [50, 99].map(|percent| delays[delays.len() * percent / 100].as_secs_f64() * 1e3);
        println!("| {name} | {middle:.2} ms | {worst:.2} ms |");
    }
    Ok(())
}

pub fn posts() -> Result<()> {
    println!(
        "| Terms | In a post | Posts a second | Redis's | Ratio | Memory | Ready after a kill |\n|{}",
        "---|".repeat(7)
    );
    ingest("Given", 2_400_000, true)?;
    ingest("From the text", 600_000, false)?;
    personal()
}
