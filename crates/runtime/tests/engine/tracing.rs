//! What a subscriber hears.

use std::fmt::{Debug, Write};
use std::sync::Mutex;

use ::tracing::field::Field;
use ::tracing::span::{Attributes, Id, Record};
use ::tracing::{Event, Metadata, Subscriber};
use inferrite_core::layer::{BinaryOp, UnaryOp};

use crate::fake::Fake;
use crate::*;

/// A line for each span and event.
#[derive(Default)]
struct Lines(Mutex<Vec<String>>);

impl Lines {
    fn add(&self, name: &str, record: impl FnOnce(&mut dyn ::tracing::field::Visit)) {
        let mut line = name.to_owned();
        record(&mut |field: &Field, value: &dyn Debug| write!(line, " {field}={value:?}").unwrap());
        self.0.lock().unwrap().push(line);
    }
}

impl Subscriber for Lines {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == inferrite_core::backend::trace::TARGET
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        self.add(span.metadata().name(), |visitor| span.record(visitor));
        Id::from_u64(1)
    }

    fn event(&self, event: &Event<'_>) {
        self.add(event.metadata().name(), |visitor| event.record(visitor));
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[test]
fn one_id_links_a_workload_to_its_layers_runs_and_kernels() -> Result<()> {
    let graph = function(&[2], |b, x| {
        let sum = b.layer(BinaryOp::Add, [x, x]);
        b.layer(UnaryOp::RELU6, [sum])
    });
    // With one subscriber alone, `tracing` asks whichever thread first meets a span whether it is wanted.
    let _second = ::tracing::Dispatch::new(Lines::default());
    let lines = Arc::new(Lines::default());
    let description = ::tracing::subscriber::with_default(lines.clone(), || {
        let fake = Fake { chain: 2, ..Fake::device(|_| true) };
        on(&graph, &[fake.shared()])?.runner().describe([("x", &noise(&[2]))])
    })?;
    let heard =
        lines.0.lock().unwrap().join("\n").replace(&format!("id={}", description.workloads[0].id.0), "ID");
    let expected = [
        "plan",
        "replay",
        "rewrite",
        "prepare ID",
        "build",
        concat!(
            r#"created ID op="Add+Clamp" descriptor="Add; Clamp(min: 0.0, max: 6.0)" "#,
            r#"inputs="f32[2]" outputs="f32[2]" "#,
            r#"backend="device" algorithm="borrowed" instruction_set="none" arithmetic="f32" flops=4 bytes=16"#
        ),
        r#"layer ID op="Add""#,
        r#"layer ID op="Clamp""#,
        r#"parameter ID name="min" value="0.0""#,
        r#"parameter ID name="max" value="6.0""#,
        r#"origin ID index=0 name="Add_0" op="Add""#,
        r#"origin ID index=1 name="Clamp_1" op="Clamp""#,
        "run",
        "bind",
        "upload bytes=8",
        "workload ID",
        "download bytes=8",
        concat!(
            r#"kernel ID backend="device" name="fake" queued_ns=1 start_ns=2 end_ns=3 "#,
            r#"global_size="8x2x1" local_size="4x1x1""#
        ),
    ];
    assert_eq!(heard, expected.join("\n"));
    Ok(())
}
