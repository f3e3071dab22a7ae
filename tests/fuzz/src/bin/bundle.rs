//! The fuzz target for MediaPipe's bundles: lists the models of each input, and unpacks them.

#![no_main]

use inferrite_media::bundle::Bundle;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    if let Ok(bundle) = Bundle::from_bytes(file.to_vec()) {
        for name in bundle.models() {
            assert_eq!(bundle.choose(Some(name)).ok(), Some(&**name));
            _ = bundle.read(name);
        }
    }
});
