//! Finds a file's named metadata, without reading it.

use std::collections::HashMap;
use std::ops::Range;

use inferrite_core::SharedBytes;

use crate::file::ModelFile;
use crate::signature::{EntryPoint, NamedTensor};
use crate::{Error, Options};

/// Where a file's metadata lies, and how the subgraph that it describes relates to the model.
#[derive(Clone, Debug)]
pub struct MetadataPlaces {
    /// The name and the bytes of each entry, such as `TFLITE_METADATA`.
    pub entries: Vec<(String, Range<u64>)>,
    /// The subgraph that [`parse`](crate::parse) reads with the same options.
    pub subgraph: usize,
    /// For each input of that subgraph, its position among the graph's. A signature has an order of its own.
    pub inputs: Vec<Option<usize>>,
    /// The same for the outputs.
    pub outputs: Vec<Option<usize>>,
}

/// Finds the metadata of a file, which may be an [outline](inferrite_core::Backing::outlined_file).
pub fn metadata_places(bytes: &SharedBytes, options: &Options) -> Result<MetadataPlaces, Error> {
    let file = ModelFile::open(bytes, options)?;
    let mut entries = Vec::new();
    for entry in file.iter(file.model.metadata())? {
        let entry = entry?;
        let contents = file.buffer_bytes(entry.buffer()?)?;
        // An empty buffer need not point into the file.
        if !contents.is_empty() {
            let start = (contents.as_ptr().addr() - bytes.as_ptr().addr()) as u64;
            entries.push((file.text(entry.name())?, start..start + contents.len() as u64));
        }
    }
    let entry_point = EntryPoint::choose(&file)?;
    let subgraph = file.subgraph(entry_point.subgraph)?;
    Ok(MetadataPlaces {
        entries,
        subgraph: entry_point.subgraph as usize,
        inputs: positions(file.iter(subgraph.inputs())?, &entry_point.inputs),
        outputs: positions(file.iter(subgraph.outputs())?, &entry_point.outputs),
    })
}

/// Where each of the tensors stands among the ports. One that is listed twice takes its positions in turn.
fn positions(tensors: impl Iterator<Item = i32>, ports: &[NamedTensor]) -> Vec<Option<usize>> {
    let mut unused = HashMap::<i32, Vec<usize>>::new();
    for (position, port) in ports.iter().enumerate().rev() {
        unused.entry(port.index).or_default().push(position);
    }
    tensors.map(|tensor| unused.get_mut(&tensor)?.pop()).collect()
}
