//! A row of headline numbers.

use askama::Template;

use crate::query::Change;

#[derive(Template)]
#[template(path = "components/stats.html")]
pub struct StatPanel(pub Vec<Stat>);

pub struct Stat {
    label: &'static str,
    value: String,
    /// A short definition or a secondary value.
    note: String,
    href: Option<String>,
    change: Option<ChangeBadge>,
}

struct ChangeBadge {
    text: String,
    class: &'static str,
}

/// Determines the color of a change.
#[derive(Clone, Copy)]
pub enum Polarity {
    HigherIsBetter,
    LowerIsBetter,
    Neutral,
}

impl Stat {
    pub fn new(label: &'static str, value: impl Into<String>, note: impl Into<String>) -> Stat {
        Stat { label, value: value.into(), note: note.into(), href: None, change: None }
    }

    pub fn with_link(self, href: String) -> Stat {
        Stat { href: Some(href), ..self }
    }

    /// Shows the change from the previous period as a percentage.
    pub fn with_change(self, change: Option<Change>, polarity: Polarity) -> Stat {
        let Some(change) = change else { return self };
        let magnitude = change.magnitude.map_or("new".into(), |fraction| format!("{:.0}%", fraction * 100.0));
        Stat { change: Some(ChangeBadge::new(change.sign.into(), &magnitude, polarity)), ..self }
    }

    /// Shows the change of a share in percentage points.
    pub fn with_share_difference(self, difference: Option<f64>, polarity: Polarity) -> Stat {
        let Some(difference) = difference else { return self };
        let magnitude = format!("{:.1} pts", difference.abs() * 100.0);
        Stat { change: Some(ChangeBadge::new(difference, &magnitude, polarity)), ..self }
    }
}

impl ChangeBadge {
    /// Only the sign of `direction` is used.
    fn new(direction: f64, magnitude: &str, polarity: Polarity) -> ChangeBadge {
        if direction == 0.0 {
            return ChangeBadge { text: magnitude.into(), class: "" };
        }
        let is_increase = direction > 0.0;
        let class = match (polarity, is_increase) {
            (Polarity::Neutral, _) => "",
            (Polarity::HigherIsBetter, true) | (Polarity::LowerIsBetter, false) => "good",
            (Polarity::HigherIsBetter, false) | (Polarity::LowerIsBetter, true) => "bad",
        };
        ChangeBadge { text: format!("{} {magnitude}", if is_increase { "↑" } else { "↓" }), class }
    }
}
