//! Pretrained models from file to answer, on the SIMD and the reference backend.
//!
//! Each answer must make sense, and but for speech must match what the format's own engine gave when `record.py` ran. The models
//! are downloaded on first use, so these tests are ignored unless `cargo xtask test pretrained` runs them.

mod faces;
mod sentences;
mod speech;

/// Each is tested alone, with no fallback, so it must run every layer itself.
const BACKENDS: [&str; 2] = ["simd", "reference"];

/// The greatest difference between corresponding values, or NaN if there is one.
fn distance(found: &[f32], expected: &[f32]) -> f32 {
    assert_eq!(found.len(), expected.len());
    let differences = found.iter().zip(expected).map(|(found, expected)| (found - expected).abs());
    differences.max_by(f32::total_cmp).unwrap_or(0.0)
}
