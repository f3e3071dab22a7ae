//! Answers as tables, for people to read.

use inferrite_media::answer::{Answer, Bounds, Class, Object, Segment};
use inferrite_profiling::Table;

use super::NamedOutputs;
use crate::recording::TimeSpan;
use crate::summary::first_values;

/// A table for an answer, or one for each list of scores, under a title if there are several.
pub fn tables(answer: &Answer) -> String {
    match answer {
        Answer::Classes(classes) if classes.is_empty() => "no class reaches the threshold\n".into(),
        Answer::Classes(classes) => class_tables(classes),
        Answer::Objects(objects) if objects.is_empty() => "no object reaches the threshold\n".into(),
        Answer::Objects(objects) => labelled_table(
            &[">class", ">score", ">left", ">top", ">right", ">bottom"],
            objects.iter().map(object_row),
        ),
        Answer::Mask(mask) => labelled_table(&[">class", ">share"], mask.segments().iter().map(segment_row)),
        _ => unreachable!("the command and the library are released together"),
    }
}

/// A result's cells, and its label.
type Row<'a> = (Vec<String>, Option<&'a str>);

fn class_tables(classes: &[Class]) -> String {
    let table = |list: &[Class]| {
        let headings: &[_] =
            if list[0].softmax.is_some() { &[">class", ">score", ">softmax"] } else { &[">class", ">score"] };
        labelled_table(headings, list.iter().map(class_row))
    };
    let with_title = |list: &[Class]| match &list[0] {
        Class { output, row: Some(row), .. } => format!("{output:?}, row {row}\n{}", table(list)),
        Class { output, .. } => format!("{output:?}\n{}", table(list)),
    };
    let lists: Vec<_> = classes.chunk_by(|a, b| a.output == b.output && a.row == b.row).collect();
    match lists[..] {
        [only] => table(only),
        _ => lists.into_iter().map(with_title).collect::<Vec<_>>().join("\n"),
    }
}

fn class_row(Class { class, score, softmax, label, .. }: &Class) -> Row<'_> {
    let cells = [class.to_string(), format!("{score:.4}")].into_iter().chain(softmax.map(percent));
    (cells.collect(), label.as_deref())
}

fn object_row(Object { class, score, bounds, label, .. }: &Object) -> Row<'_> {
    let Bounds { left, top, right, bottom } = bounds;
    let sides = [left, top, right, bottom].map(|side| format!("{side:.0}"));
    ([class.to_string(), format!("{score:.4}")].into_iter().chain(sides).collect(), label.as_deref())
}

fn segment_row(Segment { class, share, label, .. }: &Segment) -> Row<'_> {
    (vec![class.to_string(), percent(*share)], label.as_deref())
}

fn percent(share: f32) -> String {
    format!("{:.1}%", share * 100.0)
}

/// A table with a last column for the labels, if there are any. They come last because they may be long.
fn labelled_table<'a>(headings: &[&str], rows: impl Iterator<Item = Row<'a>> + Clone) -> String {
    let label_heading = rows.clone().any(|(_, label)| label.is_some()).then_some("label");
    let mut table = Table::new(&[headings, label_heading.as_slice()].concat());
    for (cells, label) in rows {
        table.row(cells.iter().map(String::as_str).chain(label));
    }
    table.to_string()
}

/// The table of a recording, which is printed window by window. Its cells are padded so that the windows line up.
#[derive(Default)]
pub struct Timeline {
    /// Those that were printed last.
    headings: Vec<&'static str>,
}

impl Timeline {
    /// The lines for one window: its classes, or else the first values of each output.
    pub fn lines(&mut self, span: TimeSpan, answer: Option<&Answer>, outputs: &NamedOutputs<'_>) -> String {
        let times = [span.start, span.end].map(|seconds| format!("{seconds:8.3}"));
        let mut headings = vec![">start", ">end"];
        let mut table;
        if let Some(Answer::Classes(classes)) = answer {
            let has_outputs = outputs.len() > 1;
            let has_rows = self.headings.contains(&">row") || classes.iter().any(|class| class.row.is_some());
            headings.extend(has_outputs.then_some("output").into_iter().chain(has_rows.then_some(">row")));
            headings.extend([">class", ">score", "label"]);
            table = Table::new(&headings);
            for Class { output, row, class, score, softmax, label, .. } in classes {
                let output = has_outputs.then_some(output);
                let row = has_rows.then(|| row.unwrap_or(0).to_string());
                let cells = [class.to_string(), format!("{:.4}", softmax.unwrap_or(*score))];
                table.row(times.iter().chain(output).chain(&row).chain(&cells).chain(label));
            }
        } else {
            headings.extend(["output", "values"]);
            table = Table::new(&headings);
            for &(name, tensor) in outputs {
                table.row(times.iter().chain(&[name.into(), first_values(tensor)]));
            }
        }
        let text = table.to_string();
        let (_, rows) = text.split_once('\n').unwrap_or_default();
        if rows.is_empty() || self.headings == headings {
            return rows.into();
        }
        self.headings = headings;
        text
    }
}
