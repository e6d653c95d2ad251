//! The parameters of a `postgres://` URL, TLS, and a pooler.

use std::process::Command;

use crate::harness::{pgbouncer::PgBouncer, *};

/// Makes the authorities `ca.crt` and `other.crt`, and a certificate from the first for 127.0.0.1.
const CERTIFICATE_SCRIPT: &str = "set -e
    make() { name=$1; shift; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
        -subj /CN=$name -keyout $name.key -out $name.crt \"$@\"; }
    make ca
    make other
    make server -CA ca.crt -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE
    chmod a+r server.key";

/// Opens the database at `url`, and returns the error if that fails. The home directory is the ledger's.
fn find_connection_error(ledger: &Ledger, url: &str, variables: &[(&str, &str)]) -> Option<String> {
    let mut command = ledger.build_command("verify");
    command.env("TOLLBOOK_DATABASE", url).env("HOME", ledger.directory.path()).env_remove("SSL_CERT_DIR");
    let output = command.envs(variables.iter().copied()).output().unwrap();
    (!output.status.success()).then(|| String::from_utf8_lossy_owned(output.stderr))
}

#[test]
#[ignore = "needs PostgreSQL, pgbouncer and openssl"]
fn the_server_certificate_is_verified_wherever_libpq_verifies_it() {
    let ledger = Ledger::with_postgres();
    let output = Command::new("bash").args(["-c", CERTIFICATE_SCRIPT]).current_dir(&ledger.directory).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let directory = ledger.directory.path().display();
    let settings = format!(
        "client_tls_sslmode = require\nclient_tls_cert_file = {directory}/server.crt\n\
         client_tls_key_file = {directory}/server.key"
    );
    let pooler = PgBouncer::start(&ledger.database, &settings);
    let check = |parameters: &str, variables: &[(&str, &str)], expected_error: Option<&str>| {
        let error = find_connection_error(&ledger, &format!("{}?{parameters}", pooler.url), variables);
        assert_eq!(error.is_some(), expected_error.is_some(), "{parameters} {variables:?}: {error:?}");
        assert_contains(&error.unwrap_or_default(), expected_error.unwrap_or_default());
    };
    let untrusted = Some("invalid peer certificate");
    check("", &[], None);
    check("sslmode=require", &[], None);
    for mode in ["require", "verify-ca", "verify-full"] {
        check(&format!("sslmode={mode}&sslrootcert=ca.crt"), &[], None);
        check(&format!("sslmode={mode}&sslrootcert=other.crt"), &[], untrusted);
        check("", &[("PGSSLMODE", mode), ("PGSSLROOTCERT", "other.crt")], untrusted);
    }
    check("sslmode=require&sslrootcert=absent.crt", &[], Some("absent.crt"));
    check("sslrootcert=system", &[("SSL_CERT_FILE", "ca.crt")], None);
    check("sslrootcert=system", &[("SSL_CERT_FILE", "other.crt")], untrusted);
    check("", &[("PGSSLROOTCERT", "system"), ("SSL_CERT_FILE", "ca.crt")], None);
    check("sslrootcert=system&sslmode=require", &[], Some("requires sslmode=verify-full"));
    // A public authority's certificate for another host.
    let other_host = "sslmode=verify-ca&sslrootcert=other.crt&host=localhost&hostaddr=127.0.0.1";
    check(other_host, &[("SSL_CERT_FILE", "ca.crt")], untrusted);

    ledger.write_file(".postgresql/root.crt", ledger.read_file("other.crt"));
    check("sslmode=require", &[], untrusted);
    ledger.write_file(".postgresql/root.crt", ledger.read_file("ca.crt"));
    check("sslmode=require", &[], None);
    ledger.write_file(".postgresql/root.crl", "");
    check("sslmode=require", &[], Some("revocation list"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_restriction_that_cannot_be_enforced_is_refused() {
    let ledger = Ledger::with_postgres();
    let url = &ledger.database.location;
    for (parameter, variable, value) in [
        ("channel_binding", "PGCHANNELBINDING", "require"),
        ("gssencmode", "PGGSSENCMODE", "require"),
        ("require_auth", "PGREQUIREAUTH", "scram-sha-256"),
        ("requirepeer", "PGREQUIREPEER", "postgres"),
        ("requiressl", "PGREQUIRESSL", "1"),
        ("service", "PGSERVICE", "ledger"),
        ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION", "TLSv1.3"),
        ("sslcrl", "PGSSLCRL", "root.crl"),
        ("sslmode", "PGSSLMODE", "verify_full"),
    ] {
        assert_contains(
            &find_connection_error(&ledger, &format!("{url}?{parameter}={value}"), &[]).unwrap(),
            parameter,
        );
        assert_contains(&find_connection_error(&ledger, url, &[(variable, value)]).unwrap(), variable);
    }
    assert_contains(&find_connection_error(&ledger, &format!("{url}?sslmod=require"), &[]).unwrap(), "`sslmod`");
    let harmless_url = format!("{url}?channel_binding=prefer&connect_timeout=5&application_name=ledger");
    assert_eq!(find_connection_error(&ledger, &harmless_url, &[("PGCHANNELBINDING", "require")]), None);
}

#[test]
#[ignore = "needs PostgreSQL and pgbouncer"]
fn pgbouncer_works_with_its_default_settings() {
    let mut ledger = Ledger::with_postgres();
    let pooler = PgBouncer::start(&ledger.database, "");
    ledger.database.location = pooler.url.clone();
    ledger.import_log(build_batch(0));
    let server = ledger.start_server();
    server.ingest_log(build_batch(1));
    server.wait_for_analysis();
    assert_eq!(parse_usd(&server.get_total("")["cost_usd"]), compute_call_cost(2 * BATCH_SIZE));
    for command in ["delete --user 1 --apply", "rebuild", "verify"] {
        ledger.run_checked(command);
    }
}
