//! The fuzz target for files of labels, in all their forms.

#![no_main]

use inferrite_media::labels::Labels;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    if let Ok(labels) = Labels::parse(file) {
        for classes in labels.len() - 1..=labels.len() + 1 {
            let names = labels.for_classes(classes).unwrap_or_default();
            assert!(names.keys().all(|&class| class < classes));
        }
    }
});
