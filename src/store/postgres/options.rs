//! Parses a `postgres://` URL and the `PG*` variables. sqlx ignores the libpq parameters that it does not
//! implement, so each one that restricts a connection is applied or refused here.
//! An error never quotes a value, which could be part of a password.

use std::{env, net::IpAddr, path::PathBuf};

use sqlx::{
    ConnectOptions,
    postgres::{PgConnectOptions, PgSslMode},
};
use url::Url;

use crate::store::error::{Error, Result};

const SUPPORTED_PARAMETERS: [&str; 12] = [
    "host",
    "hostaddr",
    "port",
    "dbname",
    "user",
    "password",
    "application_name",
    "options",
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
];
/// They affect neither security nor what is stored.
const IGNORED_PARAMETERS: [&str; 14] = [
    "client_encoding",
    "connect_timeout",
    "fallback_application_name",
    "gssdelegation",
    "gsslib",
    "keepalives",
    "keepalives_count",
    "keepalives_idle",
    "keepalives_interval",
    "krbsrvname",
    "load_balance_hosts",
    "max_protocol_version",
    "sslcompression",
    "tcp_user_timeout",
];

/// A libpq parameter that sqlx does not implement.
struct Restriction {
    parameter: &'static str,
    variable: &'static str,
    /// The values that every connection satisfies anyway.
    allowed_values: &'static [&'static str],
}

const RESTRICTIONS: [Restriction; 15] = [
    Restriction::new("channel_binding", "PGCHANNELBINDING", &["disable", "prefer"]),
    Restriction::new("gssencmode", "PGGSSENCMODE", &["disable", "prefer"]),
    Restriction::new("min_protocol_version", "PGMINPROTOCOLVERSION", &["3.0"]),
    Restriction::new("require_auth", "PGREQUIREAUTH", &[]),
    Restriction::new("requirepeer", "PGREQUIREPEER", &[]),
    Restriction::new("requiressl", "PGREQUIRESSL", &["0"]),
    Restriction::new("service", "PGSERVICE", &[]),
    Restriction::new("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION", &["TLSv1.3"]),
    Restriction::new("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION", &["TLSv1", "TLSv1.1", "TLSv1.2"]),
    Restriction::new("sslcertmode", "PGSSLCERTMODE", &["allow"]),
    Restriction::new("sslcrl", "PGSSLCRL", &[]),
    Restriction::new("sslcrldir", "PGSSLCRLDIR", &[]),
    Restriction::new("sslnegotiation", "PGSSLNEGOTIATION", &["postgres"]),
    Restriction::new("sslsni", "PGSSLSNI", &["1"]),
    // The schema check fails on a read-only server.
    Restriction::new("target_session_attrs", "PGTARGETSESSIONATTRS", &["any", "read-write", "primary"]),
];

impl Restriction {
    const fn new(parameter: &'static str, variable: &'static str, allowed_values: &'static [&str]) -> Restriction {
        Restriction { parameter, variable, allowed_values }
    }

    fn check_value(&self, url: &Url) -> Result<()> {
        let Restriction { parameter, variable, allowed_values } = self;
        if get_setting(url, parameter, variable).is_none_or(|value| allowed_values.contains(&value.as_str())) {
            return Ok(());
        }
        let mut message = format!("Tollbook cannot enforce `{parameter}` ({variable}); remove it");
        if !allowed_values.is_empty() {
            message += &format!(", or set it to {}", allowed_values.join(" or "));
        }
        Err(Error::Unsupported(message + ". To authenticate the server, use sslmode=verify-full"))
    }
}

pub fn parse_url(text: &str) -> Result<PgConnectOptions> {
    let url = Url::parse(text).map_err(|error| build_syntax_error(&error.to_string()))?;
    // An unencoded `/`, `?` or `#` in a password moves the rest of it, and the host, to a later part of the URL.
    if url.fragment().is_some() || url.path().contains('@') || url.query_pairs().any(|(name, _)| name.contains('@')) {
        return Err(build_syntax_error("misplaced `#` or `@`"));
    }
    for (name, value) in url.query_pairs() {
        check_parameter_name(&name, &value)?;
    }
    for restriction in &RESTRICTIONS {
        restriction.check_value(&url)?;
    }
    // sqlx uses its default in place of a variable that it cannot parse.
    parse_setting::<u16>(&url, "port", "PGPORT")?;
    parse_setting::<IpAddr>(&url, "hostaddr", "PGHOSTADDR")?;
    let ssl_mode = parse_setting(&url, "sslmode", "PGSSLMODE")?;
    configure_verification(
        PgConnectOptions::from_url(&url)?,
        ssl_mode,
        get_setting(&url, "sslrootcert", "PGSSLROOTCERT"),
    )
}

