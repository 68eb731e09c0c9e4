//! Telling who a user is from a JSON Web Token.

use anyhow::{Context, Result, anyhow, bail, ensure};
use heyday_core::MICROS_PER_SECOND;
use heyday_db::wall_clock;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::{Jwk, JwkSet, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, Validation, decode, decode_header};
use serde::Deserialize;

use crate::json::Id;

/// The issuer's clock may be this far ahead, so that a new token works at once.
const SKEW_SECONDS: f64 = 60.0;
const MAX_SUBJECT_BYTES: usize = 1_024;

pub enum JwtKeys<'a> {
    Secret(&'a str),
    /// A public key in PEM, or a JWKS.
    File(&'a str),
}

/// It accepts one algorithm, whatever a token says of itself.
pub struct Verifier {
    /// Each with its id, if it has one.
    keys: Vec<(Option<String>, DecodingKey)>,
    validation: Validation,
}

#[derive(Deserialize)]
struct Claims {
    sub: Id,
    nbf: Option<f64>,
}

fn read_keys(keys: JwtKeys<'_>) -> Result<Vec<(Option<String>, DecodingKey)>> {
    Ok(match keys {
        JwtKeys::Secret(secret) => {
            vec![(None, DecodingKey::from_secret(secret.as_bytes()).ok().context("the secret is empty")?)]
        }
        JwtKeys::File(text) if text.trim_start().starts_with('{') => {
            let set: JwkSet = serde_json::from_str(text).context("it is not a JWKS")?;
            let signs = |key: &&Jwk| key.common.public_key_use != Some(PublicKeyUse::Encryption);
            let read = |key: &Jwk| Some((key.common.key_id.clone(), DecodingKey::from_jwk(key).ok()?));
            set.keys.iter().filter(signs).filter_map(read).collect()
        }
        JwtKeys::File(text) if text.contains("PRIVATE KEY") => {
            bail!("it is a private key; give the public one")
        }
        JwtKeys::File(text) => {
            let readers = [DecodingKey::from_rsa_pem, DecodingKey::from_ec_pem, DecodingKey::from_ed_pem];
            let key = readers.into_iter().find_map(|read| read(text.as_bytes()).ok());
            vec![(None, key.context("it is neither a public key in PEM nor a JWKS")?)]
        }
    })
}

/// Anybody with one token can guess at its secret offline, so RFC 7518 wants it as long as the hash.
fn check_length(key: &DecodingKey, algorithm: Algorithm) -> Result<()> {
    let least = match algorithm {
        Algorithm::HS256 => 32,
        Algorithm::HS384 => 48,
        Algorithm::HS512 => 64,
        _ => return Ok(()),
    };
    ensure!(
        key.try_get_as_bytes()?.len() >= least,
        "for {algorithm:?} a secret must be at least {least} bytes long; `openssl rand -hex {least}` makes one"
    );
    Ok(())
}

impl Verifier {
    /// By default the algorithm is the usual one for the first key: HS256, RS256, ES256 or EdDSA.
    pub fn new(
        keys: JwtKeys<'_>,
        algorithm: Option<&str>,
        audience: Option<&str>,
        issuer: Option<&str>,
    ) -> Result<Self> {
        let mut keys = read_keys(keys)?;
        let algorithm = match (algorithm, keys.first().context("it has no key for signatures")?.1.family()) {
            (Some(name), _) => {
                name.parse().map_err(|_| anyhow!("there is no algorithm `{name}`; give one such as RS256"))?
            }
            (None, AlgorithmFamily::Hmac) => Algorithm::HS256,
            (None, AlgorithmFamily::Rsa) => Algorithm::RS256,
            (None, AlgorithmFamily::Ec) => Algorithm::ES256,
            (None, _) => Algorithm::EdDSA,
        };
        keys.retain(|(_, key)| key.family() == algorithm.family());
        ensure!(!keys.is_empty(), "no key is for {algorithm:?}, which --jwt-algorithm asks for");
        keys.iter().try_for_each(|(_, key)| check_length(key, algorithm))?;
        let mut validation = Validation::new(algorithm);
        validation.leeway = 0;
        if let Some(audience) = audience {
            validation.set_audience(&[audience]);
            validation.required_spec_claims.insert("aud".into());
        }
        if let Some(issuer) = issuer {
            validation.set_issuer(&[issuer]);
            validation.required_spec_claims.insert("iss".into());
        }
        Ok(Self { keys, validation })
    }

    /// The token's subject, or what is wrong with it.
    pub(crate) fn subject(&self, token: &str) -> Result<String, String> {
        let id = decode_header(token).map_err(|_| "it is not a JWT of a known algorithm")?.kid;
        let mut outcome = Err(ErrorKind::InvalidSignature);
        for (its_id, key) in &self.keys {
            let may_be_it = id.is_none() || its_id.is_none() || *its_id == id;
            if may_be_it && matches!(outcome, Err(ErrorKind::InvalidSignature)) {
                outcome = decode::<Claims>(token, key, &self.validation).map_err(|error| error.into_kind());
            }
        }
        let Claims { sub, nbf } = outcome.map_err(|kind| self.describe(kind))?.claims;
        if nbf > Some((wall_clock() / MICROS_PER_SECOND) as f64 + SKEW_SECONDS) {
            return Err("it is not valid yet".into());
        }
        match String::from(sub) {
            user if (1..=MAX_SUBJECT_BYTES).contains(&user.len()) => Ok(user),
            _ => Err("its `sub` must be 1 to 1,024 bytes long".into()),
        }
    }

    fn describe(&self, kind: ErrorKind) -> String {
        match kind {
            ErrorKind::ExpiredSignature => "it has expired".into(),
            ErrorKind::InvalidAlgorithm => {
                format!("it must be signed with {:?}", self.validation.algorithms[0])
            }
            ErrorKind::InvalidAudience => "its `aud` is not that of --jwt-audience".into(),
            ErrorKind::InvalidIssuer => "its `iss` is not that of --jwt-issuer".into(),
            ErrorKind::MissingRequiredClaim(claim) => format!("it lacks `{claim}`"),
            ErrorKind::Json(_) => "it needs a `sub` that is a string or an integer".into(),
            _ => "its signature is wrong".into(),
        }
    }
}
