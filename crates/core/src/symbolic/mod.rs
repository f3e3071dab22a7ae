//! Extents that depend on symbols, so that a graph is lowered and rewritten once for a whole *family* of shapes.
//!
//! The runtime starts a [`Trace`], gives each open dimension a symbol, and builds a graph as it would for one set of
//! shapes. Every [`Extent`] has its *present* value at hand, and so every question about it has an answer. What the
//! answers assume of the symbols is recorded:
//!
//! ```text
//! with length = 7       gives    and records
//! length * 384 / 32     84       the term 12 * length
//! length <= 512         true     the condition length <= 512
//! length.get()          7        the condition length == 7: the extent is now *pinned*
//! ```
//!
//! The trace ends as [`Formulas`]. For other values of the symbols they tell whether all conditions still hold, in
//! which case building the graph again would take the same decisions, and what each extent then is.
//!
//! So code that knows nothing of symbols is still correct: it reads sizes as `usize`, which pins them, and its family
//! has a single member. The events of the `tracing` target `inferrite::pin` tell where that happens. Outside a trace,
//! and so in every backend, all extents are plain numbers.

mod extent;
mod formulas;
mod polynomial;
mod trace;

pub use extent::Extent;
pub(crate) use extent::TermId;
pub use formulas::{Evaluated, Formulas};
pub(crate) use trace::pin_everything;
pub use trace::{Source, Trace};
