//! Lets an embedding table and the product that gives the logits share their weights, where a model ties the two.
//!
//! A backend packs a product's weights in an order of its own, in which it can look up a column but has no rows. So the
//! lookup is turned into one of columns. Tables in blocks need none of this: backends pack them for lookups too.

use inferrite_core::layer::Gather;
use inferrite_core::{Constant, ConstantId, Layer, ValueId};

use super::editor::Editor;

/// A lookup of columns is slower than one of rows, which only the memory of a large table repays.
const MIN_TABLE_BYTES: usize = 1 << 20;

/// `gather(table, indices)  =>  move_axis(gather(transpose(table), indices, axis 1))`, if a product multiplies by that
/// transpose. The same elements are picked.
pub fn share_with_products(editor: &mut Editor) {
    let products = Vec::from_iter(editor.nodes.iter().filter_map(|node| {
        let Layer::MatMul(matmul) = node.layer else { return None };
        StoredMatrix::behind(editor.known(node.inputs[1]?)?, matmul.transpose_b)
    }));
    if !products.is_empty() {
        editor.sweep(|editor, y| gather_columns(editor, y, &products));
    }
}

/// A large matrix of floats as the model stores it, before any cast or transpose.
#[derive(PartialEq)]
struct StoredMatrix {
    id: ConstantId,
    /// Whether it has a row for each word of the vocabulary, and not a column.
    has_words_in_rows: bool,
}

impl StoredMatrix {
    fn behind(matrix: &Constant, has_words_in_rows: bool) -> Option<Self> {
        let matrix = matrix.halves().unwrap_or_else(|| matrix.clone());
        let info = matrix.info();
        let is_large = info.rank() == 2 && info.byte_len() >= MIN_TABLE_BYTES;
        (is_large && info.dtype().is_float() && !matrix.is_block_quantized()).then(|| {
            match matrix.untransposed() {
                Some(original) => Self { id: original.id(), has_words_in_rows: !has_words_in_rows },
                None => Self { id: matrix.id(), has_words_in_rows },
            }
        })
    }
}

fn gather_columns(editor: &mut Editor, y: ValueId, products: &[StoredMatrix]) -> Option<ValueId> {
    let (Layer::Gather(Gather::Slices { axis: 0, batch_dims: 0 }), table) = editor.layer_and_input(y)? else {
        return None;
    };
    StoredMatrix::behind(editor.known(table)?, true).filter(|stored| products.contains(stored))?;
    let indices = editor.operand(y, 1)?;
    let columns = editor.transpose(table, &[1, 0])?;
    let picked = editor.add(Gather::Slices { axis: 1, batch_dims: 0 }, [columns, indices])?;
    let last_axis = editor.info(picked).rank() - 1;
    editor.build(|graph| graph.move_axis(picked, 0, last_axis))
}
