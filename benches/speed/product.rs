//! Runs the binary under test with its default settings.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};

use serde_json::Value;
use tempfile::TempDir;

use crate::{
    http::{self, Connection},
    measure::measure_seconds,
};

const ANALYSIS_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// The absolute path of a tollbook executable.
#[derive(Clone)]
pub struct Binary(PathBuf);

/// A database, with the working directory of the commands that use it.
pub struct Ledger {
    binary: Binary,
    pub directory: TempDir,
    pub database: String,
}

pub struct Server {
    process: Child,
    pub address: String,
}

impl Binary {
    /// Without `path`, uses the executable that Cargo built.
    pub fn new(path: Option<&Path>) -> Binary {
        let path = path.unwrap_or(Path::new(env!("CARGO_BIN_EXE_tollbook")));
        Binary(fs::canonicalize(path).unwrap_or_else(|error| panic!("--binary {}: {error}", path.display())))
    }
}

impl Ledger {
    /// Creates it under `target`, because the system's temporary directory may be a tmpfs.
    pub fn new(binary: &Binary) -> Ledger {
        let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let database = directory.path().join("tollbook.db").display().to_string();
        Ledger { binary: binary.clone(), directory, database }
    }

    fn build_command(&self, arguments: &str) -> Command {
        let mut command = Command::new(&self.binary.0);
        command.args(arguments.split(' ')).current_dir(&self.directory).env("TOLLBOOK_DATABASE", &self.database);
        command.env("XDG_STATE_HOME", self.directory.path());
        command
    }

    /// Returns seconds.
    pub fn time_command(&self, arguments: &str) -> f64 {
        time_process(&mut self.build_command(arguments))
    }

    /// Returns seconds.
    pub fn time_import(&self, path: &Path) -> f64 {
        time_process(self.build_command("import").arg(path))
    }

    pub fn start_server(&self, arguments: &str) -> Server {
        let mut command = self.build_command(arguments);
        let mut process = command.args(["--listen", "127.0.0.1:0"]).stdout(Stdio::piped()).spawn().unwrap();
        let stdout = BufReader::new(process.stdout.take().unwrap());
        let first_line = stdout.lines().next().expect("the server prints its URL").unwrap();
        let (_, address) = first_line.split_once("http://").unwrap();
        Server { process, address: address.into() }
    }

    /// The size of the SQLite file, which no process may have open.
    pub fn measure_database_bytes(&self) -> f64 {
        // A command that exits normally checkpoints the WAL that a killed server left.
        self.time_command("report");
        fs::metadata(&self.database).unwrap().len() as f64
    }
}

fn time_process(command: &mut Command) -> f64 {
    measure_seconds(|| {
        let output = command.stdout(Stdio::null()).output().unwrap();
        assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    })
}

impl Server {
    pub fn get_json(&self, path: &str) -> Value {
        serde_json::from_str(&Connection::new(&self.address).get_text(path)).unwrap()
    }

    pub fn count_calls(&self) -> usize {
        self.get_json("/api/v1/report")["total"]["calls"].as_u64().unwrap() as usize
    }

    pub fn wait_until_analyzed(&self) {
        while self.get_json("/healthz")["pending"] != 0 {
            thread::sleep(ANALYSIS_POLL_INTERVAL);
        }
    }

    /// Returns calls per second, timed until every call is committed and analyzed.
    pub fn measure_ingest_rate(
        &self,
        connection_count: usize,
        bodies: impl Iterator<Item = impl AsRef<[u8]>> + Send,
    ) -> f64 {
        let initial_count = self.count_calls();
        let seconds = measure_seconds(|| {
            http::post_bodies(&self.address, connection_count, bodies);
            self.wait_until_analyzed();
        });
        (self.count_calls() - initial_count) as f64 / seconds
    }

    pub fn read_current_rss_mb(&self) -> f64 {
        self.read_memory_mb("VmRSS")
    }

    pub fn read_peak_rss_mb(&self) -> f64 {
        self.read_memory_mb("VmHWM")
    }

    /// Returns NaN on a system without `/proc`.
    fn read_memory_mb(&self, field: &str) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap_or_default();
        let kibibytes =
            status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1)?.parse().ok());
        kibibytes.unwrap_or(f64::NAN) * 1024.0 / 1e6
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
