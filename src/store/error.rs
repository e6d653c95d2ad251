//! Store errors, and whether a retry can succeed.

use sqlx::{error::DatabaseError, postgres::PgDatabaseError};

/// Prefixes of PostgreSQL's SQLSTATE codes.
const TRANSIENT_SQLSTATES: [&str; 12] = [
    "08",    // connection exception
    "0A000", // a prepared statement is older than a restored table
    "25",    // transaction state, such as read-only during a failover
    "28",    // authorization, during a rotation of credentials
    "3D",    // a restore has dropped the database,
    "42P01", // or a table,
    "42P10", // or a primary key
    "40",    // deadlock
    "53",    // insufficient resources
    "55",    // lock timeout; connections not allowed
    "57",    // shutdown or cancellation
    "58",    // I/O error
];
const INVALID_DATA_SQLSTATES: [&str; 4] = [
    "22",    // data exception
    "23514", // check constraint
    "54",    // a limit, such as the size of an index key
    "P0001", // raised by a trigger
];
/// Primary result codes.
const TRANSIENT_SQLITE_CODES: [i32; 8] = {
    use libsqlite3_sys::*;
    [
        SQLITE_BUSY,
        SQLITE_LOCKED,
        SQLITE_NOMEM,
        SQLITE_READONLY,
        SQLITE_IOERR,
        SQLITE_FULL,
        SQLITE_CANTOPEN,
        SQLITE_PROTOCOL,
    ]
};
/// Extended result codes.
const INVALID_DATA_SQLITE_CODES: [i32; 3] = {
    use libsqlite3_sys::*;
    [SQLITE_TOOBIG, SQLITE_CONSTRAINT_CHECK, SQLITE_CONSTRAINT_TRIGGER]
};
const SQLITE_PRIMARY_CODE_MASK: i32 = 0xff;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("database error: {0}")]
    Database(#[from] sqlx::Error),
    #[error("the database has an invalid row: {0}")]
    Corrupt(String),
    /// The operation is not possible on this database. The message says why.
    #[error("{0}")]
    Unsupported(String),
    /// The operation is not possible at present. The message says why.
    #[error("{0}")]
    Unavailable(String),
}

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ErrorKind {
    /// The same operation can succeed later.
    Transient,
    /// The database refuses a value of the statement, and always will.
    InvalidData,
    Permanent,
}

impl Error {
    pub fn get_kind(&self) -> ErrorKind {
        use sqlx::Error::{Database, Io, PoolClosed, PoolTimedOut, Protocol, Tls, WorkerCrashed};
        match self {
            Error::Database(Database(cause)) => classify_database_error(&**cause),
            Error::Database(Io(_) | Tls(_) | Protocol(_) | PoolTimedOut | PoolClosed | WorkerCrashed)
            | Error::Unavailable(_) => ErrorKind::Transient,
            Error::Database(_) | Error::Corrupt(_) | Error::Unsupported(_) => ErrorKind::Permanent,
        }
    }
}

fn classify_database_error(error: &(dyn DatabaseError + 'static)) -> ErrorKind {
    let code = error.code().unwrap_or_default();
    if error.try_downcast_ref::<PgDatabaseError>().is_some() {
        classify_sqlstate(&code)
    } else {
        classify_sqlite_code(code.parse().unwrap_or_default())
    }
}

fn classify_sqlstate(code: &str) -> ErrorKind {
    if TRANSIENT_SQLSTATES.iter().any(|prefix| code.starts_with(prefix)) {
        ErrorKind::Transient
    } else if INVALID_DATA_SQLSTATES.iter().any(|prefix| code.starts_with(prefix)) {
        ErrorKind::InvalidData
    } else {
        ErrorKind::Permanent
    }
}

fn classify_sqlite_code(extended_code: i32) -> ErrorKind {
    if TRANSIENT_SQLITE_CODES.contains(&(extended_code & SQLITE_PRIMARY_CODE_MASK)) {
        ErrorKind::Transient
    } else if INVALID_DATA_SQLITE_CODES.contains(&extended_code) {
        ErrorKind::InvalidData
    } else {
        ErrorKind::Permanent
    }
}
