//! Who may read, write and administer, and from which web pages.

use std::net::IpAddr;

use axum::http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN,
    ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE, AUTHORIZATION, AsHeaderName, CONNECTION, HOST,
    ORIGIN, VARY,
};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Version};
use subtle::ConstantTimeEq;

use crate::config::{Config, Tokens};
use crate::problem::{Problem, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Right {
    Anybody,
    /// No token helps: the route is only for public streams.
    OnlyPublic,
    Read,
    Write,
    Admin,
}

const PROXY_HEADERS: [&str; 6] =
    ["forwarded", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip", "via"];
/// Those that another origin's page may send.
const SHARED_HEADERS: &str = "Authorization, Cache-Control, Content-Type, If-None-Match, Last-Event-ID";

fn text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

pub(crate) fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = text(headers, AUTHORIZATION)?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("Bearer").then(|| token.trim())
}

pub(crate) fn is_token(headers: &HeaderMap, token: &Option<String>) -> bool {
    let (Some(token), Some(given)) = (token, bearer(headers)) else { return false };
    token.as_bytes().ct_eq(given.as_bytes()).into()
}

/// Whether a reader who has been let in gets only what anybody may see of this stream.
pub(crate) fn sees_public_view(config: &Config, headers: &HeaderMap, stream: &str) -> bool {
    let Tokens { read, admin, .. } = &config.tokens;
    config.is_public(stream) && !is_token(headers, read) && !is_token(headers, admin)
}

pub(crate) fn is_admin(config: &Config, head: &Parts) -> bool {
    check(config, Right::Admin, head, false).is_ok()
}

/// A proxy on this machine makes a loopback server anybody's.
fn is_forwarded(head: &Parts) -> bool {
    // A bare `proxy_pass` of nginx's adds no header, and shows only by this.
    let is_bare_nginx = head.version == Version::HTTP_10 && text(&head.headers, CONNECTION) == Some("close");
    is_bare_nginx || head.headers.keys().any(|name| PROXY_HEADERS.contains(&name.as_str()))
}

/// Any site can point its own name at this machine, and its pages then pass for the same origin.
fn is_own_host(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host();
        name.eq_ignore_ascii_case("localhost") || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}

fn forbidden(why: &str) -> Result<()> {
    Err(Problem::new(StatusCode::FORBIDDEN, why))
}

/// `is_remote` says that the connection is from beyond loopback.
pub(crate) fn check(config: &Config, right: Right, head: &Parts, is_remote: bool) -> Result<()> {
    let Tokens { read, write, admin } = &config.tokens;
    let headers = &head.headers;
    let (name, wanted) = match right {
        Right::Anybody => return Ok(()),
        Right::OnlyPublic => {
            return forbidden("the widget shows only streams that the server names in --public");
        }
        Right::Read => ("read", read),
        Right::Write => ("write", write),
        Right::Admin => ("admin", admin),
    };
    if right != Right::Read {
        check_page(headers, wanted.is_some())?;
    }
    let is_given = |token| is_token(headers, token);
    if is_given(wanted) || is_given(admin) {
        Ok(())
    } else if wanted.is_none() {
        check_without_token(config, right, head, is_remote)
    } else if is_given(read) || is_given(write) {
        forbidden(&format!("this needs the {name} token, and another was given"))
    } else {
        let why = format!("this needs the {name} token, as `Authorization: Bearer TOKEN`");
        Err(Problem::new(StatusCode::UNAUTHORIZED, why))
    }
}

/// For a right that the server has no token for.
fn check_without_token(config: &Config, right: Right, head: &Parts, is_remote: bool) -> Result<()> {
    let Tokens { read, write, .. } = &config.tokens;
    let is_remote = is_remote || is_forwarded(head);
    let is_private = config.listen.ip().to_canonical().is_loopback() && read.is_none() && write.is_none();
    match right {
        Right::Admin if !is_private || is_remote => {
            forbidden("administration is off until the server has an --admin-token")
        }
        Right::Write if is_remote && !config.allows_anonymous_writes => forbidden(
            "through a proxy, writes are off until the server has a --write-token, or --allow-anonymous-writes",
        ),
        Right::Read if is_remote => forbidden(
            "from another machine or through a proxy, this needs a token: give the server a --read-token, or open the \
             stream's lists to anybody with --public",
        ),
        Right::Read | Right::Admin if !text(&head.headers, HOST).is_none_or(is_own_host) => forbidden(
            "without a token, the server answers only to `localhost` or an address; see --read-token and --public",
        ),
        _ => Ok(()),
    }
}

/// Refuses a change that a browser makes for another site's page. Other programs send no `Origin`.
fn check_page(headers: &HeaderMap, needs_token: bool) -> Result<()> {
    let origin = text(headers, ORIGIN);
    let site = text(headers, "sec-fetch-site");
    let host = text(headers, HOST);
    if origin.is_none() && site.is_none() {
        return Ok(());
    }
    let pages_host = origin.and_then(|origin| origin.split_once("://"));
    let is_same_host = pages_host.zip(host).is_some_and(|((_, a), b)| a.eq_ignore_ascii_case(b));
    // A proxy may have changed the host, so the browser's own word counts first.
    let is_same_origin = site.map_or(is_same_host, |site| matches!(site, "same-origin" | "none"));
    if !is_same_origin {
        return forbidden("a page of another origin may not change anything here");
    }
    if needs_token || host.is_some_and(is_own_host) {
        return Ok(());
    }
    forbidden("without a token, a page may change things only if its host is `localhost` or an address")
}

/// Adds the headers that let another origin's page read a reply: by default, only one that `is_public`. `preflight` has
/// the methods that it may use.
pub(crate) fn share(
    config: &Config,
    origin: Option<HeaderValue>,
    reply: &mut HeaderMap,
    is_public: bool,
    preflight: Option<&'static str>,
) {
    let origins = match &config.cors_origins {
        Some(origins) => &origins[..],
        None if is_public => &[],
        None => return,
    };
    let mut add = |name: HeaderName, value| reply.append(name, HeaderValue::from_static(value));
    if let Some(methods) = preflight {
        add(ACCESS_CONTROL_ALLOW_METHODS, methods);
        add(ACCESS_CONTROL_ALLOW_HEADERS, SHARED_HEADERS);
        add(ACCESS_CONTROL_MAX_AGE, "86400");
    } else {
        add(ACCESS_CONTROL_EXPOSE_HEADERS, "ETag");
    }
    if config.cors_origins.is_none() || origins.iter().any(|origin| origin == "*") {
        add(ACCESS_CONTROL_ALLOW_ORIGIN, "*");
        return;
    }
    add(VARY, "Origin");
    if let Some(origin) = origin.filter(|origin| origins.iter().any(|allowed| origin == allowed)) {
        reply.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    }
}
