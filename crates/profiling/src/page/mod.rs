//! A profile as one web page, which loads nothing else.
//!
//! `page.html` is a format string for the style, the script and the data. The data is JSON, from which `page.js`
//! draws everything, so Rust writes no name into the markup.

use inferrite_core::backend::trace;
use serde_json::{Value, json};

use crate::{Ceilings, Profile};

impl Profile {
    /// A page with the timeline of a typical run, a roofline plot and a sortable table.
    pub fn html(&self, title: &str, ceilings: &[Ceilings]) -> String {
        let data = json!({ "title": title, "report": self.report(ceilings), "events": self.timeline() });
        format!(
            include_str!("page.html"),
            style = include_str!("page.css"),
            script = include_str!("page.js"),
            // Without a `<`, no name can end the element that holds it.
            data = data.to_string().replace('<', "\\u003c"),
        )
    }

    /// The Chrome trace events of the typical run, and of the pool's tasks during it.
    fn timeline(&self) -> Vec<Value> {
        let Some(run) = self.typical_run() else { return Vec::new() };
        let during_run = run.span.start_ns..=run.span.end_ns;
        self.trace_events(
            &[run],
            self.spans_named(trace::TASK).filter(|task| during_run.contains(&task.start_ns)),
        )
    }
}
