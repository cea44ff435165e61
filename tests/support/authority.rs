//! Certificates for the tests of TLS.

use std::process::Command;
use std::{fs, io};

use leasehold::{ClientBuilder, ErrorKind};
use tempfile::TempDir;

use super::{assert_fails, builder};

/// A private CA, and a certificate of its making for 127.0.0.1, which servers and clients both use.
pub struct Authority(pub TempDir);

impl Authority {
    pub fn new() -> Self {
        let authority = Self(TempDir::new().unwrap());
        let new_key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
        let extensions = "subjectAltName=IP:127.0.0.1\n";
        fs::write(authority.path("extensions"), extensions).unwrap();
        for args in [
            format!("req -x509 {new_key} -subj /CN=ca -keyout ca.key -out ca.pem"),
            format!("req {new_key} -subj /CN=leaf -keyout leaf.key -out leaf.csr"),
            "x509 -req -in leaf.csr -CA ca.pem -CAkey ca.key -set_serial 2 -extfile extensions -out leaf.pem".into(),
        ] {
            let mut openssl = Command::new("openssl");
            let output = openssl.args(args.split(' ')).current_dir(&authority.0).output();
            let output = output.expect("the TLS tests need the openssl program on PATH");
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        }
        authority
    }

    pub fn path(&self, file: &str) -> String {
        self.0.path().join(file).to_str().unwrap().to_owned()
    }

    pub fn read(&self, file: &str) -> Vec<u8> {
        fs::read(self.path(file)).unwrap()
    }

    /// Starts servers that ask for a client certificate, as Redis does by default.
    pub fn start<T>(&self, start_with: fn(&[&str]) -> io::Result<T>) -> T {
        let [ca, chain, key] = ["ca.pem", "leaf.pem", "leaf.key"].map(|file| self.path(file));
        start_with(&[
            "--tls-ca-cert-file",
            &ca,
            "--tls-cert-file",
            &chain,
            "--tls-key-file",
            &key,
        ])
        .unwrap()
    }

    pub fn identify(&self, builder: ClientBuilder) -> ClientBuilder {
        builder.tls_identity(self.read("leaf.pem"), self.read("leaf.key"))
    }

    pub fn builder(&self, url: &str) -> ClientBuilder {
        self.identify(builder(url).tls_roots(self.read("ca.pem")))
    }

    /// Asserts that a stranger's certificate, or none, is refused by either side.
    pub async fn assert_refuses_strangers(&self, url: &str) {
        let stranger = Self::new();
        let trusting = builder(url).tls_roots(self.read("ca.pem"));
        for (builder, remedy) in [
            (
                self.builder(url).tls_roots(stranger.read("ca.pem")),
                "tls_roots",
            ),
            (stranger.identify(trusting.clone()), "tls_identity"),
            (trusting, "tls_identity"),
        ] {
            let error = assert_fails(builder.connect().await, ErrorKind::PermissionDenied);
            assert!(error.to_string().contains(remedy), "{error}");
        }
    }
}
