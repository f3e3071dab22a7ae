//! Reads the fields of a `tracing` event, which `tracing` hands over only one by one, to a visitor.

use std::fmt;

use tracing::field::{Field, Visit};

/// The fields of an event, by name. An absent one reads as zero or as empty.
#[derive(Default)]
pub(crate) struct EventFields {
    numbers: Vec<(&'static str, u64)>,
    texts: Vec<(&'static str, String)>,
}

impl EventFields {
    pub fn number(&self, name: &str) -> u64 {
        self.numbers.iter().find(|(field, _)| *field == name).map_or(0, |(_, number)| *number)
    }

    pub fn text(&self, name: &str) -> String {
        self.texts.iter().find(|(field, _)| *field == name).map(|(_, text)| text.clone()).unwrap_or_default()
    }

    /// The items of a field that joins several with `; `.
    pub fn list(&self, name: &str) -> Vec<String> {
        self.text(name).split("; ").filter(|item| !item.is_empty()).map(Into::into).collect()
    }
}

impl Visit for EventFields {
    fn record_u64(&mut self, field: &Field, value: u64) {
        self.numbers.push((field.name(), value));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.texts.push((field.name(), value.into()));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.texts.push((field.name(), format!("{value:?}")));
    }
}
