//! Draws a prompt from left to right, to scale by tokens.

use askama::Template;

use super::color::Color;
use crate::{domain::Section, export::human, query::PromptComposition};

#[derive(Template)]
#[template(path = "components/prompt_diagram.html")]
pub struct PromptDiagram {
    title: &'static str,
    sections: Vec<Span>,
    token_classes: Vec<Span>,
    breakpoints: Vec<Rule>,
    first_difference: Option<Rule>,
}

/// A rectangle in one of the diagram's two rows.
struct Span {
    x_percent: f64,
    width_percent: f64,
    color: Color,
    text: String,
}

/// A vertical line across both rows.
struct Rule {
    x_percent: f64,
    text: String,
}

impl PromptDiagram {
    pub fn new(prompt: &PromptComposition) -> PromptDiagram {
        let to_percent = |tokens: u64| tokens as f64 * 100.0 / prompt.prompt_tokens.max(1) as f64;
        let mut sections = Vec::new();
        for entry in &prompt.sections {
            let (name, color) = match entry.section {
                Section::Tools => ("Tools", Color::CATEGORICAL[0]),
                Section::System => ("System", Color::CATEGORICAL[1]),
                Section::Messages => ("Messages", Color::CATEGORICAL[2]),
            };
            let text = format!("{name}: ≈{}", human::format_count(entry.tokens));
            append_span(&mut sections, to_percent(entry.tokens), color, text);
        }
        let mut token_classes = Vec::new();
        for entry in &prompt.token_classes {
            let text = format!("{}: {}", entry.class.get_title(), human::format_count(entry.tokens));
            append_span(&mut token_classes, to_percent(entry.tokens), Color::from_token_class(entry.class), text);
        }
        let breakpoints = prompt.breakpoints.iter().map(|breakpoint| Rule {
            x_percent: to_percent(breakpoint.token_offset),
            text: format!("Breakpoint after {}, {}", breakpoint.path, breakpoint.ttl),
        });
        PromptDiagram {
            title: if prompt.is_after_summary { "Prompt after the summary" } else { "Prompt" },
            sections,
            token_classes,
            breakpoints: breakpoints.collect(),
            first_difference: prompt.first_difference.as_ref().map(|block| Rule {
                x_percent: to_percent(block.token_offset),
                text: format!("Departs from the call before at {}", block.path),
            }),
        }
    }
}

fn append_span(row: &mut Vec<Span>, width_percent: f64, color: Color, text: String) {
    let x_percent = row.last().map_or(0.0, |last| last.x_percent + last.width_percent);
    row.push(Span { x_percent, width_percent, color, text });
}
