use std::fmt;

use tracing::field::{Field, Visit};

/// The fields of a span or event, by name. An absent one reads as zero or as empty.
#[derive(Default)]
pub(crate) struct Fields {
    numbers: Vec<(&'static str, u64)>,
    texts: Vec<(&'static str, String)>,
}

impl Fields {
    pub fn number(&self, name: &str) -> u64 {
        self.numbers.iter().find(|field| field.0 == name).map_or(0, |field| field.1)
    }

    pub fn text(&self, name: &str) -> String {
        self.texts.iter().find(|field| field.0 == name).map(|field| field.1.clone()).unwrap_or_default()
    }

    pub fn list(&self, name: &str) -> Vec<String> {
        self.text(name).split("; ").filter(|item| !item.is_empty()).map(Into::into).collect()
    }
}

impl Visit for Fields {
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
