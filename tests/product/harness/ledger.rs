use std::{fs, io::Write, path::PathBuf, process::Command};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    database::{Database, POSTGRES_URL_VARIABLE},
    server::Server,
};

const BINARY: &str = env!("CARGO_BIN_EXE_tollbook");

/// A temporary working directory and a database. Command arguments are split at spaces.
pub struct Ledger {
    pub directory: TempDir,
    pub database: Database,
}

pub struct CommandOutput {
    pub exit_code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    #[track_caller]
    pub fn expect_exit_code(self, expected: i32) -> CommandOutput {
        assert_eq!(self.exit_code, expected, "{}{}", self.stdout, self.stderr);
        self
    }
}

impl Ledger {
    pub fn new() -> Ledger {
        if std::env::var_os(POSTGRES_URL_VARIABLE).is_some() { Ledger::with_postgres() } else { Ledger::with_sqlite() }
    }

    pub fn with_sqlite() -> Ledger {
        let directory = tempfile::tempdir().unwrap();
        let database = Database::from_sqlite_path(&directory.path().join("tollbook.db"));
        Ledger { directory, database }
    }

    pub fn with_postgres() -> Ledger {
        Ledger { directory: tempfile::tempdir().unwrap(), database: Database::create_on_postgres() }
    }

    pub fn write_file(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.directory.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn append_to_file(&self, name: &str, content: &str) {
        let mut file = fs::File::options().append(true).open(self.directory.path().join(name)).unwrap();
        file.write_all(content.as_bytes()).unwrap();
    }

    pub fn get_path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn rename_file(&self, old_name: &str, new_name: &str) {
        fs::rename(self.get_path(old_name), self.get_path(new_name)).unwrap();
    }

    pub fn read_file(&self, name: &str) -> String {
        fs::read_to_string(self.directory.path().join(name)).unwrap()
    }

    /// The `XDG_STATE_HOME` of every command, which holds the proxy's spool.
    pub fn get_state_directory(&self) -> PathBuf {
        self.directory.path().join("state")
    }

    pub fn build_command(&self, arguments: &str) -> Command {
        self.configure_command(Command::new(BINARY), arguments)
    }

    /// Runs the binary from a shell after `setup_script`, such as a `ulimit`.
    pub fn build_shell_command(&self, setup_script: &str, arguments: &str) -> Command {
        let mut shell = Command::new("bash");
        shell.args(["-c", &format!("{setup_script}; exec \"$0\" \"$@\""), BINARY]);
        self.configure_command(shell, arguments)
    }

    fn configure_command(&self, mut command: Command, arguments: &str) -> Command {
        for (name, _) in std::env::vars() {
            if name.starts_with("TOLLBOOK_") {
                command.env_remove(name);
            }
        }
        command.args(arguments.split_whitespace()).current_dir(&self.directory);
        command.env("TOLLBOOK_DATABASE", &self.database.location);
        command.env("XDG_STATE_HOME", self.get_state_directory());
        command
    }

    pub fn run_command(&self, arguments: &str) -> CommandOutput {
        let output = self.build_command(arguments).output().unwrap();
        CommandOutput {
            exit_code: output.status.code().unwrap(),
            stdout: String::from_utf8_lossy(&output.stdout).into(),
            stderr: String::from_utf8_lossy(&output.stderr).into(),
        }
    }

    /// Asserts exit code 0, and returns the standard output.
    #[track_caller]
    pub fn run_checked(&self, arguments: &str) -> String {
        let output = self.run_command(arguments);
        assert_eq!(output.exit_code, 0, "tollbook {arguments}: {}{}", output.stdout, output.stderr);
        output.stdout
    }

    #[track_caller]
    pub fn query_json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.run_checked(&format!("{arguments} --format json"))).unwrap()
    }

    /// Writes `log.jsonl`, imports it and returns the summary.
    #[track_caller]
    pub fn import_log(&self, log: impl AsRef<[u8]>) -> String {
        self.write_file("log.jsonl", log);
        self.run_checked("import log.jsonl --force")
    }

    #[track_caller]
    pub fn get_total(&self) -> Value {
        self.query_json("report")["total"].take()
    }

    /// Creates a key whose name is its role.
    pub fn create_key(&self, role: &str) -> String {
        self.run_checked(&format!("keys create {role} --role {role}")).trim().into()
    }

    pub fn start_server(&self) -> Server {
        self.start_server_with_flags("")
    }

    pub fn start_server_with_flags(&self, flags: &str) -> Server {
        Server::spawn(self.build_command(&format!("serve --listen 127.0.0.1:0 {flags}")))
    }
}

/// Starts a server on a new ledger, and waits until it has ingested and analyzed `log`.
#[track_caller]
pub fn serve_log(log: impl AsRef<[u8]>) -> (Server, Ledger) {
    let ledger = Ledger::new();
    let server = ledger.start_server();
    assert_eq!(server.ingest_log(log)["rejected"], json!([]));
    server.wait_for_analysis();
    (server, ledger)
}
