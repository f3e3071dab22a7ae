//! One module for each subcommand.

pub mod bench;
pub mod compare;
pub mod devices;
mod dot;
mod dump;
pub mod inspect;
pub mod profile;
pub mod run;
