//! Everything that is done to a frame for one input.
#![allow(unused)]

use std::fmt;

use inferrite::{Model, Port, Tensor, TensorInfo};

use super::{Error, Frame, Options, Placement, Size};
use crate::metadata::Metadata;

/// Turns frames into one input of a model. It is `Send` and `Sync`.
#[derive(Clone)]
pub struct Converter {
    info: TensorInfo,
}

impl Converter {
    /// For an input whose model has no metadata, or whose metadata is to be ignored.
    pub fn new(port: &Port, options: &Options) -> Result<Self, Error> {
        todo!()
    }

    /// For a model's input at a position. What the options leave open comes from the metadata.
    pub fn for_input(
        model: &Model,
        index: usize,
        metadata: &Metadata,
        options: &Options,
    ) -> Result<Self, Error> {
        todo!()
    }

    /// The type and shape of the tensor that a frame becomes.
    pub fn info(&self) -> &TensorInfo {
        &self.info
    }

    /// The width and height of the input.
    pub fn size(&self) -> Size {
        todo!()
    }

    /// Writes a frame into a tensor of the type and shape of [`info`](Self::info).
    pub fn convert(&mut self, frame: &Frame<'_>, input: &mut Tensor) -> Result<Placement, Error> {
        todo!()
    }

    /// Writes a frame into exactly `info().byte_len()` bytes, of any alignment.
    pub fn convert_to_bytes(&mut self, frame: &Frame<'_>, input: &mut [u8]) -> Result<Placement, Error> {
        todo!()
    }
}

impl fmt::Display for Converter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        todo!()
    }
}
