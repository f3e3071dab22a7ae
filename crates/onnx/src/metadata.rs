//! Finds what a file says of itself, without decoding its graph.

use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;

use crate::outline::Field;

// The numbers of fields in ONNX's `ModelProto`, and in the entries of its `metadata_props`.
const PRODUCER_NAME: u64 = 2;
const PRODUCER_VERSION: u64 = 3;
const DOC_STRING: u64 = 6;
const METADATA_PROPS: u64 = 14;
const KEY: u64 = 1;
const VALUE: u64 = 2;

/// Real files have a few dozen properties, with names of a few words.
const MAX_PROPERTIES: usize = 4096;
const MAX_KEY_BYTES: u64 = 1024;

/// Where a file's metadata lies. What is absent has an empty range.
#[derive(Clone, Debug, Default)]
pub struct MetadataPlaces {
    /// The name of the program that wrote it.
    pub producer_name: Range<u64>,
    /// The version of that program.
    pub producer_version: Range<u64>,
    /// The description of the model.
    pub doc_string: Range<u64>,
    /// The key and the value of each of its `metadata_props`.
    pub properties: Vec<(String, Range<u64>)>,
}

/// Finds the metadata of a file. It skips the graph, and so reads no weights.
pub fn metadata_places(file: &mut (impl Read + Seek)) -> io::Result<MetadataPlaces> {
    let mut places = MetadataPlaces::default();
    let mut rest = 0..file.seek(SeekFrom::End(0))?;
    while !rest.is_empty() {
        let Field { number, contents } = Field::read(file, rest.clone())?;
        rest.start = contents.end;
        match number {
            PRODUCER_NAME => places.producer_name = contents,
            PRODUCER_VERSION => places.producer_version = contents,
            DOC_STRING => places.doc_string = contents,
            METADATA_PROPS if places.properties.len() == MAX_PROPERTIES => {
                return Err(io::Error::other(format!("there are more than {MAX_PROPERTIES} metadata_props")));
            }
            METADATA_PROPS => places.properties.push(read_property(file, contents)?),
            _ => {}
        }
    }
    Ok(places)
}

fn read_property(file: &mut (impl Read + Seek), mut rest: Range<u64>) -> io::Result<(String, Range<u64>)> {
    let mut key = 0..0;
    let mut value = 0..0;
    while !rest.is_empty() {
        let Field { number, contents } = Field::read(file, rest.clone())?;
        rest.start = contents.end;
        match number {
            KEY => key = contents,
            VALUE => value = contents,
            _ => {}
        }
    }
    if key.end - key.start > MAX_KEY_BYTES {
        return Err(io::Error::other(format!(
            "a key of metadata_props is longer than {MAX_KEY_BYTES} bytes"
        )));
    }
    let mut name = vec![0; (key.end - key.start) as usize];
    file.seek(SeekFrom::Start(key.start))?;
    file.read_exact(&mut name)?;
    Ok((String::from_utf8_lossy(&name).into(), value))
}