fn build_syntax_error(cause: &str) -> Error {
    Error::Unsupported(format!("the URL is invalid ({cause}); percent-encode any of `@ : / ? # &` in a password"))
}

fn check_parameter_name(name: &str, value: &str) -> Result<()> {
    if SUPPORTED_PARAMETERS.contains(&name)
        || IGNORED_PARAMETERS.contains(&name)
        || RESTRICTIONS.iter().any(|restriction| restriction.parameter == name)
    {
        return Ok(());
    }
    if value.is_empty() || value.contains('@') {
        return Err(build_syntax_error("a parameter is not of the form name=value"));
    }
    Err(Error::Unsupported(format!("the URL parameter `{}` is not supported", name.escape_debug())))
}

/// The last value of `parameter`, or else that of `variable`. An empty value is `None`.
fn get_setting(url: &Url, parameter: &str, variable: &str) -> Option<String> {
    let url_value = url.query_pairs().filter(|(name, _)| name == parameter).last().map(|(_, value)| value.into_owned());
    let value = url_value.or_else(|| Some(env::var_os(variable)?.to_string_lossy().into_owned()));
    value.filter(|value| !value.is_empty())
}

fn parse_setting<T: std::str::FromStr>(url: &Url, parameter: &str, variable: &str) -> Result<Option<T>> {
    let parsed = get_setting(url, parameter, variable).map(|value| value.parse()).transpose();
    parsed.map_err(|_| Error::Unsupported(format!("the value of `{parameter}` ({variable}) is invalid")))
}

/// Verifies the server's certificate wherever libpq does. The host name is then always verified too: sqlx
/// trusts the system's authorities besides `root_certificate`, and they issue certificates to anyone.
fn configure_verification(
    options: PgConnectOptions,
    ssl_mode: Option<PgSslMode>,
    root_certificate: Option<String>,
) -> Result<PgConnectOptions> {
    let options = if root_certificate.as_deref() == Some("system") {
        if !matches!(ssl_mode, None | Some(PgSslMode::VerifyFull)) {
            return Err(Error::Unsupported("sslrootcert=system requires sslmode=verify-full".into()));
        }
        options.ssl_root_cert_from_pem(Vec::new())
    } else {
        let root_path = root_certificate.map(PathBuf::from).or_else(|| find_libpq_file("root.crt"));
        match (ssl_mode, root_path) {
            (None | Some(PgSslMode::Disable | PgSslMode::Allow | PgSslMode::Prefer), _)
            | (Some(PgSslMode::Require), None) => return Ok(options),
            (Some(PgSslMode::VerifyCa | PgSslMode::VerifyFull), None) => options.ssl_root_cert_from_pem(Vec::new()),
            (Some(_), Some(path)) => {
                let describe_error =
                    |error| Error::Unsupported(format!("cannot read sslrootcert {}: {error}", path.display()));
                options.ssl_root_cert_from_pem(std::fs::read(&path).map_err(describe_error)?)
            }
        }
    };
    if let Some(path) = find_libpq_file("root.crl") {
        return Err(Error::Unsupported(format!("Tollbook cannot enforce the revocation list {}", path.display())));
    }
    Ok(options.ssl_mode(PgSslMode::VerifyFull))
}

/// A file that libpq reads by default, if it exists.
fn find_libpq_file(name: &str) -> Option<PathBuf> {
    let directory = if cfg!(windows) {
        PathBuf::from(env::var_os("APPDATA")?).join("postgresql")
    } else {
        env::home_dir()?.join(".postgresql")
    };
    Some(directory.join(name)).filter(|path| path.exists())
}
