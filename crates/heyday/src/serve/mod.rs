//! `heyday serve`, `worker` and `api`: from flags, variables and a file to one checked configuration.

mod demo;
mod file;
mod flags;
mod insight;
mod streams;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use heyday_core::{Retention, Scope};
use heyday_db::{Clock, POSTS, Settings};
use heyday_feeds::{LiveFeed, Service};
use heyday_server::{Config, Counting, Demo, EVENTS, Files, JwtKeys, Tokens, Verifier, check_stream_name};

use self::flags::HttpFlags;
use crate::connect::{self, StoreFlags};
use crate::{embeddings, exact, feeds, folder, memory, messages};

pub use self::demo::demo;
pub use self::file::{ConfigFile, parse_file};
pub use self::flags::{
    ApiFlags, ConfigFlag, EventFlags, FolderFlags, ProcessFlags, ServeFlags, StorageFlags, WorkerFlags,
    address, micros,
};
pub use self::streams::Streams;

/// It takes nothing larger than a profile.
const API_BODY_BYTES: usize = 1_000_000;
const MIN_DISK_BYTES: u64 = 1_000_000;

/// Where a server's events come from.
pub enum Traffic {
    Sent,
    Demo(Demo),
    Files(Arc<dyn Files>),
}

pub fn run(flags: ServeFlags, file: &ConfigFile, traffic: Traffic) -> Result<()> {
    let (demo, files) = match traffic {
        Traffic::Sent => (None, None),
        Traffic::Demo(demo) => (Some(demo), None),
        Traffic::Files(files) => (None, Some(files)),
    };
    let mut streams = Streams::new(&flags.process, Some(&flags.events), file)?;
    if files.is_some() {
        streams.default_schema = streams.default_schema.without_scopes();
    }
    let memory = streams.memory_bytes as u64;
    let max_body_bytes = flags.max_body.map_or(16_000_000.min(memory / 16), |size| size.as_u64());
    ensure!((1..=1 << 30).contains(&max_body_bytes), "--max-body must be from 1 byte to 1GB");
    ensure!(max_body_bytes <= memory / 16, "--max-body may be a sixteenth of --memory at most");
    let HttpFlags { listen, write_token, .. } = &flags.http;
    ensure!(
        listen.ip().to_canonical().is_loopback() || write_token.is_some() || flags.allow_anonymous_writes,
        "anyone who can reach {listen} could write to it; set a --write-token, or --allow-anonymous-writes"
    );
    let (mut feeds, feed_metrics) = connect::feeds(&flags.kafka, flags.events.clock, &streams)?;
    let live = feeds::settings(&flags.from, flags.stream.as_deref(), &flags.contact)?;
    // Even without --from, since `heyday send --from wikipedia` needs the scope `wiki` in this stream.
    streams.add_feed(Service::Wikipedia.name(), Service::Wikipedia).ok();
    for feed in &live {
        let stream = &feed.stream;
        ensure!(
            feeds.iter().all(|it| it.stream() != stream),
            "the stream `{stream}` has both a topic and --from"
        );
        streams.add_feed(stream, feed.source.service)?;
        feeds.push(Arc::new(LiveFeed::new(feed.clone(), streams.schema(stream).clone())));
    }
    let fed = feeds.iter().map(|feed| feed.stream());
    let place = &flags.archive.archiving.place;
    let settings = store_settings(&flags.storage, flags.events.clock, &streams, fed)?;
    let mut settings = Settings { has_archive: place.archive.is_some(), ..settings };
    if files.is_some() {
        // Any range of some files can be asked for, however old, and a scan of them is soon done.
        settings.hourly_micros = flags.storage.history;
        settings.has_dimension_summaries = false;
    }
    let settings = Arc::new(settings);
    let alerts = insight::alerts(file, &streams)?;
    let experiments = insight::experiments(file)?;
    let model = flags.embeddings.as_deref().map(embeddings::for_server).transpose()?.map(Arc::new);
    let embedder = model.clone().map(|model| model as _);
    let mut config = configure(&flags.http, &flags.stores, streams, max_body_bytes as usize)?;
    config
        .hashtag_pages
        .extend(live.iter().filter_map(|it| Some((it.stream.clone(), it.source.hashtag_page()?))));
    let data = flags.folder.data.clone();
    let tasks = Vec::new();
    let metrics = vec![feed_metrics];
    let mut counting = Counting {
        data,
        settings,
        feeds,
        tasks,
        archive: None,
        metrics,
        embedder,
        experiments,
        alerts,
        demo,
        files,
    };
    config.allows_anonymous_writes = flags.allow_anonymous_writes;
    exact::add_archive_service(&flags.archive, file, &mut counting)?;
    exact::add_tables(place, &mut config.stores)?;
    begin(&flags.process, config.memory_bytes);
    if let Some(model) = &model {
        model.start();
    }
    heyday_server::serve(config, counting).map_err(|error| folder::with_advice(error, &flags.folder.data))
}

