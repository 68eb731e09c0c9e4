//! The dashboard's files, which are in the binary. What lies under `/dashboard/` is the page's own, and no part of the
//! API.

use std::io::Read;
use std::sync::LazyLock;

use axum::body::Bytes;
use axum::http::header::{
    ACCEPT_ENCODING, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_SECURITY_POLICY, CONTENT_TYPE, ETAG,
    REFERRER_POLICY, VARY,
};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode};
use axum::response::IntoResponse;
use flate2::Compression;
use flate2::read::GzEncoder;

use crate::http::Handled;
use crate::problem::Problem;
use crate::replies::{etag_of, has_etag};

const PATH: &str = "/dashboard/";
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

struct File {
    name: &'static str,
    plain: &'static [u8],
    packed: Bytes,
    etag: HeaderValue,
}

macro_rules! files {
    ($($name:literal),+ $(,)?) => { vec![$(File::new($name, include_bytes!(concat!("../../dashboard/", $name)))),+] };
}

static FILES: LazyLock<Vec<File>> = LazyLock::new(|| {
    files![
        "icon.svg",
        "index.html",
        "src/api.js",
        "src/chart.js",
        "src/dialog.js",
        "src/dom.js",
        "src/experiments.js",
        "src/explain.js",
        "src/explore.js",
        "src/feed.js",
        "src/format.js",
        "src/health.js",
        "src/lists.js",
        "src/loading.js",
        "src/main.js",
        "src/moderate.js",
        "src/panel.js",
        "src/pickers.js",
        "src/review.js",
        "src/spark.js",
        "src/status.js",
        "src/timeline.js",
        "src/trend.js",
        "src/url.js",
        "src/warnings.js",
        "src/welcome.js",
        "style.css",
        "vendor/uPlot.LICENSE",
        "vendor/uPlot.css",
        "vendor/uPlot.js",
        "widget.js",
    ]
});

impl File {
    fn new(name: &'static str, plain: &'static [u8]) -> Self {
        let mut packed = Vec::new();
        GzEncoder::new(plain, Compression::default()).read_to_end(&mut packed).expect("it is in memory");
        Self { name, plain, packed: packed.into(), etag: etag_of(plain) }
    }

    fn content_type(&self) -> &'static str {
        match self.name.rsplit('.').next() {
            Some("css") => "text/css; charset=utf-8",
            Some("html") => "text/html; charset=utf-8",
            Some("js") => "text/javascript; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/plain; charset=utf-8",
        }
    }
}

/// Show the dashboard
#[utoipa::path(
    get, path = "/", tag = "operations", security(()),
    responses(
        (status = 200, description = "The page", content_type = "text/html", body = String),
        (status = 304, description = "It still has the tag given in `If-None-Match`"),
    ),
)]
pub(crate) async fn file(head: Parts) -> Handled {
    respond(head.uri.path().strip_prefix(PATH).unwrap_or("index.html"), "no-cache", &head)
}

/// Give the widget
///
/// It is a script that shows a public stream's trends on any page.
#[utoipa::path(
    get, path = "/widget.js", tag = "trends", security(()),
    responses(
        (status = 200, description = "The script", content_type = "text/javascript", body = String),
        (status = 304, description = "It still has the tag given in `If-None-Match`"),
    ),
)]
pub(crate) async fn widget(head: Parts) -> Handled {
    respond("widget.js", "public, max-age=3600", &head)
}

fn respond(name: &str, caching: &'static str, head: &Parts) -> Handled {
    let file = FILES.iter().find(|file| file.name == name).ok_or_else(Problem::no_route)?;
    let takes_gzip = head.headers.get(ACCEPT_ENCODING).and_then(|value| value.to_str().ok());
    let body = if has_etag(&head.headers, &file.etag) {
        StatusCode::NOT_MODIFIED.into_response()
    } else if takes_gzip.is_some_and(|codings| codings.split(',').any(|coding| coding.trim() == "gzip")) {
        ([(CONTENT_ENCODING, "gzip")], file.packed.clone()).into_response()
    } else {
        file.plain.into_response()
    };
    let headers = [
        (CONTENT_TYPE, file.content_type()),
        (CONTENT_SECURITY_POLICY, POLICY),
        (REFERRER_POLICY, "no-referrer"),
        (CACHE_CONTROL, caching),
        (VARY, "Accept-Encoding"),
    ];
    Ok((headers, [(ETAG, file.etag.clone())], body).into_response())
}
