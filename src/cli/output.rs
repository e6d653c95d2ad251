//! Standard output and exit codes.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use anyhow::Result;
use clap::ValueEnum;

use crate::{
    export::{escape_control_characters, human},
    query::Measures,
};

/// The command ran, and found rejected records, findings or gaps.
const EXIT_PROBLEMS_FOUND: u8 = 1;
pub const EXIT_USAGE: u8 = 2;
pub const EXIT_FAILURE: u8 = 3;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum OutputFormat {
    #[value(alias = "table")]
    Text,
    Json,
}

/// Unlike `println!`, it returns an error when the pipe is closed.
pub fn print_line(text: impl std::fmt::Display) -> Result<()> {
    Ok(io::stdout().write_all(escape_lines(text).as_bytes())?)
}

/// Prints to standard error.
pub fn print_message(text: impl std::fmt::Display) {
    _ = io::stderr().write_all(escape_lines(text).as_bytes());
}

/// Any text can contain a value from a log or a file name. The result ends with a line break.
fn escape_lines(text: impl std::fmt::Display) -> String {
    text.to_string().split('\n').map(|line| escape_control_characters(line) + "\n").collect()
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print_line(serde_json::to_string_pretty(value)?)
}

pub fn print_caveats(total: &Measures) {
    for (_, caveat) in human::list_caveats(total) {
        print_message(caveat);
    }
}

pub fn print_pending_notice(pending_call_count: i64) {
    if pending_call_count > 0 {
        let calls = human::format_quantity(pending_call_count, "call");
        print_message(format!(
            "Analysis is pending for {calls}. A running `tollbook serve`, or the next import, finishes it."
        ));
    }
}

pub fn get_exit_code(has_problems: bool) -> ExitCode {
    if has_problems { ExitCode::from(EXIT_PROBLEMS_FOUND) } else { ExitCode::SUCCESS }
}
