//! Bursts planted in traffic with daily and weekly cycles: how soon they are listed, and what else is.

use std::collections::BTreeSet;
use std::io::Write;

use anyhow::{Context, Result};
use ureq::Agent;

use super::process::{Server, agent};
use super::traffic::{self, COUNTRIES, TOWNS, country_of, country_woeid, town_woeid};
use crate::bench::streams::FIRST_MINUTE;
use crate::random::Random;

const POSTS_PER_SECOND: f64 = 6_000.0;
const TERMS: u64 = 200_000;
/// Hours are counted from `FIRST_MINUTE`. This one is played post by post.
const LIVE_HOUR: u64 = 28 * 24 + 9;
/// Lists are read, and a checkpoint is written, at this step.
const STEP_SECONDS: u64 = 30;
const BURSTS: u64 = 300;
const BURST_SECONDS: u64 = 600;
/// The past is sent with repeats of these leading terms combined.
const LEADERS: u64 = 4_000;

/// Traffic swings by 40% each day, and is a fifth higher on two days of the week.
fn posts_per_second(hour: u64) -> f64 {
    let weekly = if hour / 24 % 7 < 2 { 1.2 } else { 1.0 } * 7.0 / 7.4;
    POSTS_PER_SECOND * weekly * (1.0 + 0.4 * (hour as f64 / 24.0 * std::f64::consts::TAU).sin())
}

/// Each term triples at one hour of the day, and is ten times as common at one hour of the week.
fn term(random: &mut Random, hour: u64) -> u64 {
    let cycle = match random.below(168 + 2 * 7 + 9) {
        0..168 => 1,
        168..182 => 24,
        _ => 168,
    };
    random.zipf(TERMS) / cycle * cycle + hour % cycle
}

/// Of all posts, in one town.
fn town_share(town: u64) -> f64 {
    ((town + 2) as f64 / (town + 1) as f64).ln() / ((TOWNS + 1) as f64).ln()
}

struct Burst {
    /// Its place: 0 for the world, 1 for a country and 2 for a town.
    level: usize,
    woeid: u64,
    towns: Vec<u64>,
    term: u64,
    start: u64,
    delay: Option<u64>,
}

/// Each takes a term from 2 to 20 posts a minute in its place, which is the least that must be found.
fn plant(random: &mut Random) -> Vec<Burst> {
    let (mut bursts, mut taken) = (Vec::<Burst>::new(), BTreeSet::new());
    while (bursts.len() as u64) < BURSTS {
        let (level, town) = (bursts.len() % 3, random.below(TOWNS));
        let woeid = [1, country_woeid(country_of(town)), town_woeid(town)][level];
        let towns = Vec::from_iter(
            (0..TOWNS).filter(|&other| [true, country_of(other) == country_of(town), other == town][level]),
        );
        let usual_posts = 60.0 * posts_per_second(LIVE_HOUR) * 168.0 / 191.0
            * towns.iter().map(|&town| town_share(town)).sum::<f64>();
        let term = (usual_posts / (TERMS as f64).ln() / 2.0
            * (0.95 + random.below(10_000) as f64 / 100_000.0)) as u64;
        let has_habit = [LIVE_HOUR - 1, LIVE_HOUR].iter().any(|hour| term % 24 == hour % 24);
        if !has_habit && taken.insert((woeid, term)) {
            let start = (2 + random.below(3_600 / STEP_SECONDS - 10)) * STEP_SECONDS;
            bursts.push(Burst { level, woeid, towns, term, start, delay: None });
        }
    }
    bursts
}

/// As weighted events, which is quicker than as posts and counts the same.
fn import(server: &Server, agent: &Agent, random: &mut Random, hour: u64, steps: u64) -> Result<()> {
    for step in 0..steps {
        let (mut leaders, mut body) = (vec![0u32; (LEADERS * TOWNS) as usize], Vec::new());
        let time = FIRST_MINUTE * 60 + hour * 3_600 + step * 3_600 / steps;
        let mut write = |term: u64, town: u64, weight: u32, is_last: bool| {
            writeln!(
                body,
                r##"{{"item_id":"#t{term}","region":{},"weight":{weight},"ts":{time}}}"##,
                town_woeid(town)
            )?;
            if is_last || body.len() > 900_000 {
                server.post(agent, "/v1/events?stream=posts", &std::mem::take(&mut body))?;
            }
            anyhow::Ok(())
        };
        for _ in 0..(posts_per_second(hour) * 3_600.0) as u64 / steps {
            match (term(random, hour), traffic::town(random)) {
                (term @ ..LEADERS, town) => leaders[(term * TOWNS + town) as usize] += 1,
                (term, town) => write(term, town, 1, false)?,
            }
        }
        for (weight, at) in leaders.into_iter().zip(0..).filter(|&(weight, _)| weight > 0) {
            write(at / TOWNS, at % TOWNS, weight, false)?;
        }
        write(0, 0, 0, true)?;
    }
    Ok(())
}

