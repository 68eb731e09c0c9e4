//! The one kind of HTTP client that heyday makes: it blocks, and trusts the system's certificates.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use ureq::Agent;
use ureq::http::Uri;
use ureq::tls::{RootCerts, TlsConfig};

#[allow(deprecated, reason = "the provider that replaces it is a large C library, and slow to build")]
fn cryptography() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// For the libraries that make clients of their own.
pub fn install_cryptography() {
    cryptography().install_default().ok();
}

/// `None` unless its scheme is `http` or `https`.
pub fn parse_url(text: &str) -> Option<Uri> {
    text.parse().ok().filter(|uri: &Uri| matches!(uri.scheme_str(), Some("http" | "https")))
}

/// Whether a URL's host is this machine.
pub fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse();
    host == "localhost" || address.is_ok_and(|address: IpAddr| address.is_loopback())
}

/// It follows no redirect, and reaches this machine without a proxy.
pub fn agent(to: &Uri, connect_timeout: Duration, timeout: Duration) -> Agent {
    let is_local = to.host().is_some_and(is_loopback);
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(cryptography()));
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .proxy(ureq::Proxy::try_from_env().filter(|_| !is_local))
        .http_status_as_error(false)
        .max_redirects(0)
        .timeout_connect(Some(connect_timeout))
        .timeout_global(Some(timeout));
    config.build().into()
}
