//! Which subgraph is the model, and what its inputs and outputs are called.

use std::collections::HashSet;

use crate::file::{File, entry};
use crate::schema::NamedTensorRef;
use crate::{Error, Result};

/// Names, each with the index of its tensor.
type Ports = Vec<(String, i32)>;

pub struct Signature {
    pub subgraph: i32,
    pub inputs: Ports,
    pub outputs: Ports,
}

impl Signature {
    pub fn choose(file: &File) -> Result<Self> {
        let Some(wanted) = &file.options.signature else {
            let main = file.subgraph(0)?;
            let name = |index: i32| file.text(entry(main.tensors(), index.into(), "tensor")?.name());
            let ports = |tensors| distinct(file.tables(tensors)?.map(|index| Ok((name(index)?, index))));
            return Ok(Self { subgraph: 0, inputs: ports(main.inputs())?, outputs: ports(main.outputs())? });
        };
        let port =
            |named: planus::Result<NamedTensorRef>| Ok((file.text(named?.name())?, named?.tensor()? as i32));
        let mut known = Vec::new();
        for signature in file.tables(file.model.signatures())? {
            let signature = signature?;
            let key = file.text(signature.key())?;
            if key == *wanted {
                return Ok(Self {
                    subgraph: signature.subgraph()? as i32,
                    inputs: distinct(file.tables(signature.inputs())?.map(port))?,
                    outputs: distinct(file.tables(signature.outputs())?.map(port))?,
                });
            }
            known.push(key);
        }
        Err(Error::UnknownSignature { wanted: wanted.clone(), known })
    }
}

/// Callers go by names, which a file may have stripped or repeated. Those get their position appended.
fn distinct(ports: impl Iterator<Item = Result<(String, i32)>>) -> Result<Ports> {
    let mut taken = HashSet::new();
    let rename = |(position, port): (usize, Result<(String, i32)>)| {
        let (mut name, tensor) = port?;
        if name.is_empty() {
            name = format!("tensor_{tensor}");
        }
        while !taken.insert(name.clone()) {
            name = format!("{name}_{position}");
        }
        Ok((name, tensor))
    };
    ports.enumerate().map(rename).collect()
}
