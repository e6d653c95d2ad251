//! A panel with a table.

use askama::Template;

use super::link::Link;

#[derive(Template, Default)]
#[template(path = "components/table.html")]
pub struct Table {
    title: String,
    /// Explains the table's terms. Backticks delimit code.
    note: String,
    columns: Vec<Column>,
    rows: Vec<Vec<Cell>>,
    total_row: Option<Vec<Cell>>,
    links: Vec<Link>,
    empty_message: &'static str,
    is_half_width: bool,
}

#[derive(Clone)]
pub struct Column {
    name: String,
    class: String,
    sort_link: Option<Link>,
}

#[derive(Clone, Debug, Default)]
pub struct Cell {
    pub text: String,
    pub href: Option<String>,
    pub class: &'static str,
    /// A second, smaller line.
    detail: String,
    /// The width of a background bar, as a percentage of the cell.
    bar_percent: Option<f64>,
}

impl Table {
    pub fn new(title: impl Into<String>, columns: impl IntoIterator<Item = Column>) -> Table {
        Table {
            title: title.into(),
            columns: columns.into_iter().collect(),
            empty_message: "Nothing in this period.",
            ..Table::default()
        }
    }

    pub fn with_note(self, note: impl Into<String>) -> Table {
        Table { note: note.into(), ..self }
    }

    pub fn with_rows(self, rows: impl IntoIterator<Item = Vec<Cell>>) -> Table {
        Table { rows: rows.into_iter().collect(), ..self }
    }

    pub fn with_total(self, total_row: Vec<Cell>) -> Table {
        Table { total_row: Some(total_row), ..self }
    }

    /// Appends `links` to those below the table.
    pub fn with_links(mut self, links: impl IntoIterator<Item = Link>) -> Table {
        self.links.extend(links);
        self
    }

    pub fn with_empty_message(self, empty_message: &'static str) -> Table {
        Table { empty_message, ..self }
    }

    pub fn with_half_width(self) -> Table {
        Table { is_half_width: true, ..self }
    }
}

impl Column {
    /// For text of any length, which is truncated to fit.
    pub fn new_label(name: impl Into<String>) -> Column {
        Column { name: name.into(), class: "label".into(), sort_link: None }
    }

    /// For short text, which is never truncated.
    pub fn new_text(name: impl Into<String>) -> Column {
        Column { name: name.into(), class: String::new(), sort_link: None }
    }

    pub fn new_number(name: impl Into<String>) -> Column {
        Column { name: name.into(), class: "number".into(), sort_link: None }
    }

    pub fn hide_on_mobile(self) -> Column {
        Column { class: self.class + " minor", ..self }
    }

    pub fn with_sort_link(self, href: String, is_current: bool) -> Column {
        Column { sort_link: Some(Link::new("", href).with_current(is_current)), ..self }
    }
}

impl Cell {
    pub fn with_detail(self, detail: String) -> Cell {
        Cell { detail, ..self }
    }

    pub fn new_link(text: impl Into<String>, href: String) -> Cell {
        Cell { href: Some(href), ..Cell::from(text.into()) }
    }

    pub fn with_class(self, class: &'static str) -> Cell {
        Cell { class, ..self }
    }

    /// Draws `value` as a bar that fills the cell at `maximum`.
    pub fn with_bar(self, value: f64, maximum: f64) -> Cell {
        Cell { bar_percent: (maximum > 0.0).then(|| (value / maximum * 100.0).clamp(0.0, 100.0)), ..self }
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Cell {
        Cell { text, ..Cell::default() }
    }
}

impl From<&str> for Cell {
    fn from(text: &str) -> Cell {
        text.to_owned().into()
    }
}