fn play_step(
    server: &Server,
    agent: &Agent,
    random: &mut Random,
    bursts: &[Burst],
    second: u64,
) -> Result<()> {
    let usual = (posts_per_second(LIVE_HOUR) * STEP_SECONDS as f64) as u64;
    let mut posts = Vec::from_iter((0..usual).map(|_| (term(random, LIVE_HOUR), traffic::town(random))));
    for burst in bursts.iter().filter(|burst| (burst.start..burst.start + BURST_SECONDS).contains(&second)) {
        // 18 more a minute, on average.
        for _ in 0..(0..STEP_SECONDS * 30).filter(|_| random.below(100) == 0).count() {
            posts.push((burst.term, burst.towns[random.zipf(burst.towns.len() as u64 + 1) as usize - 1]));
        }
    }
    for chunk in posts.chunks(5_000) {
        let mut body = Vec::new();
        for &(term, town) in chunk {
            let (time, user) = (
                FIRST_MINUTE * 60 + LIVE_HOUR * 3_600 + second + random.below(STEP_SECONDS),
                random.below(1 << 24),
            );
            writeln!(
                body,
                r#"{{"hashtags":["t{term}"],"woeid":{},"user_id":{user},"created_at":{time}}}"#,
                town_woeid(town)
            )?;
        }
        server.post(agent, "/v1/posts", &body)?;
    }
    server.settle(agent)
}

pub fn bursts() -> Result<()> {
    let (server, agent, mut random) = (Server::start("event")?, agent(), Random(14));
    for days in [28, 21, 14, 7, 6, 5, 4, 3, 2, 1] {
        (0..2)
            .try_for_each(|hour| import(&server, &agent, &mut random, LIVE_HOUR - 1 + hour - 24 * days, 1))?;
    }
    import(&server, &agent, &mut random, LIVE_HOUR - 2, 1)?;
    import(&server, &agent, &mut random, LIVE_HOUR - 1, 60)?;

    let (mut bursts, mut false_trends) = (plant(&mut random), BTreeSet::new());
    let places = Vec::from_iter(
        [1].into_iter().chain((0..COUNTRIES).map(country_woeid)).chain((0..TOWNS).map(town_woeid)),
    );
    for second in (0..3_600).step_by(STEP_SECONDS as usize) {
        play_step(&server, &agent, &mut random, &bursts, second)?;
        for &woeid in &places {
            let reply = server.json(&agent, &format!("/v1/trends?woeid={woeid}&limit=500"))?;
            for trend in reply["trends"]
                .as_array()
                .context("no trends")?
                .iter()
                .filter(|trend| trend["label"] != "popular")
            {
                let term: u64 = trend["name"]
                    .as_str()
                    .and_then(|name| name.strip_prefix("#t"))
                    .context("no name")?
                    .parse()?;
                let towns_of = |burst: &Burst| {
                    burst
                        .towns
                        .iter()
                        .any(|&town| [1, town_woeid(town), country_woeid(country_of(town))].contains(&woeid))
                };
                let mut causes = bursts
                    .iter_mut()
                    .filter(|burst| burst.term == term && burst.start <= second && towns_of(burst))
                    .peekable();
                if causes.peek().is_none() {
                    false_trends.insert((woeid, term));
                }
                for burst in causes.filter(|burst| burst.woeid == woeid) {
                    burst.delay.get_or_insert(second + STEP_SECONDS - burst.start);
                }
            }
        }
    }

    println!("| Place | Bursts | Listed within 1 min | 2 min | 5 min |\n|{}", "---|".repeat(5));
    for (level, name) in ["The world", "A country", "A town"].into_iter().enumerate() {
        let delays = Vec::from_iter(
            bursts.iter().filter(|burst| burst.level == level).map(|burst| burst.delay.unwrap_or(u64::MAX)),
        );
        let within = |seconds| {
            format!("{}%", 100 * delays.iter().filter(|&&delay| delay <= seconds).count() / delays.len())
        };
        println!("| {name} | {} | {} |", delays.len(), [60, 120, 300].map(within).join(" | "));
    }
    let (wrong, megabytes) = (false_trends.len(), server.peak_megabytes()?);
    let per_day = wrong as f64 * 24.0 / places.len() as f64;
    println!(
        "\n{wrong} false trends in the hour, or {per_day:.2} for each place and day. Memory peaked at {megabytes:.0} MB."
    );
    Ok(())
}
