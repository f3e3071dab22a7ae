//! A profile as one web page, which loads nothing else.

use inferrite_core::backend::trace;
use serde_json::json;

use crate::profile::Interval;
use crate::{Ceilings, Profile};

impl Profile {
    /// A page with the timeline of a typical run, a roofline plot and a sortable table.
    pub fn html(&self, title: &str, ceilings: &[Ceilings]) -> String {
        let timeline = self.typical_run().map(|run| {
            let during = |task: &&Interval| (run.span.start..=run.span.end).contains(&task.start);
            self.events(&[run], self.others.iter().filter(|other| other.name == trace::TASK).filter(during))
        });
        let data = json!({ "title": title, "report": self.report(ceilings), "events": timeline.unwrap_or_default() });
        format!(
            include_str!("page.html"),
            style = include_str!("page.css"),
            script = include_str!("page.js"),
            // Without a `<`, no name can end the element that holds it.
            data = data.to_string().replace('<', "\\u003c"),
        )
    }
}
