//! ONNX wires its nodes together by name. A scope says what the names in one graph or function body mean.

use std::collections::HashMap;

use inferrite_core::{ValueId, ensure, invalid};

use super::narrow::NarrowValues;
use crate::{Result, proto};

/// The attributes of a function call, by the names that the function gives them.
pub(super) type Arguments<'a> = HashMap<&'a str, &'a proto::Attribute>;

/// The names of one graph or function body. It has no parent to look into: a subgraph gets the outer values that it
/// uses as extra inputs, and a function sees only its own.
pub struct Scope<'a> {
    /// `None` is an optional input that a function's caller left out.
    pub(super) values: HashMap<&'a str, Option<ValueId>>,
    /// Which values of the graph that its layers go into are narrower than a byte.
    pub narrow: &'a NarrowValues,
    /// Those of the innermost function call around this scope.
    pub(super) arguments: &'a Arguments<'a>,
    /// The version of the standard operator set, which a function may choose for itself.
    pub(super) opset: i64,
    /// The number of subgraphs and function calls around this scope.
    pub(super) depth: usize,
    /// Whether its layers go into a subgraph. A function's go wherever its caller's do.
    pub in_subgraph: bool,
    /// Whether it is a function's body, or a subgraph in one.
    pub(super) in_function: bool,
}

impl<'a> Scope<'a> {
    pub(super) fn define(&mut self, name: &'a str, value: Option<ValueId>) -> Result<()> {
        ensure!(self.values.insert(name, value).is_none(), "{name:?} is defined twice");
        Ok(())
    }

    /// The value of a node's input. The empty name stands for one that is left out.
    pub(super) fn optional_value(&self, name: &str) -> Result<Option<ValueId>> {
        if name.is_empty() {
            return Ok(None);
        }
        Ok(*self.values.get(name).ok_or_else(|| invalid!("{name:?} is not defined"))?)
    }

    pub(super) fn value(&self, name: &str) -> Result<ValueId> {
        Ok(self.optional_value(name)?.ok_or_else(|| invalid!("{name:?} has no value"))?)
    }
}
