//! Property tests: random layers and networks on every backend against the reference backend, and graphs
//! after the runtime's rewrites against the same graphs before.
//!
//! Names hold the backend and the family, so `cargo test -p inferrite-tests simd::conv` picks some. Tests are
//! seeded, and read no files. `PROPTEST_CASES` sets the number of cases in each family, and
//! `PROPTEST_RNG_SEED` picks other ones.

#![cfg(test)]
#![deny(unsafe_code)]

mod backends;
mod engines;
mod harness;
#[cfg(feature = "simd")]
mod history;
#[cfg(feature = "simd")]
mod hostile;
mod layers;
mod networks;
#[cfg(feature = "simd")]
mod outliers;
mod rewrites;
#[cfg(feature = "opencl")]
mod shared_device;
mod subjects;
