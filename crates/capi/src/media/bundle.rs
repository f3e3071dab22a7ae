//! Files of several models, such as MediaPipe's `.task`.

use std::ffi::{CString, c_char, c_void};
use std::mem::MaybeUninit;

use inferrite_media::bundle::Bundle;

use super::failure;
use crate::pointers::{create_handle, free_handle, item_at, required, slice, text};
use crate::status::{c_string, guard};
use crate::{InferriteEngine, InferriteOptions, InferriteStatus};

/// A file of several models, such as MediaPipe's .task. Any number of threads may use it at once.
pub struct InferriteBundle {
    bundle: Bundle,
    names: Vec<CString>,
}

impl InferriteBundle {
    fn new(bundle: Bundle) -> Self {
        Self { names: bundle.models().iter().map(|name| c_string(name)).collect(), bundle }
    }
}

/// Lists the models in a bundle's file, whose path is in UTF-8.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn inferrite_bundle_open(
    path: *const c_char,
    bundle: Option<&mut MaybeUninit<Option<Box<InferriteBundle>>>>,
) -> InferriteStatus {
    create_handle(bundle, || {
        // SAFETY: the caller keeps the crate's pointer rules.
        let path = required(unsafe { text(path, "path") }?, "path")?;
        let opened = Bundle::open(path).map_err(|error| failure(error.kind(), format!("{path}: {error}")));
        opened.map(InferriteBundle::new)
    })
}

/// Lists the models in a copy of a bundle's contents.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn inferrite_bundle_from_bytes(
    data: *const c_void,
    size: usize,
    bundle: Option<&mut MaybeUninit<Option<Box<InferriteBundle>>>>,
) -> InferriteStatus {
    create_handle(bundle, || {
        // SAFETY: the caller keeps the crate's pointer rules.
        let bytes = unsafe { slice(data.cast::<u8>(), size, "data") }?;
        Bundle::from_bytes(bytes.to_vec())
            .map(InferriteBundle::new)
            .map_err(|error| failure(error.kind(), error))
    })
}

/// Frees a bundle, unless it is NULL. Its engines stay usable.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_bundle_free(bundle: Option<Box<InferriteBundle>>) {
    free_handle(bundle);
}

/// The number of models in a bundle, with those of the bundles within it.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_bundle_model_count(bundle: Option<&InferriteBundle>) -> usize {
    bundle.map_or(0, |bundle| bundle.names.len())
}

/// Gives the name of a model, which is text and no path to open. The string is valid as long as the bundle.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_bundle_model(
    bundle: Option<&InferriteBundle>,
    index: usize,
    name: Option<&mut MaybeUninit<*const c_char>>,
) -> InferriteStatus {
    guard(|| {
        let model = item_at(&required(bundle, "bundle")?.names, index, "model")?;
        required(name, "name")?.write(model.as_ptr());
        Ok(())
    })
}

/// `inferrite_engine_from_bundle`, with the `options_size` of `inferrite_engine_open_sized`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn inferrite_engine_from_bundle_sized(
    bundle: Option<&InferriteBundle>,
    name: *const c_char,
    options: *const InferriteOptions,
    options_size: usize,
    engine: Option<&mut MaybeUninit<Option<Box<InferriteEngine>>>>,
) -> InferriteStatus {
    create_handle(engine, || {
        let bundle = &required(bundle, "bundle")?.bundle;
        // SAFETY: the caller keeps the crate's pointer rules.
        let name = unsafe { text(name, "name") }?;
        // SAFETY: the caller keeps the crate's pointer rules.
        let options = unsafe { InferriteOptions::read(options, options_size)?.to_rust() }?;
        let model = bundle.choose(name).and_then(|name| bundle.model(name, &options.loading));
        InferriteEngine::build(model.map_err(|error| failure(error.kind(), error))?, options)
    })
}
