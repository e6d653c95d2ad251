//! Generated traffic for `serve --demo`: several apps, each with its own usage pattern.

mod api;
mod apps;
mod cache;
mod chat;
mod text;
mod traffic;

pub use api::MockApi;
pub use chat::{Chat, ContentBlock, Message, Role};
pub use traffic::Traffic;

pub const DAYS: i64 = 30;
pub const CONFIG: &str = include_str!("demo.toml");
