//! The signatures of a TFLite model, in one engine and one runner.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use crate::engine::Origin;
use crate::pointers::{create_handle, item_at, required, text};
use crate::status::guard;
use crate::{InferriteEngine, InferriteRunner, InferriteStatus};

/// The number of signatures that the model has. Only TFLite models have any.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_engine_signature_count(engine: Option<&InferriteEngine>) -> usize {
    engine.map_or(0, |engine| engine.signatures.len())
}

/// Gives the name of a signature. The string is valid as long as the engine.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_engine_signature(
    engine: Option<&InferriteEngine>,
    index: usize,
    key: Option<&mut MaybeUninit<*const c_char>>,
) -> InferriteStatus {
    guard(|| {
        let signature = item_at(&required(engine, "engine")?.signatures, index, "signature")?;
        required(key, "key")?.write(signature.as_ptr());
        Ok(())
    })
}

/// Makes another handle for an engine, which describes the inputs, outputs and states of a signature, and whose
/// runners start with it selected. A `key` of NULL is what the engine was opened with.
///
/// The two share their weights and threads. Each must be freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn inferrite_engine_for_signature(
    engine: Option<&InferriteEngine>,
    key: *const c_char,
    signature: Option<&mut MaybeUninit<Option<Box<InferriteEngine>>>>,
) -> InferriteStatus {
    create_handle(signature, || {
        // SAFETY: the caller keeps the crate's pointer rules.
        let key = unsafe { text(key, "key") }?;
        let InferriteEngine { engine, queue, origin, .. } = required(engine, "engine")?;
        let origin = Origin { other_signature: key.map(String::from), ..origin.clone() };
        Ok(InferriteEngine::new(engine.signature(key)?, queue.clone(), origin))
    })
}

/// Makes a runner's following runs those of a signature. A `key` of NULL is what its engine was opened with.
///
/// A runner's signatures share the states that have the same name. The last run's outputs stay valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn inferrite_runner_select(
    runner: Option<&mut InferriteRunner>,
    key: *const c_char,
) -> InferriteStatus {
    guard(|| {
        // SAFETY: the caller keeps the crate's pointer rules.
        let key = unsafe { text(key, "key") }?;
        required(runner, "runner")?.runner.select(key)?;
        Ok(())
    })
}
