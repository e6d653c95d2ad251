"""Writes the format-1 fixture with release 0.1. Usage: generate.py BINARY EMPTY_POSTGRES_DATABASE_URL"""

import gzip
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from answers import Client, record_answers
from invented_logs import build_log_files, parse_time
from messages import Json

FIXTURE_DIRECTORY = Path(__file__).resolve().parent
# Bookmarks store it, and calls without a timestamp get it as their time.
MODIFIED_AT = int(parse_time("12-20T12:00").timestamp())
IMPORT_COMMANDS = [
    "import logs/plain",
    "import logs/without_app.jsonl --app legacy",
    "import logs/batch_results.jsonl --at 2026-11-05",
    "import logs/kept_text.jsonl --keep-text",
]
ROLES = ["ingest", "read", "admin"]


@dataclass
class Release:
    binary: Path
    database: str
    working_directory: Path

    def build_command(self, arguments: str) -> list[str]:
        return [str(self.binary), *arguments.split(), "--database", self.database]

    def run_command(self, arguments: str) -> str:
        return subprocess.check_output(self.build_command(arguments), cwd=self.working_directory, text=True)

    def populate_database(self) -> dict[str, str]:
        """Imports the logs, and returns a new key for each role."""
        for command in IMPORT_COMMANDS:
            self.run_command(command)
        self.run_command("verify")
        return {role: self.run_command(f"keys create {role}-key --role {role}").strip() for role in ROLES}

    def record_answers(self, key: str) -> Json:
        command = self.build_command("serve --listen 127.0.0.1:0")
        with subprocess.Popen(command, cwd=self.working_directory, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout is not None
                url = server.stdout.readline().split()[-1]
                return record_answers(Client(url, key))
            finally:
                server.terminate()


def write_logs(directory: Path) -> None:
    for name, records in build_log_files().items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records))
        os.utime(path, (MODIFIED_AT, MODIFIED_AT))


def write_gzip(name: str, content: bytes) -> None:
    (FIXTURE_DIRECTORY / name).write_bytes(gzip.compress(content, mtime=0))


def read_sqlite_file(path: Path) -> bytes:
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return path.read_bytes()


def dump_postgres(url: str) -> bytes:
    dump = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", "--no-privileges", url])
    # Only psql can run meta-commands such as `\restrict`.
    return b"".join(line for line in dump.splitlines(keepends=True) if not line.startswith(b"\\"))


def generate_fixture(binary: Path, postgres_url: str, working_directory: Path) -> None:
    write_logs(FIXTURE_DIRECTORY / "logs")
    write_logs(working_directory / "logs")
    shutil.copy(FIXTURE_DIRECTORY / "tollbook.toml", working_directory)
    sqlite_path = working_directory / "tollbook.db"
    on_sqlite = Release(binary, str(sqlite_path), working_directory)
    on_postgres = Release(binary, postgres_url, working_directory)

    keys = {"sqlite": on_sqlite.populate_database(), "postgres": on_postgres.populate_database()}
    write_gzip("sqlite.db.gz", read_sqlite_file(sqlite_path))
    write_gzip("postgres.sql.gz", dump_postgres(postgres_url))

    answers = on_sqlite.record_answers(keys["sqlite"]["read"])
    if answers != on_postgres.record_answers(keys["postgres"]["read"]):
        sys.exit("the answers on SQLite and PostgreSQL differ")
    write_gzip("answers.json.gz", json.dumps(answers, indent=1).encode())

    manifest = {
        "working_directory": str(working_directory),
        "modified_at": MODIFIED_AT,
        "log_files": [f"logs/{name}" for name in build_log_files()],
        "import_commands": IMPORT_COMMANDS,
        "keys": keys,
    }
    (FIXTURE_DIRECTORY / "manifest.json").write_text(json.dumps(manifest, indent=2) + "\n")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory(prefix="format1-") as temporary_directory:
        generate_fixture(Path(sys.argv[1]).resolve(), sys.argv[2], Path(temporary_directory).resolve())
