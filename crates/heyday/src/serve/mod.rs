//! `heyday serve`: from flags, variables and a file to one checked configuration.

mod file;
mod flags;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufReader, IsTerminal};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use heyday_engine::live::Retention;
use heyday_input::{Limits, Places, Schema};
use heyday_server::{Config, JwtKeys, Tokens, Verifier, check_stream_name};
use heyday_store::Settings;

pub use self::file::ConfigFile;
use self::flags::MessageFormat;
pub use self::flags::{FolderFlags, ServeFlags};
use crate::{folder, memory};

const MIN_MEMORY_BYTES: u64 = 128_000_000;
const MIN_DISK_BYTES: u64 = 1_000_000;

pub fn run(flags: ServeFlags, file: &ConfigFile) -> Result<()> {
    file::check_variables()?;
    let config = configure(&flags, file)?;
    let cap = config.store.memory_bytes;
    memory::limit_what_is_kept(cap / 128, Some(cap / 256_000_000 + 1));

    let messages = tracing_subscriber::fmt().with_writer(io::stderr).with_max_level(flags.message_level);
    let messages = messages.with_target(false).log_internal_errors(false);
    match flags.message_format.map_or(io::stderr().is_terminal(), |format| format == MessageFormat::Text) {
        true => messages.init(),
        false => messages.json().flatten_event(true).init(),
    }
    heyday_server::serve(config).map_err(|error| folder::with_advice(error, &flags.folder.data))
}

fn configure(flags: &ServeFlags, file: &ConfigFile) -> Result<Config> {
    let places = Arc::new(flags.places.as_deref().map(places).transpose()?.unwrap_or_default());
    let store = store_settings(flags, file, &places)?;
    let memory = store.memory_bytes;
    let max_body_bytes = flags.max_body.map_or(16_000_000.min(memory as u64 / 16), |size| size.as_u64());
    ensure!((1..=1 << 30).contains(&max_body_bytes), "--max-body must be from 1 byte to 1GB");
    ensure!(max_body_bytes <= memory as u64 / 16, "--max-body may be a sixteenth of --memory at most");

    let limits = Limits {
        key_bytes: flags.max_key,
        json_depth: flags.max_json_depth as u32,
        piece_bytes: memory / 32,
        term_bytes: store.term_bytes(),
    };
    let schema = |scopes, fields| Schema::new(scopes, fields, places.clone(), limits);
    let mut schemas = BTreeMap::new();
    for (name, stream) in &file.streams {
        let checked = check_stream_name(name).and_then(|()| schema(&stream.scopes, &stream.fields));
        schemas.insert(name.clone(), checked.map_err(|cause| anyhow!("the stream `{name}`: {cause}"))?);
    }

    Ok(Config {
        listen: flags.listen,
        data: flags.folder.data.clone(),
        store: Arc::new(store),
        default_schema: Schema::new(&[], &BTreeMap::new(), places.clone(), limits)
            .expect("the usual fields are sound"),
        schemas,
        places,
        tokens: tokens(flags)?,
        verifier: verifier(flags)?,
        cors_origins: cors_origins(flags)?,
        max_body_bytes: max_body_bytes as usize,
        max_connections: flags.max_connections.unwrap_or(memory / 128_000),
        timeout: Duration::from_micros(flags.timeout as u64),
    })
}

