//! Generates TLS certificates for tests.

use tempfile::TempDir;

/// A new self-signed certificate for 127.0.0.1, in files.
pub struct Certificate {
    pub file: String,
    pub key_file: String,
    _folder: TempDir,
}

impl Certificate {
    pub fn generate() -> Self {
        let folder = TempDir::new().unwrap();
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let save = |name, pem: String| {
            let path = folder.path().join(name);
            std::fs::write(&path, pem).unwrap();
            path.display().to_string()
        };
        let file = save("certificate.pem", made.cert.pem());
        let key_file = save("key.pem", made.signing_key.serialize_pem());
        Self { file, key_file, _folder: folder }
    }
}
