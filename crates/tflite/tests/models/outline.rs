//! A model is read from a copy without its weights, which then come from the file.

use std::io::Cursor;
use std::sync::Arc;

use inferrite_core::{Backing, SharedBytes, WeightFile};
use inferrite_tflite::{Options, weight_ranges};

use crate::{Result, check, valid_cases};

/// The whole file, as it would lie on a disk.
struct WholeFile(Vec<u8>);

impl WeightFile for WholeFile {
    fn read_at(&self, offset: usize, buffer: &mut [u8]) -> inferrite_core::Result<()> {
        buffer.copy_from_slice(&self.0[offset..][..buffer.len()]);
        Ok(())
    }
}

/// What a loader gives the parser: the file's bytes with zeros in place of its weights, and the file itself.
struct OutlinedBytes {
    bytes: Vec<u8>,
    file: Arc<WholeFile>,
}

impl Backing for OutlinedBytes {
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
    for case in valid_cases() {
        let file = case.model().file();
        let mut bytes = file.clone();
        for range in weight_ranges(&mut Cursor::new(&file), 1)? {
            bytes[range.start as usize..range.end as usize].fill(0);
            left_out += 1;
        }
        let outline = SharedBytes::new(OutlinedBytes { bytes, file: Arc::new(WholeFile(file)) });
        let graph = inferrite_tflite::parse(outline, &Options::default())?;
        check(&case, graph).map_err(|error| format!("{}\n=> {error}", case.text))?;
    }
    assert!(left_out > 100, "only {left_out} buffers were found");
    Ok(())
}
