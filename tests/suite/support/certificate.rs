//! Generates TLS certificates for tests, and serves HTTPS with them.

use std::{
    io::{BufRead, BufReader, Write},
    net::{SocketAddr, TcpListener},
    sync::Arc,
};

use parking_lot::Mutex;
use rustls::{
    ServerConfig, ServerConnection, StreamOwned,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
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

    /// Answers 404 to every request, until the test binary ends.
    pub fn serve_https(&self) -> HttpsServer {
        let chain = vec![CertificateDer::from_pem_file(&self.file).unwrap()];
        let key = PrivateKeyDer::from_pem_file(&self.key_file).unwrap();
        let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let config = Arc::new(config.with_single_cert(chain, key).unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = HttpsServer { address: listener.local_addr().unwrap(), request_lines: Arc::default() };
        let seen = server.request_lines.clone();
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let mut stream = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), socket);
                let line = BufReader::new(&mut stream).lines().next();
                seen.lock().extend(line.and_then(Result::ok));
                let _ = stream
                    .write_all(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
            }
        });
        server
    }
}

pub struct HttpsServer {
    pub address: SocketAddr,
    request_lines: Arc<Mutex<Vec<String>>>,
}

impl HttpsServer {
    pub fn has_seen(&self, path: &str) -> bool {
        self.request_lines.lock().iter().any(|line| line.contains(path))
    }
}