fn store_settings(flags: &ServeFlags, file: &ConfigFile, places: &Places) -> Result<Settings> {
    ensure!(flags.memory.as_u64() >= MIN_MEMORY_BYTES, "--memory must be at least 128MB");
    let memory_bytes = usize::try_from(flags.memory.as_u64().min(1 << 40)).unwrap_or(usize::MAX / 2);
    ensure!(flags.log_size.as_u64() >= MIN_DISK_BYTES, "--log-size must be at least 1MB");
    ensure!(flags.history_size.as_u64() >= MIN_DISK_BYTES, "--history-size must be at least 1MB");
    let most_keys = memory_bytes / 512;
    let max_idempotency_keys = flags.max_idempotency_keys.unwrap_or(most_keys.min(1_000_000));
    ensure!(
        max_idempotency_keys <= most_keys,
        "--max-idempotency-keys needs 512 bytes of --memory for each key"
    );
    let streams = BTreeSet::from_iter(
        ["events", "posts"].map(String::from).into_iter().chain(file.streams.keys().cloned()),
    );
    ensure!(
        streams.len() <= flags.max_streams,
        "--max-streams is less than the {} that exist from the start",
        streams.len()
    );
    let policy = |(name, stream): (&String, &file::StreamConfig)| {
        Ok((name.clone(), stream.policy().with_context(|| format!("the stream `{name}`"))?))
    };
    Ok(Settings {
        policies: file.streams.iter().map(policy).collect::<Result<_>>()?,
        clock: flags.clock,
        streams: Vec::from_iter(streams),
        max_streams: flags.max_streams,
        max_scopes: flags.max_scopes,
        places: places.iter().filter_map(|place| Some(format!("region={}", place.woeid?))).collect(),
        max_idempotency_keys,
        checkpoint_micros: flags.checkpoint_every,
        retention: Retention::new(flags.minute_history, flags.history),
        history_bytes: flags.history_size.as_u64(),
        log_micros: flags.log_retention,
        log_bytes: flags.log_size.as_u64(),
        memory_bytes,
    })
}

fn places(path: &Path) -> Result<Places> {
    let read = || Places::from_json(BufReader::new(file::open_text(path)?)).map_err(|cause| anyhow!(cause));
    read().with_context(|| path.display().to_string())
}

fn tokens(flags: &ServeFlags) -> Result<Tokens> {
    let token = |flag: &str, token: &Option<String>| {
        // A secret that was read from a file often ends in a newline.
        let token = token.as_ref().map(|token| token.trim().to_owned());
        let is_sound =
            |token: &String| !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
        ensure!(token.as_ref().is_none_or(is_sound), "{flag} must be ASCII, without spaces, and not empty");
        Ok(token)
    };
    ensure!(
        flags.listen.ip().to_canonical().is_loopback()
            || flags.write_token.is_some()
            || flags.allow_anonymous_writes,
        "anyone who can reach {} could write to it; set a --write-token, or --allow-anonymous-writes",
        flags.listen
    );
    Ok(Tokens {
        read: token("--read-token", &flags.read_token)?,
        write: token("--write-token", &flags.write_token)?,
        admin: token("--admin-token", &flags.admin_token)?,
    })
}

fn verifier(flags: &ServeFlags) -> Result<Option<Verifier>> {
    let [algorithm, audience, issuer] =
        [&flags.jwt_algorithm, &flags.jwt_audience, &flags.jwt_issuer].map(Option::as_deref);
    let verifier = |keys: JwtKeys<'_>| Verifier::new(keys, algorithm, audience, issuer).map(Some);
    match (&flags.jwt_secret, &flags.jwt_key) {
        (Some(_), Some(_)) => bail!("give --jwt-secret or --jwt-key, not both"),
        (Some(secret), None) => {
            verifier(JwtKeys::Secret(secret.trim_end_matches(['\r', '\n']))).context("--jwt-secret")
        }
        (None, Some(path)) => {
            let read = || verifier(JwtKeys::File(&io::read_to_string(file::open_text(path)?)?));
            read().with_context(|| path.display().to_string())
        }
        (None, None) if algorithm.or(audience).or(issuer).is_some() => {
            bail!("the --jwt settings need --jwt-secret or --jwt-key")
        }
        (None, None) => Ok(None),
    }
}

fn cors_origins(flags: &ServeFlags) -> Result<Vec<String>> {
    let origins =
        flags.cors_origins.iter().map(|origin| origin.trim().trim_end_matches('/').to_ascii_lowercase());
    let check = |origin: String| {
        let is_sound =
            origin.split_once("://").is_some_and(|(_, host)| !host.is_empty() && !host.contains(['/', '*']));
        ensure!(
            is_sound || origin == "*",
            "--cors-origins: `{origin}` is not an origin such as https://example.com"
        );
        Ok(origin)
    };
    origins.filter(|origin| origin != "none").map(check).collect()
}