pub fn api(flags: ApiFlags, file: &ConfigFile) -> Result<()> {
    connect::need("heyday api")?;
    let streams = Streams::new(&flags.process, None, file)?;
    let mut config = configure(&flags.http, &flags.stores, streams, API_BODY_BYTES)?;
    let has_store = config.stores.redis.is_some() || config.stores.postgres.is_some();
    ensure!(has_store, "give --redis, --postgres or both");
    exact::add_tables(&flags.place, &mut config.stores)?;
    begin(&flags.process, config.memory_bytes);
    heyday_server::api(config)
}

pub fn work(flags: WorkerFlags, file: &ConfigFile) -> Result<()> {
    connect::need("heyday worker")?;
    let streams = Streams::new(&flags.process, Some(&flags.events), file)?;
    let (jobs, metrics) = connect::workers(&flags, &streams)?;
    begin(&flags.process, streams.memory_bytes);
    heyday_server::work(jobs, flags.metrics_listen, streams.memory_bytes, metrics)
}

/// It must come before any thread.
pub fn begin(flags: &ProcessFlags, memory_bytes: usize) {
    memory::limit_what_is_kept(memory_bytes / 128, Some(memory_bytes / 256_000_000 + 1));
    memory::give_back_near(memory_bytes);
    messages::start(&flags.messages);
}

fn configure(flags: &HttpFlags, stores: &StoreFlags, streams: Streams, body_bytes: usize) -> Result<Config> {
    let public = public_streams(flags)?;
    let mastodon_stream = mastodon_stream(flags, &streams);
    let Streams { memory_bytes, places, schemas, default_schema, .. } = streams;
    Ok(Config {
        mastodon_stream,
        hashtag_pages: BTreeMap::new(),
        listen: flags.listen,
        tokens: tokens(flags)?,
        allows_anonymous_writes: false,
        verifier: verifier(flags)?,
        public,
        public_dimensions: streams.public_dimensions,
        cors_origins: flags.cors_origins.as_deref().map(cors_origins).transpose()?,
        max_connections: flags.max_connections.unwrap_or(memory_bytes / 128_000),
        timeout: Duration::from_micros(flags.timeout as u64),
        stores: connect::stores(stores)?,
        memory_bytes,
        schemas,
        default_schema,
        places,
        max_body_bytes: body_bytes,
    })
}

pub fn store_settings<'a>(
    flags: &StorageFlags,
    clock: Clock,
    known: &'a Streams,
    fed: impl Iterator<Item = &'a str>,
) -> Result<Settings> {
    let Streams { memory_bytes, ref places, ref policies, .. } = *known;
    ensure!(flags.log_size.as_u64() >= MIN_DISK_BYTES, "--log-size must be at least 1MB");
    ensure!(flags.history_size.as_u64() >= MIN_DISK_BYTES, "--history-size must be at least 1MB");
    let most_keys = memory_bytes / 512;
    let max_idempotency_keys = flags.max_idempotency_keys.unwrap_or(most_keys.min(1_000_000));
    let has_room = max_idempotency_keys <= most_keys;
    ensure!(has_room, "--max-idempotency-keys needs 512 bytes of --memory for each key");
    let names = [EVENTS, POSTS].into_iter().chain(policies.keys().map(String::as_str)).chain(fed);
    let streams = BTreeSet::from_iter(names.map(String::from));
    let len = streams.len();
    ensure!(len <= flags.max_streams, "--max-streams is less than the {len} that exist from the start");
    Ok(Settings {
        policies: policies.clone(),
        clock,
        has_archive: false,
        has_dimension_summaries: true,
        streams: Vec::from_iter(streams),
        max_streams: flags.max_streams,
        max_scopes: flags.max_scopes,
        places: places.iter().filter_map(|place| Some(Scope::of_region(&place.woeid?.to_string()))).collect(),
        max_idempotency_keys,
        checkpoint_micros: flags.checkpoint_every,
        retention: Retention::new(flags.minute_history, flags.history),
        hourly_micros: Settings::HOURLY_MICROS,
        zones: known.zones.clone(),
        history_bytes: flags.history_size.as_u64(),
        log_micros: flags.log_retention.unwrap_or(flags.history),
        log_bytes: flags.log_size.as_u64(),
        memory_bytes,
    })
}

