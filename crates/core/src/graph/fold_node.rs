use std::sync::Arc;

use super::fold::fold;
use super::{Node, StaticGraph, ValueId};
use crate::Result;
use crate::backend::Backend;

impl StaticGraph {
    /// Adds the outputs of a node as constants, if all its inputs are. Unlike [`Self::node`], this folds a
    /// `Dequantize` too.
    pub fn fold_node(&mut self, folder: &Arc<dyn Backend>, node: &Node) -> Result<Option<Vec<ValueId>>> {
        if node.inputs.iter().flatten().any(|&input| self.known(input).is_none()) {
            return Ok(None);
        }
        let inputs = node.inputs.iter().map(|input| self.known((*input)?).cloned()).collect();
        let outputs = node.outputs.iter().map(|&output| self.info(output).clone()).collect();
        let folded = fold(folder, node.layer.clone(), inputs, outputs)?;
        Ok(Some(folded.into_iter().map(|constant| self.constant(constant)).collect()))
    }
}
