//! A PgBouncer in front of a test database. It also serves as the TLS server.

use std::{
    fs,
    net::{TcpListener, TcpStream},
    os::unix::fs::MetadataExt,
    process::{Child, Command, Stdio},
};

use reqwest::Url;
use tempfile::TempDir;

use super::{database::Database, polling::wait_until};

/// It is killed on drop.
pub struct PgBouncer {
    process: Child,
    _directory: TempDir,
    /// Of the database through this pooler.
    pub url: String,
}

impl PgBouncer {
    /// Everything but the address, authentication and `extra_settings` has its default.
    pub fn start(database: &Database, extra_settings: &str) -> PgBouncer {
        let directory = tempfile::tempdir().unwrap();
        let mut url: Url = database.location.parse().unwrap();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let users_path = directory.path().join("users.txt");
        fs::write(&users_path, format!("\"{}\" \"{}\"\n", url.username(), url.password().unwrap_or_default())).unwrap();
        let config = format!(
            "[databases]\n* = host={} port={}\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
             auth_type = trust\nauth_file = {}\n{extra_settings}\n",
            url.host_str().unwrap(),
            url.port().unwrap_or(5432),
            users_path.display()
        );
        let config_path = directory.path().join("pgbouncer.ini");
        fs::write(&config_path, config).unwrap();

        let mut command = Command::new("pgbouncer");
        // It refuses to run as root.
        if config_path.metadata().unwrap().uid() == 0 {
            command.args(["--user", "nobody"]);
        }
        let mut process = command.arg(config_path).stderr(Stdio::null()).spawn().expect("pgbouncer is on PATH");
        wait_until("PgBouncer listens", || {
            assert_eq!(process.try_wait().unwrap(), None, "PgBouncer exited");
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        url.set_host(Some("127.0.0.1")).unwrap();
        url.set_port(Some(port)).unwrap();
        PgBouncer { process, _directory: directory, url: url.into() }
    }
}

impl Drop for PgBouncer {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
