//! Damaged models give a result or an error, from reading through planning to a run.

use std::panic::{AssertUnwindSafe, catch_unwind};

use inferrite_runtime::Limits;
use inferrite_tflite::Options;

use crate::notation::Case;
use crate::writer::Field;
use crate::{Result, TOPICS, cases, parse, runner};

const EXTREMES: [i64; 12] = [0, 1, 2, 3, 4, 9, -1, -2, 127, 65_536, i32::MAX as i64, i32::MIN as i64];

struct Random(u64);

impl Random {
    fn below(&mut self, end: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % end.max(1)
    }
}

/// The numbers and lists in a table, at any depth.
fn leaves<'a>(field: &'a mut Field, found: &mut Vec<&'a mut Field>) {
    match field {
        Field::Table(parts) | Field::Tables(parts) => parts.iter_mut().for_each(|part| leaves(part, found)),
        Field::Absent => {}
        leaf => found.push(leaf),
    }
}

/// Mostly keeps the FlatBuffer well formed, so that the damage reaches the operators.
fn damaged(mut model: Field, random: &mut Random) -> Vec<u8> {
    let mut found = Vec::new();
    leaves(&mut model, &mut found);
    for _ in 0..=random.below(3) {
        let (leaf, number) = (random.below(found.len()), EXTREMES[random.below(EXTREMES.len())]);
        match (&mut *found[leaf], random.below(8)) {
            (leaf, 0) => *leaf = Field::Absent,
            (Field::List(count, _), 1) => *count = count.saturating_sub(1),
            (Field::List(_, bytes), _) => {
                let at = 4 * random.below(bytes.len().div_ceil(4));
                bytes[at..].iter_mut().zip((number as i32).to_le_bytes()).for_each(|(old, new)| *old = new);
            }
            (Field::Scalar(bits), 1) => *bits = random.below(210) as u64,
            (leaf, _) => *leaf = Field::int(number),
        }
    }
    let mut file = model.file();
    if random.below(4) == 0 {
        let at = random.below(file.len());
        file[at] ^= 1 << random.below(8);
    }
    file
}

fn run(case: &Case, file: Vec<u8>) -> Result {
    let (memory, nodes) = (1 << 20, 2000);
    let graph = parse(file, &Options { max_nodes: nodes, max_state_bytes: memory, ..Options::default() })?;
    let limits = Limits { memory, nodes, folding: memory, loop_iterations: 20, ..Limits::default() };
    runner(graph, limits)?.run(case.inputs.iter().map(|(name, values)| (name, &values[0])))?;
    Ok(())
}

#[test]
fn damaged_models_never_panic() {
    const COPIES: usize = 100;

    let (mut ran, mut refused, mut panics) = (0, 0, Vec::new());
    for (number, case) in TOPICS.iter().flat_map(|topic| cases(topic)).enumerate() {
        let (model, mut random) = (case.model(), Random(number as u64));
        for copy in (0..COPIES).filter(|_| case.refusal.is_none()) {
            match catch_unwind(AssertUnwindSafe(|| run(&case, damaged(model.clone(), &mut random)))) {
                Ok(Ok(())) => ran += 1,
                Ok(Err(_)) => refused += 1,
                Err(_) => panics.push(format!("copy {copy} of\n{}", case.text)),
            }
        }
    }
    assert!(panics.is_empty(), "{}", panics.join("\n\n"));
    assert!(ran * 10 > refused && refused * 10 > ran, "{ran} ran and {refused} were refused");
}
