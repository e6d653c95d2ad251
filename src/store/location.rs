//! Parses the name of a database.

use std::path::{Path, PathBuf};

use super::error::{Error, Result};

/// It has no `Debug` or `Display`, because a URL can contain a password.
pub enum DatabaseLocation {
    Sqlite(PathBuf),
    Postgres(String),
}

impl DatabaseLocation {
    /// Rejects a connection string of any other syntax, so that it never becomes a file name.
    /// An error never quotes `text`.
    pub fn parse(text: &str) -> Result<DatabaseLocation> {
        if text.starts_with("postgres://") || text.starts_with("postgresql://") {
            return Ok(DatabaseLocation::Postgres(text.into()));
        }
        let url_path = text.strip_prefix("sqlite:").map(|rest| rest.trim_prefix("//"));
        let path = url_path.unwrap_or(text);
        let cause = if path.trim().is_empty() {
            "is empty"
        } else if path == ":memory:" {
            "is `:memory:`, which stores nothing"
        } else if url_path.is_some() && path.contains('?') {
            "is a sqlite: URL with parameters"
        } else if is_keyword_string(path) {
            "is a keyword=value connection string"
        } else if is_url(path) {
            "is a URL of another form"
        } else {
            return Ok(DatabaseLocation::Sqlite(path.into()));
        };
        Err(Error::Unsupported(format!(
            "the database name {cause}; expected a file's path, such as ./tollbook.db, or postgres://USER@HOST/DATABASE"
        )))
    }
}

/// Such as `host=db user=ops` or `User ID=ops;Host=db`.
fn is_keyword_string(text: &str) -> bool {
    let is_keyword_char = |character: char| character.is_ascii_alphabetic() || " _\t\n'\"".contains(character);
    text.split_once('=').is_some_and(|(keyword, _)| keyword.chars().all(is_keyword_char))
}

/// Also true for a mistyped URL. False for a Windows drive and for a time of day in a file name.
fn is_url(text: &str) -> bool {
    let Some((scheme, rest)) = text.split_once(':') else { return false };
    let is_scheme_char = |character: char| character.is_ascii_alphabetic() || character == '+';
    let has_scheme = scheme.len() > 1 && (scheme == "sqlite3" || scheme.trim().chars().all(is_scheme_char));
    let has_credentials = rest.contains('@') && !Path::new(text).is_absolute() && !text.starts_with('.');
    has_scheme || has_credentials || text.contains("://")
}
