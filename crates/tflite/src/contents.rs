//! A file's table of contents: its signatures, subgraphs and tensors, as it states them.
//!
//! Nothing is translated, so this works for a model that Inferrite cannot run.

use inferrite_core::{Constant, SharedBytes};

use crate::file::ModelFile;
use crate::schema::{
    LevelFormat, QuantizationDetailsRef, QuantizationRef, SparsityRef, SubgraphRef, TensorRef,
};
use crate::signature::{Signature, read_signatures};
use crate::weights::read_indices;
use crate::{Error, Options, Result};

/// What a file holds, apart from its operators.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Contents {
    /// The functions that it names.
    pub signatures: Vec<Signature>,
    /// Its subgraphs. The first is the model, unless a signature is chosen.
    pub subgraphs: Vec<ListedSubgraph>,
}

/// A subgraph. Its tensors are known by their index in [`Self::tensors`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ListedSubgraph {
    /// Its inputs, outputs, weights and intermediate results.
    pub tensors: Vec<ListedTensor>,
    /// The tensors that it takes.
    pub inputs: Vec<i32>,
    /// The tensors that it gives.
    pub outputs: Vec<i32>,
}

/// A tensor's entry. Its fields are not checked against each other.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ListedTensor {
    /// Its name, which may be empty.
    pub name: String,
    /// The name of its type in lower case, such as `float32`, `int4` or `string`.
    pub element: String,
    /// The shape that the model was converted with.
    pub shape: Vec<i32>,
    /// The same with -1 for each open dimension. It is empty if the file has none.
    pub shape_signature: Vec<i32>,
    /// Whether it is the state of a recurrent operator.
    pub is_variable: bool,
    /// What its integers stand for.
    pub quantization: ListedQuantization,
    /// Which elements are stored, if not all are.
    pub sparsity: Option<ListedSparsity>,
    /// The bytes that the file stores for it.
    pub data: Option<Constant>,
}

/// A tensor's scales and zero points. The lists are empty if it has none, or has them in other tensors.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ListedQuantization {
    /// One for the tensor, or one for each index along [`Self::axis`].
    pub scales: Vec<f32>,
    /// Usually one for each scale.
    pub zero_points: Vec<i64>,
    /// The dimension that several scales belong to.
    pub axis: i32,
    /// How many elements share a scale in blockwise quantization, and otherwise 0.
    pub block_size: i32,
}

/// The layout of a sparse tensor.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ListedSparsity {
    /// The axis of each level. Those within blocks are numbered after the tensor's own.
    pub traversal_order: Vec<i32>,
    /// The axes that are split into blocks.
    pub block_map: Vec<i32>,
    /// The outermost first.
    pub levels: Vec<ListedLevel>,
}

/// One level of a sparse tensor.
#[derive(Clone, Debug)]
pub enum ListedLevel {
    /// It has all of this many indices.
    Dense(i32),
    /// It lists its indices as CSR does.
    Compressed {
        /// Where the indices of each node of the level above start, and where the last end.
        segments: Vec<usize>,
        /// The indices that are stored.
        indices: Vec<usize>,
    },
}

impl Contents {
    /// Reads a file's table of contents.
    pub fn read(bytes: &SharedBytes) -> Result<Self, Error> {
        let options = Options::default();
        let file = ModelFile::open(bytes, &options)?;
        let mut subgraphs = Vec::new();
        for subgraph in file.iter(file.model.subgraphs())? {
            subgraphs.push(read_subgraph(&file, subgraph?)?);
        }
        Ok(Self { signatures: read_signatures(&file)?, subgraphs })
    }
}

fn read_subgraph<'a>(file: &ModelFile<'a>, subgraph: SubgraphRef<'a>) -> Result<ListedSubgraph> {
    file.nodes.charge(1)?;
    let tensors = file.iter(subgraph.tensors())?.map(|tensor| read_tensor(file, tensor?));
    Ok(ListedSubgraph {
        tensors: tensors.collect::<Result<_>>()?,
        inputs: file.list(subgraph.inputs())?,
        outputs: file.list(subgraph.outputs())?,
    })
}

fn read_tensor<'a>(file: &ModelFile<'a>, tensor: TensorRef<'a>) -> Result<ListedTensor> {
    // An entry here is far larger than the one in the file, which many tensors may share.
    file.charge_work(size_of::<ListedTensor>() / size_of::<u64>())?;
    let quantization = tensor.quantization()?.map(|table| read_quantization(file, table)).transpose()?;
    Ok(ListedTensor {
        name: file.text(tensor.name())?,
        element: format!("{:?}", tensor.element()?).to_lowercase(),
        shape: file.list(tensor.shape())?,
        shape_signature: file.list(tensor.shape_signature())?,
        is_variable: tensor.is_variable()?,
        quantization: quantization.unwrap_or_default(),
        sparsity: tensor.sparsity()?.map(|table| read_sparsity(file, table)).transpose()?,
        data: file.buffer(tensor.buffer()?)?,
    })
}

fn read_quantization<'a>(file: &ModelFile<'a>, table: QuantizationRef<'a>) -> Result<ListedQuantization> {
    let block_size = match table.details()? {
        Some(QuantizationDetailsRef::Blockwise(blocks)) => blocks.block_size()?,
        _ => 0,
    };
    Ok(ListedQuantization {
        scales: file.list(table.scales())?,
        zero_points: file.list(table.zero_points())?,
        axis: table.axis()?,
        block_size,
    })
}

fn read_sparsity<'a>(file: &ModelFile<'a>, table: SparsityRef<'a>) -> Result<ListedSparsity> {
    let mut levels = Vec::new();
    for level in file.iter(table.levels())? {
        let level = level?;
        levels.push(match level.format()? {
            LevelFormat::Dense => ListedLevel::Dense(level.dense_size()?),
            LevelFormat::Compressed => ListedLevel::Compressed {
                segments: read_indices(file, level.segments()?)?,
                indices: read_indices(file, level.indices()?)?,
            },
        });
    }
    let traversal_order = file.list(table.traversal_order())?;
    Ok(ListedSparsity { traversal_order, block_map: file.list(table.block_map())?, levels })
}
