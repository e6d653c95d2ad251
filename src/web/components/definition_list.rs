use askama::Template;

use super::table::Cell;

/// A panel of name-value pairs.
#[derive(Template)]
#[template(path = "components/definition_list.html")]
pub struct DefinitionList {
    title: &'static str,
    pub entries: Vec<(String, Cell)>,
}

impl DefinitionList {
    pub fn new(title: &'static str) -> DefinitionList {
        DefinitionList { title, entries: Vec::new() }
    }

    /// Omits the entry if `value` is empty.
    pub fn add_entry(&mut self, name: impl Into<String>, value: impl Into<Cell>) {
        let cell = value.into();
        if !cell.text.is_empty() {
            self.entries.push((name.into(), cell));
        }
    }

    pub fn add_optional_entry(&mut self, name: &str, value: Option<impl Into<Cell>>) {
        if let Some(value) = value {
            self.add_entry(name, value);
        }
    }
}
