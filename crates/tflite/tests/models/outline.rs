//! A model is read from a copy without its weights, which then come from the file.

use std::io::Cursor;
use std::sync::Arc;

use inferrite_core::{Backing, SharedBytes, WeightFile};
use inferrite_tflite::{Options, weight_ranges};

use crate::{Result, TOPICS, cases, check};

struct File(Vec<u8>);

impl WeightFile for File {
    fn read_at(&self, offset: usize, buffer: &mut [u8]) -> inferrite_core::Result<()> {
        buffer.copy_from_slice(&self.0[offset..][..buffer.len()]);
        Ok(())
    }
}

struct Outline {
    bytes: Vec<u8>,
    file: Arc<File>,
}

impl Backing for Outline {
    fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    fn outlined_file(&self) -> Option<Arc<dyn WeightFile>> {
        Some(self.file.clone())
    }
}

#[test]
fn every_case_has_its_answer_without_its_buffers() -> Result {
    let mut left_out = 0;
    for case in TOPICS.iter().flat_map(|topic| cases(topic)).filter(|case| case.refusal.is_none()) {
        let file = case.model().file();
        let mut bytes = file.clone();
        for range in weight_ranges(&mut Cursor::new(&file), 1)? {
            bytes[range.start as usize..range.end as usize].fill(0);
            left_out += 1;
        }
        let outline = SharedBytes::new(Outline { bytes, file: Arc::new(File(file)) });
        let graph = inferrite_tflite::parse(outline, &Options::default())?;
        check(&case, graph).map_err(|error| format!("{}\n=> {error}", case.text))?;
    }
    assert!(left_out > 100, "only {left_out} buffers were found");
    Ok(())
}
