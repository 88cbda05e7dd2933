//! Certificates and keys in files.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ogive_tokio::tls::{Identity, Roots};

/// Reads a certificate chain and its key. If no key file is given, the key must be in the certificate's file.
pub(crate) fn identity(certificate: Option<&Path>, key: Option<&Path>) -> Result<Option<Identity>> {
    let Some(certificate) = certificate else {
        ensure!(key.is_none(), "a TLS key is given, but no certificate");
        return Ok(None);
    };
    let key = key.unwrap_or(certificate);
    let identity = Identity::from_pem(&read(certificate)?, &read(key)?);
    identity.map(Some).with_context(|| format!("certificate {}, key {}", certificate.display(), key.display()))
}

pub(crate) fn roots(path: &Path) -> Result<Roots> {
    Roots::from_pem(&read(path)?).with_context(|| path.display().to_string())
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}
