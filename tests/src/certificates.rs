//! Certificates for tests.

use std::fs;
use std::path::PathBuf;

use ogive_tokio::tls::{Identity, Roots};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd};

use crate::apache::{scratch_dir, unique_name};

/// An authority that nobody trusts unless told to.
#[derive(Debug)]
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A certificate with its key.
#[derive(Debug)]
pub struct Certificate {
    chain: String,
    key: String,
}

impl Authority {
    /// Makes one with a new key.
    pub fn generate() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, unique_name("authority"));
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().expect("make a key")).expect("sign"))
    }

    /// A certificate for a host name or an IP address.
    pub fn issue(&self, name: &str) -> Certificate {
        self.issue_until(name, 2200)
    }

    /// One that ran out in 2001.
    pub fn issue_expired(&self, name: &str) -> Certificate {
        self.issue_until(name, 2001)
    }

    /// Its own certificate.
    pub fn roots(&self) -> Roots {
        Roots::from_pem(self.0.pem().as_bytes()).expect("read a root")
    }

    /// Saves its own certificate in a new file.
    pub fn save(&self) -> String {
        save(&self.0.pem())
    }

    fn issue_until(&self, name: &str, year: i32) -> Certificate {
        let mut params = CertificateParams::new([name.to_owned()]).expect("a valid name");
        params.not_after = date_time_ymd(year, 1, 1);
        let key = KeyPair::generate().expect("make a key");
        Certificate { chain: params.signed_by(&key, &self.0).expect("sign").pem(), key: key.serialize_pem() }
    }
}

impl Certificate {
    /// As a client or server takes it.
    pub fn identity(&self) -> Identity {
        Identity::from_pem(self.chain.as_bytes(), self.key.as_bytes()).expect("read an identity")
    }

    /// Saves the certificate and the key, each in a new file.
    pub fn save(&self) -> (String, String) {
        (save(&self.chain), save(&self.key))
    }
}

fn save(text: &str) -> String {
    let path: PathBuf = scratch_dir().join("file.pem");
    fs::write(&path, text).expect("save a file");
    path.display().to_string()
}
