//! The crate, from outside.

mod bundle;
mod labels;
mod metadata;
mod model_files;
mod mutation;
