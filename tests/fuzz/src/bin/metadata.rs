//! The fuzz target for the metadata of TFLite and ONNX files, and for the files that are packed into them.

#![no_main]

use inferrite::{LoadOptions, Model};
use inferrite_fuzz::LIMITS;
use inferrite_media::metadata::Metadata;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let options = LoadOptions::default().with_limits(LIMITS);
    // The seeds have this signature.
    for options in [options.clone().with_signature("swapped"), options] {
        if let Ok(model) = Model::from_bytes_with(file.to_vec(), &options)
            && let Ok(metadata) = Metadata::of(&model)
        {
            assert_eq!(metadata.inputs.len(), model.inputs().len());
            assert_eq!(metadata.outputs.len(), model.outputs().len());
            for name in metadata.files.iter().take(4) {
                _ = Metadata::read_file(&model, name);
            }
        }
    }
});
