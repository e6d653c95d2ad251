use anyhow::{Result, bail};
use clap::{Args, Subcommand};

use super::{
    ledger::DatabaseArgs,
    output::{print_line, print_message},
};
use crate::{
    access::{KEY_CACHE_TTL, generate_secret, hash_secret},
    domain::time,
    export::{TableColumn, format_table},
    store::{AccessKey, Role, Store},
    system::get_current_time,
};

const MAX_NAME_BYTES: usize = 100;

/// Create, list and revoke access keys
#[derive(Args)]
#[command(after_help = "Examples:
  tollbook keys create ops --role admin
  tollbook keys create support-bot --role ingest
  tollbook keys revoke support-bot

Once there is a key, every page and API route needs one. Programs send `Authorization: Bearer KEY`.")]
pub struct KeysCommand {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    database: DatabaseArgs,
}

#[derive(Subcommand)]
enum Action {
    /// Print a new key. Only its hash is kept, so it cannot be shown again
    Create {
        name: String,
        #[arg(long)]
        role: Role,
    },
    /// List the keys' names and roles
    List,
    /// End a key and its browser sessions at once
    Revoke { name: String },
}

pub async fn run_keys(command: KeysCommand) -> Result<()> {
    let store = match command.action {
        Action::Create { .. } => command.database.open_or_create().await?,
        Action::List | Action::Revoke { .. } => command.database.open_existing().await?,
    };
    match command.action {
        Action::Create { name, role } => create_key(&store, name, role).await?,
        Action::Revoke { name } => revoke_key(&store, &name).await?,
        Action::List => print_keys(&store).await?,
    }
    store.close().await;
    Ok(())
}

async fn print_keys(store: &Store) -> Result<()> {
    let keys = store.begin_read().await?.list_access_keys().await?;
    let format_row =
        |key: AccessKey| vec![key.name, key.role.to_string(), time::to_utc_date(key.created_at).to_string()];
    print_line(format_table(&["name", "role", "created"].map(TableColumn::new_text), keys.into_iter().map(format_row)))
}

async fn create_key(store: &Store, name: String, role: Role) -> Result<()> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
        bail!("a key's name must have 1 to {MAX_NAME_BYTES} printable characters");
    }
    let secret = generate_secret();
    let key = AccessKey { name: name.clone(), role, hash: hash_secret(&secret), created_at: get_current_time() };
    let mut write = store.begin_write().await?;
    if !write.insert_access_key(key).await? {
        bail!("there is a key called {name} already; revoke it first, or choose another name");
    }
    write.commit().await?;
    tokio::time::sleep(KEY_CACHE_TTL).await;
    print_message("This is the only time that the key is shown:");
    print_line(secret)
}

async fn revoke_key(store: &Store, name: &str) -> Result<()> {
    let mut write = store.begin_write().await?;
    if !write.delete_access_key(name).await? {
        bail!("there is no key called {name}; `tollbook keys list` shows them");
    }
    let mut message = format!("Revoked {name}.");
    if write.list_access_keys().await?.is_empty() {
        message += " It was the last key: a running server lets nobody in until there is a new one or it is restarted.";
    }
    write.commit().await?;
    tokio::time::sleep(KEY_CACHE_TTL).await;
    print_line(message)
}
