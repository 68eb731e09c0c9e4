//! Who may read, write and administer, and from which web pages.

use std::net::IpAddr;

use axum::http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN,
    ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE, AUTHORIZATION, AsHeaderName, HOST, ORIGIN, VARY,
};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use subtle::ConstantTimeEq;

use crate::problem::Problem;
use crate::{Config, Tokens, people};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Right {
    Public,
    Read,
    /// To read, a signed-in user needs no read token.
    ReadOrUser,
    /// As to read, but not for just anybody through a proxy.
    Watch,
    Write,
    Admin,
}

fn text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

pub(crate) fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = text(headers, AUTHORIZATION)?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("Bearer").then(|| token.trim())
}

pub(crate) fn is_token(headers: &HeaderMap, token: &Option<String>) -> bool {
    token
        .as_ref()
        .zip(bearer(headers))
        .is_some_and(|(token, given)| token.as_bytes().ct_eq(given.as_bytes()).into())
}

/// A proxy on this machine makes a loopback server anybody's.
fn is_forwarded(headers: &HeaderMap) -> bool {
    ["forwarded", "x-forwarded-for", "x-real-ip"].iter().any(|&name| headers.contains_key(name))
}

fn forbidden(why: &str) -> Result<(), Problem> {
    Err(Problem::new(StatusCode::FORBIDDEN, why))
}

pub(crate) fn check(config: &Config, right: Right, headers: &HeaderMap) -> Result<(), Problem> {
    let Tokens { read, write, admin } = &config.tokens;
    let (name, wanted) = match right {
        Right::Public => return Ok(()),
        Right::ReadOrUser
            if read.is_some() && people::user(config, headers).is_ok_and(|user| user.is_some()) =>
        {
            return Ok(());
        }
        Right::Watch if read.is_none() && is_forwarded(headers) => {
            return check(config, Right::Admin, headers);
        }
        Right::Read | Right::ReadOrUser | Right::Watch => ("read", read),
        Right::Write => ("write", write),
        Right::Admin => ("admin", admin),
    };
    if matches!(right, Right::Write | Right::Admin) {
        check_page(headers, wanted.is_some())?;
    }
    if wanted.is_none() {
        let is_private =
            || config.listen.ip().to_canonical().is_loopback() && read.is_none() && write.is_none();
        return match right {
            Right::Admin if !is_private() || is_forwarded(headers) => {
                forbidden("administration is off until the server has an --admin-token")
            }
            Right::Write
                if is_forwarded(headers) && !config.allows_anonymous_writes && !is_token(headers, admin) =>
            {
                forbidden(
                    "through a proxy, writes are off until the server has a --write-token, or --allow-anonymous-writes",
                )
            }
            _ => Ok(()),
        };
    }

    let is_given = |token| is_token(headers, token);
    if is_given(wanted) || is_given(admin) {
        Ok(())
    } else if is_given(read) || is_given(write) {
        forbidden(&format!("this needs the {name} token, and another was given"))
    } else {
        Err(Problem::new(
            StatusCode::UNAUTHORIZED,
            format!("this needs the {name} token, as `Authorization: Bearer TOKEN`"),
        ))
    }
}

/// Refuses a change that a browser makes for another site's page. Other programs send no `Origin`.
fn check_page(headers: &HeaderMap, needs_token: bool) -> Result<(), Problem> {
    let (origin, site, host) = (text(headers, ORIGIN), text(headers, "sec-fetch-site"), text(headers, HOST));
    if origin.is_none() && site.is_none() {
        return Ok(());
    }
    let is_same_host = |origin: &str| {
        origin.split_once("://").zip(host).is_some_and(|((_, a), b)| a.eq_ignore_ascii_case(b))
    };
    // A proxy may have changed the host, so the browser's own word counts first.
    let is_same_origin =
        site.map_or_else(|| origin.is_some_and(is_same_host), |site| matches!(site, "same-origin" | "none"));
    if !is_same_origin {
        return forbidden("a page of another origin may not change anything here");
    }
    // Any site can point its own name at this machine, and would then pass for the same origin.
    let authority = host.and_then(|host| host.parse::<Authority>().ok());
    let is_no_name =
        |name: &str| name == "localhost" || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    match needs_token || authority.is_some_and(|authority| is_no_name(authority.host())) {
        true => Ok(()),
        false => forbidden(
            "without a token, a page may change things only if its host is `localhost` or an address",
        ),
    }
}

/// Adds the headers that let another origin's page read a reply. `preflight` has the methods that it may use.
pub(crate) fn share(
    config: &Config,
    request: &HeaderMap,
    reply: &mut HeaderMap,
    preflight: Option<&'static str>,
) {
    let mut add = |name: HeaderName, value| reply.append(name, HeaderValue::from_static(value));
    if let Some(methods) = preflight {
        add(ACCESS_CONTROL_ALLOW_METHODS, methods);
        add(
            ACCESS_CONTROL_ALLOW_HEADERS,
            "Authorization, Cache-Control, Content-Type, If-None-Match, Last-Event-ID",
        );
        add(ACCESS_CONTROL_MAX_AGE, "86400");
    } else {
        add(ACCESS_CONTROL_EXPOSE_HEADERS, "ETag");
    }
    if config.cors_origins.iter().any(|origin| origin == "*") {
        add(ACCESS_CONTROL_ALLOW_ORIGIN, "*");
        return;
    }
    add(VARY, "Origin");
    let origin =
        request.get(ORIGIN).filter(|&origin| config.cors_origins.iter().any(|allowed| origin == allowed));
    reply.extend(origin.map(|origin| (ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone())));
}
