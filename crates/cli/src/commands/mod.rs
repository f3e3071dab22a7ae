//! One public module for each subcommand, with its `Arguments` and its `main`.
//!
//! The doc comments of arguments are the text of `--help`.

pub mod bench;
pub mod compare;
pub mod devices;
mod dot;
mod dump;
#[cfg(feature = "generate")]
pub mod generate;
pub mod inspect;
mod json;
#[cfg(feature = "media")]
mod metadata_table;
pub mod profile;
pub mod run;
