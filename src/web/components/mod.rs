//! Reusable page components. Each is a typed template, so user-supplied text is always escaped.

pub mod cells;
mod chart;
mod color;
mod compaction_table;
mod conversation_table;
mod definition_list;
mod filter_bar;
mod finding_cards;
mod link;
mod notice;
mod page;
mod prompt_diagram;
mod setup_guide;
mod spend_charts;
mod stats;
mod table;
mod timeline;

pub use chart::{Axis, Category, Chart, Marker, Series};
pub use color::Color;
pub use compaction_table::{build_compaction_event_table, build_compaction_stat, get_compaction_kind_title};
pub use conversation_table::build_conversation_table;
pub use definition_list::DefinitionList;
pub use finding_cards::FindingCards;
pub use link::{Link, build_pagination_links};
pub use notice::{Notice, build_caveat_notices};
pub use page::{Page, PageResult};
pub use prompt_diagram::PromptDiagram;
pub use setup_guide::SetupGuide;
pub use spend_charts::{build_cost_chart, build_token_chart};
pub use stats::{Polarity, Stat, StatPanel};
pub use table::{Cell, Column, Table};
pub use timeline::build_time_categories;
