use crate::domain::{BillableItem, TokenClass};

/// An index into the palette of `style.css`, which maps the class `cN` and the SVG color `#0000NN` to a variable.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Color(pub u8);

impl Color {
    pub const TRANSPARENT: Color = Color(0);
    const WEB_SEARCH: Color = Color(6);
    pub const ACCENT: Color = Color(7);
    pub const MUTED: Color = Color(8);
    pub const ALERT: Color = Color(9);
    /// For series that are not a billable item.
    pub const CATEGORICAL: [Color; 5] = [Color(10), Color(11), Color(12), Color(13), Color(14)];

    pub fn from_token_class(class: TokenClass) -> Color {
        Color(class as u8 + 1)
    }

    pub fn from_item(item: BillableItem) -> Color {
        match item {
            BillableItem::Tokens(class) => Color::from_token_class(class),
            BillableItem::WebSearch => Color::WEB_SEARCH,
        }
    }
}
