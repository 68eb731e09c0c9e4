//! The `sslmode` and `sslrootcert` of a store's URL, which mean the same for PostgreSQL and Cassandra.

use std::net::IpAddr;

use anyhow::{Context, Result, bail, ensure};
use openssl::ssl::{SslConnector, SslConnectorBuilder, SslMethod, SslVerifyMode};
use openssl::x509::X509;
use openssl::x509::store::X509StoreBuilder;
use percent_encoding::percent_decode_str;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TlsMode {
    Disable,
    /// TLS if the server offers it, with any certificate.
    Prefer,
    /// The certificate must come from a trusted authority, but may have any name.
    VerifyCa,
    VerifyFull,
}

#[derive(Default)]
pub(crate) struct TlsOptions {
    mode: Option<TlsMode>,
    /// A PEM file of the only authorities to trust, in the place of the system's.
    authorities: Option<String>,
}

pub(crate) fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

impl TlsOptions {
    /// Returns the options, and the URL without them.
    pub fn take_from(url: &str) -> Result<(Self, String)> {
        let mut options = Self::default();
        // A `?` before the `@` may be part of a password.
        let hosts_start = url.find('@').unwrap_or(0);
        let Some(mark) = url[hosts_start..].find('?') else { return Ok((options, url.into())) };
        let (base, query) = url.split_at(hosts_start + mark);
        let mut others = Vec::new();
        for pair in query[1..].split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=') {
                Some(("sslmode", "disable")) => options.mode = Some(TlsMode::Disable),
                Some(("sslmode", "prefer")) => options.mode = Some(TlsMode::Prefer),
                Some(("sslmode", "verify-ca")) => options.mode = Some(TlsMode::VerifyCa),
                Some(("sslmode", "verify-full" | "require")) => options.mode = Some(TlsMode::VerifyFull),
                Some(("sslmode", _)) => {
                    bail!("`sslmode` must be verify-full, require, verify-ca, prefer or disable")
                }
                Some(("sslrootcert", "system")) => _ = options.mode.get_or_insert(TlsMode::VerifyFull),
                Some(("sslrootcert", file)) => {
                    options.authorities = Some(percent_decode_str(file).decode_utf8()?.into());
                }
                _ => others.push(pair),
            }
        }
        let rest = if others.is_empty() { base.into() } else { format!("{base}?{}", others.join("&")) };
        Ok((options, rest))
    }

    pub fn are_given(&self) -> bool {
        self.mode.is_some() || self.authorities.is_some()
    }

    /// `local_default` is the mode to use if nothing was asked for and every host is this machine.
    pub fn mode(&self, local_default: Option<TlsMode>) -> Result<TlsMode> {
        let has_authorities = self.authorities.is_some();
        let mode = self.mode.or(local_default.filter(|_| !has_authorities)).unwrap_or(TlsMode::VerifyFull);
        match mode {
            TlsMode::Disable | TlsMode::Prefer if has_authorities => {
                bail!("this `sslmode` checks no certificate; leave it or `sslrootcert` out")
            }
            TlsMode::VerifyCa if !has_authorities => {
                bail!("`sslmode=verify-ca` needs `sslrootcert`: anyone can get a public certificate")
            }
            _ => Ok(mode),
        }
    }

    /// The caller must check the host's name.
    pub fn connector(&self, mode: TlsMode) -> Result<SslConnectorBuilder> {
        let mut connector = SslConnector::builder(SslMethod::tls_client())?;
        if mode == TlsMode::Prefer {
            connector.set_verify(SslVerifyMode::NONE);
        }
        if let Some(file) = &self.authorities {
            let read = || {
                let mut store = X509StoreBuilder::new()?;
                let certificates = X509::stack_from_pem(&std::fs::read(file)?)?;
                ensure!(!certificates.is_empty(), "it has no certificate in PEM");
                for certificate in certificates {
                    store.add_cert(certificate)?;
                }
                Ok(store.build())
            };
            connector.set_cert_store(read().with_context(|| format!("`sslrootcert` {file}"))?);
        }
        Ok(connector)
    }
}
