//! Makes users' text safe to show in a terminal.

use std::fmt::Write;

/// Replaces each character that a terminal would interpret by its JSON escape, so that JSON stays valid.
pub fn escape_control_characters(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        let is_bidi_control = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if is_bidi_control || (character.is_control() && character != '\t') {
            _ = write!(escaped, "\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}
