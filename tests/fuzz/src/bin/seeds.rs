//! Makes seeds of ONNX test cases: `seeds CORPUS CASES...`, where each of `CASES` is a folder of cases laid out
//! as ONNX's node tests are.
//!
//! A case gives two seeds. One declares all its inputs, and the other stores all but the first, as a real model
//! stores its weights, shapes and axes.

use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};

use inferrite_fuzz::onnx::{declaration, proto};
use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    let mut folders = std::env::args_os().skip(1).map(PathBuf::from);
    let corpus = folders.next().ok_or("usage: seeds CORPUS CASES...")?;
    for cases in folders {
        for case in fs::read_dir(cases)? {
            let case = case?;
            for (variant, seed) in seeds(&case.path()).into_iter().flatten().enumerate() {
                fs::write(corpus.join(format!("{}-{variant}", case.file_name().display())), seed)?;
            }
        }
    }
    Ok(())
}

/// A case's two seeds, or `None` if its inputs are not all tensors.
fn seeds(case: &Path) -> Option<[Vec<u8>; 2]> {
    let mut model = proto::Model::decode(&*fs::read(case.join("model.onnx")).ok()?).ok()?;
    let graph = model.graph.as_mut()?;
    let read = |(index, input): (usize, &proto::ValueInfo)| {
        let bytes = fs::read(case.join(format!("test_data_set_0/input_{index}.pb"))).ok()?;
        Some(proto::Tensor { name: input.name.clone(), ..proto::Tensor::decode(&*bytes).ok()? })
    };
    let tensors: Vec<_> = graph.input.iter().enumerate().map(read).collect::<Option<_>>()?;
    graph.input = tensors.iter().map(declaration).collect();
    graph.output.iter_mut().for_each(|output| output.r#type = None);
    let all_declared = model.encode_to_vec();

    let graph = model.graph.as_mut()?;
    graph.input.truncate(1);
    graph.initializer.extend(tensors.into_iter().skip(1));
    Some([all_declared, model.encode_to_vec()])
}
