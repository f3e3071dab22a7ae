//! Metadata, bundles and camera frames, from the crate `inferrite-media`.

mod bundle;
mod converter;
mod frame;
mod metadata;

pub use bundle::*;
pub use converter::*;
pub use frame::*;
use inferrite::ErrorKind;
pub use metadata::*;

use crate::status::Failure;

/// A failure with the status that the engine's errors of this kind have.
fn failure(kind: ErrorKind, message: impl ToString) -> Failure {
    inferrite::core::Error::new(kind, message.to_string()).into()
}
