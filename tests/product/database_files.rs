//! Which names select a SQLite file, and who can read it.

use std::{
    fs,
    io::{BufRead, BufReader},
    os::unix::fs::PermissionsExt,
    path::Path,
    process::Stdio,
};

use crate::harness::*;

const PASSWORD: &str = "hunter2";

fn list_file_modes(directory: &Path) -> Vec<(String, u32)> {
    let mut modes = Vec::new();
    for entry in walkdir::WalkDir::new(directory).sort_by_file_name().into_iter().map(Result::unwrap) {
        if entry.file_type().is_file() {
            let mode = fs::metadata(entry.path()).unwrap().permissions().mode() & 0o777;
            modes.push((entry.file_name().to_string_lossy().into_owned(), mode));
        }
    }
    modes
}

#[test]
fn every_database_file_is_private_under_any_umask() {
    let ledger = Ledger::with_sqlite();
    let server = Server::spawn(ledger.build_shell_command("umask 0", "serve --listen 127.0.0.1:0"));
    server.ingest_log(build_batch(0));
    for arguments in ["backup backup.db", "copy copy.db"] {
        assert!(ledger.build_shell_command("umask 0", arguments).output().unwrap().status.success());
    }
    let mut demo_command =
        ledger.build_shell_command("umask 0; export TMPDIR=$PWD", "serve --demo --listen 127.0.0.1:0");
    let mut demo = demo_command.stderr(Stdio::piped()).spawn().unwrap();
    // It prints its first line when its database is open.
    BufReader::new(demo.stderr.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    demo.kill().unwrap();
    demo.wait().unwrap();

    let modes = list_file_modes(ledger.directory.path());
    for name in ["tollbook.db", "tollbook.db-wal", "tollbook.db-shm", "backup.db", "copy.db", "demo.db"] {
        assert!(modes.iter().any(|(file_name, _)| file_name == name), "{name} is not in {modes:?}");
    }
    assert!(modes.iter().all(|(_, mode)| *mode == 0o600), "{modes:?}");
}

#[test]
fn a_sqlite_url_names_the_same_file_as_its_path() {
    let ledger = Ledger::with_sqlite();
    ledger.write_file("log.jsonl", build_batch(0));
    ledger.run_command("report --database sqlite://x.db").expect_exit_code(3);
    ledger.run_checked("import log.jsonl --database sqlite://x.db");
    let absolute_url = format!("sqlite://{}/x.db", ledger.directory.path().display());
    for name in ["x.db", "sqlite:x.db", "sqlite://x.db", &absolute_url] {
        assert_eq!(ledger.query_json(&format!("report --database {name}"))["total"]["calls"], BATCH_SIZE);
    }
    ledger.run_checked("backup sqlite:y.db --database x.db");
    ledger.run_checked("backup y-2026-12-01T10:00.db --database x.db");
    let names: Vec<_> = list_file_modes(ledger.directory.path()).into_iter().map(|(name, _)| name).collect();
    assert_eq!(names, ["log.jsonl", "x.db", "y-2026-12-01T10:00.db", "y.db"]);
}

#[test]
fn another_connection_string_creates_no_file_and_prints_no_password() {
    let ledger = Ledger::with_sqlite();
    ledger.import_log(build_batch(0));
    let files_before = list_file_modes(ledger.directory.path());
    for template in [
        "host=127.0.0.1 port=1 password=PASSWORD",
        "User ID=ops;Password=PASSWORD",
        "postgres:/ops:PASSWORD@127.0.0.1:1/db",
        "postgres//ops:PASSWORD@127.0.0.1:1/db",
        "postgres:typo",
        "postgres://127.0.0.1:1/PASSWORD@127.0.0.1:1/db",
        "postgres://127.0.0.1:1?PASSWORD@127.0.0.1:1/db",
        "postgres://127.0.0.1:1/db?password=a&PASSWORD",
        "postgresql+psycopg://ops:PASSWORD@127.0.0.1:1/db",
        "mysql://ops:PASSWORD@127.0.0.1:1/db",
        "db_user:PASSWORD@127.0.0.1",
        "file:x.db",
        "sqlite:x.db?mode=rwc",
        "sqlite::memory:",
        "sqlite://",
    ] {
        for arguments in ["import log.jsonl --database", "report --database", "copy", "backup"] {
            let output = ledger.build_command(arguments).arg(template.replace("PASSWORD", PASSWORD)).output().unwrap();
            let message = String::from_utf8_lossy_owned([output.stdout, output.stderr].concat());
            assert!(!output.status.success(), "{arguments} {template}");
            assert!(
                message.contains("URL") || message.contains("postgres://") || message.contains("is a file"),
                "{message}"
            );
            assert!(!message.contains(PASSWORD), "{message}");
        }
    }
    let is_database = |(name, _): &(String, u32)| !name.ends_with("-wal") && !name.ends_with("-shm");
    let files_after: Vec<_> = list_file_modes(ledger.directory.path()).into_iter().filter(is_database).collect();
    assert_eq!(files_after, files_before);
}

#[test]
fn a_server_acknowledges_nothing_after_its_file_is_replaced() {
    let ledger = Ledger::with_sqlite();
    let server = ledger.start_server();
    server.ingest_log(build_batch(0));
    ledger.run_checked("backup backup.db");
    fs::rename(ledger.directory.path().join("backup.db"), &ledger.database.location).unwrap();
    assert_contains(&server.send_post("/api/v1/ingest", build_batch(1)).expect_status(503).to_text(), "replaced");
    server.send_get("/healthz").expect_status(503);
}

#[test]
fn the_migration_removes_the_access_of_others_once() {
    let ledger = Ledger::with_sqlite();
    let path = ledger.write_file("tollbook.db", decompress_gzip(include_bytes!("../format1/sqlite.db.gz")));
    ledger.write_file("tollbook.toml", include_bytes!("../format1/tollbook.toml"));
    ledger.database.execute_sql("PRAGMA journal_mode = WAL");
    fs::set_permissions(&path, fs::Permissions::from_mode(0o664)).unwrap();
    let _server = ledger.start_server();
    let modes = list_file_modes(ledger.directory.path());
    for name in ["tollbook.db", "tollbook.db-wal", "tollbook.db-shm"] {
        assert!(modes.contains(&(name.into(), 0o660)), "{modes:?}");
    }

    fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
    ledger.get_total();
    assert!(list_file_modes(ledger.directory.path()).contains(&("tollbook.db".into(), 0o644)));
}
