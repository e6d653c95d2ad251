//! What `import` and `check` print about the files that they read or skip.

use std::{collections::BTreeMap, path::PathBuf};

use foldhash::{HashMap, HashSet};

use super::output::print_message;
use crate::{
    client::import::{FileReport, ImportReport, SkipReason, SkippedFile},
    domain::{Usd, time},
    export::human,
    formats::UNKNOWN_FORMAT,
    jobs::{Rejection, Summary},
};

const MAX_PRINTED_REJECTIONS: usize = 20;
/// The skipped files that are named for each reason. The rest are counted.
const MAX_NAMED_FILES: usize = 20;
const MAX_NAMED_ROUTINE_FILES: usize = 2;

/// Prints to standard error. It remembers what it has printed, because each pass of `--watch` finds it again.
#[derive(Default)]
pub struct FileReporter {
    names_all_skipped: bool,
    skipped_files: HashSet<(PathBuf, SkipReason)>,
    routine_reasons: HashSet<SkipReason>,
    /// The last failure of each file that has one.
    failures: HashMap<PathBuf, String>,
}

impl FileReporter {
    pub fn new(names_all_skipped: bool) -> FileReporter {
        FileReporter { names_all_skipped, ..FileReporter::default() }
    }

    pub fn print_skipped_files(&mut self, files: &[SkippedFile]) {
        let mut paths_by_reason = BTreeMap::<SkipReason, Vec<&PathBuf>>::new();
        for SkippedFile { path, reason } in files {
            if self.skipped_files.insert((path.clone(), *reason)) {
                paths_by_reason.entry(*reason).or_default().push(path);
            }
        }
        for (reason, paths) in paths_by_reason {
            let max_named_count = if self.names_all_skipped {
                paths.len()
            } else if !reason.is_routine() {
                MAX_NAMED_FILES
            } else if self.routine_reasons.insert(reason) {
                MAX_NAMED_ROUTINE_FILES
            } else {
                continue;
            };
            for path in paths.iter().take(max_named_count) {
                print_message(format!("{}: skipped: {reason}", path.display()));
            }
            if paths.len() > max_named_count {
                let files = human::format_quantity((paths.len() - max_named_count) as i64, "more file");
                print_message(format!("{files} skipped: {reason}; --list-skipped names them"));
            }
        }
    }

    /// Returns whether there is anything new besides a failure that it printed before.
    pub fn print_problems(&mut self, report: &ImportReport, has_time_flag: bool) -> bool {
        let mut has_news = false;
        for file in &report.files {
            let mut messages = list_messages(file, has_time_flag);
            let mut is_repeated_failure = false;
            match &file.failure {
                Some(failure) if self.failures.get(&file.path) == Some(failure) => is_repeated_failure = true,
                Some(failure) => {
                    messages.push(format!("cannot be read to its end: {failure}"));
                    self.failures.insert(file.path.clone(), failure.clone());
                }
                None if file.is_unchanged => {}
                None => _ = self.failures.remove(&file.path),
            }
            let is_read = !file.is_unchanged && (!is_repeated_failure || file.summary.has_valid_records());
            has_news |= is_read || !messages.is_empty();
            for message in messages {
                print_message(format!("{}: {message}", file.path.display()));
            }
        }
        has_news
    }
}

fn list_messages(file: &FileReport, has_time_flag: bool) -> Vec<String> {
    let mut whole_summary = file.earlier_summary.clone();
    whole_summary.add_summary(file.summary.clone());
    let mut messages = list_rejections(&whole_summary);
    let earlier_count = file.earlier_summary.count_rejections();
    if earlier_count > 0 {
        messages.push(format!("an earlier import rejected {}", human::format_quantity(earlier_count, "record")));
    }
    for warning in &file.summary.warnings {
        let other_count = warning.count - 1;
        let others = format!(" and {}", human::format_quantity(other_count, "more record"));
        let others = if other_count > 0 { &others } else { "" };
        messages.push(format!("line {}{others}: warning: {}", warning.line, warning.message));
    }
    if file.summary.untimed > 0 && !has_time_flag {
        let calls = human::format_quantity(file.summary.untimed, "call");
        let at = time::to_timestamp(time::round_down(file.received_at, time::SECOND));
        messages.push(format!(
            "{calls} without a timestamp got the file's modification time, {at}; import again with --at to set another"
        ));
    }
    messages
}

fn list_rejections(summary: &Summary) -> Vec<String> {
    let is_format_error = |rejection: &Rejection| rejection.error == UNKNOWN_FORMAT || rejection.error.contains("JSON");
    if let Some(first) = summary.rejected.first()
        && !summary.has_valid_records()
        && summary.rejected.iter().all(is_format_error)
    {
        return vec![format!(
            "the format is not recognised (line {}: {}). Tollbook reads exchanges, Claude Code and pi sessions, batch results, Bedrock and CloudWatch logs, HAR, OTLP, LiteLLM and Langfuse.",
            first.line, first.error
        )];
    }
    let printed = summary.rejected.iter().take(MAX_PRINTED_REJECTIONS);
    let mut messages: Vec<_> =
        printed.map(|rejection| format!("line {}: {}", rejection.line, rejection.error)).collect();
    let omitted_count = summary.count_rejections() - messages.len() as u64;
    if omitted_count > 0 {
        messages.push(format!("and {} more", human::format_count(omitted_count)));
    }
    messages
}

pub fn format_summary(report: &ImportReport) -> String {
    let mut total = Summary::default();
    for file in &report.files {
        total.add_summary(file.summary.clone());
    }
    let rejection_count: u64 = report.files.iter().map(FileReport::count_rejections).sum();
    let unchanged_count = report.files.iter().filter(|file| file.is_unchanged).count();
    let files = human::format_quantity((report.files.len() - unchanged_count) as i64, "file");
    let is_only_transcripts = total.repeated_lines > 0 && total.duplicates == 0;
    let duplicates = if is_only_transcripts { String::new() } else { format!(" {} duplicate,", total.duplicates) };
    let mut text = format!("{} accepted,{duplicates} {rejection_count} rejected from {files}", total.accepted);
    if unchanged_count > 0 {
        text += &format!(" ({} unchanged)", human::format_count(unchanged_count as i64));
    }
    if total.repeated_lines > 0 {
        let lines = human::format_quantity(total.repeated_lines.cast_signed(), "more transcript line");
        text += &format!("\n{lines} merged into known calls");
    }
    if total.incomplete > 0 {
        let calls = human::format_quantity(total.incomplete, "call");
        let cost = total.estimated_missing_usd;
        text += &format!("\n{calls} without a final output count: ");
        if cost > Usd::ZERO {
            text += &format!("by the size of their content, about {} is missing", human::format_dollars(cost));
        } else {
            text += "little or nothing seems to be missing from the total";
        }
    }
    for (reason, count) in &total.skipped {
        text += &format!("\n{count} skipped: {reason}");
    }
    text
}
