use anyhow::Result;
use clap::Args;

use super::{flags::FilterArgs, ledger::LedgerArgs, output::print_line};
use crate::{
    domain::time,
    export::human,
    jobs::{self, Deletion},
    query::InvalidParameter,
    system::get_current_time,
};

/// Show the calls that match, by age, conversation or user; --apply deletes them for good
#[derive(Args)]
#[command(
    after_help = "Examples:\n  tollbook delete --older-than 400 --apply\n  tollbook delete --user u7 --apply\n  tollbook delete --conversation ticket-81"
)]
pub struct DeleteCommand {
    /// Calls more than this many days old
    #[arg(long, value_name = "DAYS", conflicts_with_all = ["to", "period"], value_parser = |text: &str| text.trim_end_matches('d').parse::<u16>())]
    older_than: Option<u16>,
    /// Delete them
    #[arg(long)]
    apply: bool,
    #[command(flatten)]
    ledger: LedgerArgs,
    #[command(flatten)]
    filters: FilterArgs,
}

pub async fn run_delete(command: DeleteCommand) -> Result<()> {
    let filters = &command.filters;
    if command.older_than.is_none()
        && filters.to.is_none()
        && filters.user.is_empty()
        && filters.conversation.is_empty()
    {
        return Err(
            InvalidParameter("name what to delete with --older-than, --to, --user or --conversation".into()).into()
        );
    }
    let (store, config) = command.ledger.open_existing().await?;
    let mut filter = filters.to_filter(&config)?;
    if let Some(days) = command.older_than {
        filter.to = Some(get_current_time() - i64::from(days) * time::DAY);
    }
    let message = if command.apply {
        format!("Deleted {}.", describe_deletion(&jobs::delete_calls(&store, &filter).await?))
    } else {
        let calls = describe_deletion(&jobs::preview_deletion(&store, &filter).await?);
        format!("This would delete {calls}. Nothing was changed; add --apply to do so.")
    };
    store.close().await;
    print_line(message)
}

fn describe_deletion(deletion: &Deletion) -> String {
    format!("{} that cost {}", human::format_quantity(deletion.calls, "call"), human::format_dollars(deletion.cost_usd))
}
