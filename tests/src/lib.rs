//! Property tests: random layers on every backend against the reference backend.
//!
//! Tests are named `backend::family`, so `cargo test -p inferrite-tests simd::conv` picks some. They are
//! seeded, and read no files. `PROPTEST_CASES` sets the number of cases in each family, and
//! `PROPTEST_RNG_SEED` picks other ones.

#![cfg(test)]
#![forbid(unsafe_code)]

mod backends;
mod harness;
mod layers;
mod subjects;
