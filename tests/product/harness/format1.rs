//! Restores the database in `tests/format1`, which release 0.1.0 wrote.

use std::{
    collections::BTreeMap,
    fs,
    path::Path,
    sync::LazyLock,
    time::{Duration, SystemTime},
};

use serde::Deserialize;
use serde_json::Value;
use tollbook::domain::{Micros, time};

use super::{
    database::{Database, to_hex},
    ledger::Ledger,
    logs::decompress_gzip,
};

pub static MANIFEST: LazyLock<Manifest> =
    LazyLock::new(|| serde_json::from_slice(&read_fixture_file("manifest.json")).unwrap());
pub static ANSWERS: LazyLock<Answers> =
    LazyLock::new(|| serde_json::from_slice(&decompress_gzip(&read_fixture_file("answers.json.gz"))).unwrap());

/// Greater than every id in the fixture.
const ID_STRIDE: i64 = 10_000;

#[derive(Deserialize)]
pub struct Manifest {
    working_directory: String,
    /// The modification time of every log file, in seconds since the Unix epoch.
    modified_at: u64,
    pub log_files: Vec<String>,
    pub import_commands: Vec<String>,
    /// By engine, then by role.
    keys: BTreeMap<String, BTreeMap<String, String>>,
}

/// The responses of release 0.1.0. Each map is by request path.
#[derive(Deserialize)]
pub struct Answers {
    pub total: Value,
    pub calls: Vec<Value>,
    pub reports: BTreeMap<String, Value>,
    pub findings: BTreeMap<String, Value>,
    /// For each CSS selector, the text of the elements that match it.
    pub pages: BTreeMap<String, BTreeMap<String, Vec<String>>>,
}

fn read_fixture_file(name: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format1").join(name)).unwrap()
}

pub fn get_key(ledger: &Ledger, role: &str) -> &'static str {
    let engine = if ledger.database.is_postgres() { "postgres" } else { "sqlite" };
    &MANIFEST.keys[engine][role]
}

/// Creates a ledger with the format-1 database, its config file and its logs. The binary has not opened it yet.
pub fn restore_ledger() -> Ledger {
    let ledger = Ledger::new();
    if ledger.database.is_postgres() {
        let script = String::from_utf8(decompress_gzip(&read_fixture_file("postgres.sql.gz"))).unwrap();
        ledger.database.execute_sql(&script);
    } else {
        fs::write(&ledger.database.location, decompress_gzip(&read_fixture_file("sqlite.db.gz"))).unwrap();
    }
    ledger.write_file("tollbook.toml", read_fixture_file("tollbook.toml"));

    let modified_at = SystemTime::UNIX_EPOCH + Duration::from_secs(MANIFEST.modified_at);
    let mut bookmark_updates = String::new();
    for name in &MANIFEST.log_files {
        let path = ledger.write_file(name, read_fixture_file(name));
        fs::File::options().write(true).open(&path).unwrap().set_modified(modified_at).unwrap();
        let old_key = compute_bookmark_key(&Path::new(&MANIFEST.working_directory).join(name));
        let new_key = compute_bookmark_key(&path.canonicalize().unwrap());
        bookmark_updates += &format!("UPDATE imports SET path = {new_key} WHERE path = {old_key};");
    }
    ledger.database.execute_sql(&bookmark_updates);
    ledger
}

fn compute_bookmark_key(absolute_path: &Path) -> i64 {
    xxhash_rust::xxh3::xxh3_64(absolute_path.as_os_str().as_encoded_bytes()).cast_signed()
}

/// Adds `copy_count` copies of all calls and rollups, each moved to a later pair of months.
///
/// The fixture covers November and December. Every pair of a 30-day and a 31-day month has the same
/// buckets, so a packed rollup row stays valid when only its start changes.
pub fn replicate_calls(database: &Database, copy_count: usize) {
    let calls = database.query_rows("SELECT id, at, body FROM calls");
    let fixture_start = compute_month_start(2026, 11);
    let fixture_end_quarter = compute_month_start(2027, 1) / time::QUARTER_HOUR;
    let target_months = itertools::iproduct!(2027..2100, [4, 6, 9, 11]).take(copy_count);
    let mut script = String::from("BEGIN;");
    for (index, (year, month)) in target_months.enumerate() {
        let id_offset = (index as i64 + 1) * ID_STRIDE;
        let time_offset = compute_month_start(year, month) - fixture_start;
        let quarter_offset = time_offset / time::QUARTER_HOUR;
        for row in &calls {
            let [Some(id), Some(at), Some(body)] = &row[..] else { panic!("unexpected NULL in {row:?}") };
            let at: Micros = at.parse().unwrap();
            // The packed call repeats its time.
            let body_hex = body.trim_prefix("\\x").replacen(&encode_time(at), &encode_time(at + time_offset), 1);
            let body = if database.is_postgres() { format!("'\\x{body_hex}'") } else { format!("x'{body_hex}'") };
            script += &format!(
                "INSERT INTO calls
                 SELECT id + {id_offset}, at + {time_offset}, rank, app, end_user, mask, conversation, link, {body}
                 FROM calls WHERE id = {id};"
            );
        }
        script += &format!(
            "INSERT INTO identities SELECT key, shape, call_id + {id_offset} FROM identities WHERE call_id < {ID_STRIDE};
             INSERT INTO analyses SELECT call_id + {id_offset}, codes, awaits, body FROM analyses WHERE call_id < {ID_STRIDE};
             INSERT INTO rollups SELECT owner, span, start + {quarter_offset}, value, mask, body
             FROM rollups WHERE start < {fixture_end_quarter};
             UPDATE state SET next_id = next_id + {ID_STRIDE};"
        );
    }
    database.execute_sql(&(script + "COMMIT;"));
}

fn compute_month_start(year: i16, month: i8) -> Micros {
    format!("{year}-{month:02}-01T00:00:00Z").parse::<jiff::Timestamp>().unwrap().as_microsecond()
}

/// Returns the hex digits of a positive time in format 1, which is a zigzag varint.
fn encode_time(at: Micros) -> String {
    let mut remainder = at.cast_unsigned() << 1;
    let mut bytes = Vec::new();
    while remainder >= 0x80 {
        bytes.push(remainder as u8 | 0x80);
        remainder >>= 7;
    }
    bytes.push(remainder as u8);
    to_hex(&bytes)
}