fn tokens(flags: &HttpFlags) -> Result<Tokens> {
    let token = |flag: &str, token: &Option<String>| {
        // A secret that was read from a file often ends in a newline.
        let token = token.as_ref().map(|token| token.trim().to_owned());
        let is_sound =
            |token: &String| !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
        ensure!(token.as_ref().is_none_or(is_sound), "{flag} must be ASCII, without spaces, and not empty");
        Ok(token)
    };
    Ok(Tokens {
        read: token("--read-token", &flags.read_token)?,
        write: token("--write-token", &flags.write_token)?,
        admin: token("--admin-token", &flags.admin_token)?,
    })
}

fn verifier(flags: &HttpFlags) -> Result<Option<Verifier>> {
    let [algorithm, audience, issuer] =
        [&flags.jwt_algorithm, &flags.jwt_audience, &flags.jwt_issuer].map(Option::as_deref);
    let verifier = |keys: JwtKeys<'_>| Verifier::new(keys, algorithm, audience, issuer).map(Some);
    match (&flags.jwt_secret, &flags.jwt_key) {
        (Some(_), Some(_)) => bail!("give --jwt-secret or --jwt-key, not both"),
        (Some(secret), None) => {
            verifier(JwtKeys::Secret(secret.trim_end_matches(['\r', '\n']))).context("--jwt-secret")
        }
        (None, Some(path)) => parse_file(path, |text| verifier(JwtKeys::File(text))),
        (None, None) if algorithm.or(audience).or(issuer).is_some() => {
            bail!("the --jwt settings need --jwt-secret or --jwt-key")
        }
        (None, None) => Ok(None),
    }
}

fn public_streams(flags: &HttpFlags) -> Result<BTreeSet<String>> {
    let mut streams = BTreeSet::new();
    for stream in flags.public.iter().map(|stream| stream.trim()).filter(|&stream| stream != "none") {
        check_stream_name(stream).map_err(|cause| anyhow!("--public: {cause}"))?;
        streams.insert(stream.into());
    }
    Ok(streams)
}

/// The first public one that is known to have posts, or that may have. Without any, the only one beside `posts`.
fn mastodon_stream(flags: &HttpFlags, streams: &Streams) -> String {
    let public = || {
        flags
            .public
            .iter()
            .map(|name| name.trim())
            .filter(|name| !["none", EVENTS, Service::Wikipedia.name()].contains(name))
    };
    let others = Vec::from_iter(streams.of_posts.iter().map(String::as_str).filter(|&name| name != POSTS));
    let chosen = public().find(|&name| streams.of_posts.contains(name)).or(public().next());
    chosen.unwrap_or(if let [only] = others[..] { only } else { POSTS }).into()
}

fn cors_origins(given: &[String]) -> Result<Vec<String>> {
    let origins = given.iter().map(|origin| origin.trim().trim_end_matches('/').to_ascii_lowercase());
    let origins = Vec::from_iter(origins.filter(|origin| origin != "none"));
    for origin in origins.iter().filter(|&origin| origin != "*") {
        let host = origin.split_once("://").map_or("", |(_, host)| host);
        let is_sound = !host.is_empty() && !host.contains(['/', '*']);
        ensure!(is_sound, "--cors-origins: `{origin}` is not an origin such as https://example.com");
    }
    Ok(origins)
}
