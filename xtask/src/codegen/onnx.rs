//! The Rust types for ONNX's protobuf messages, which prost makes from the trimmed schema in `crates/onnx/proto`.

use anyhow::Result;

use crate::GeneratedFile;

pub fn generate() -> Result<GeneratedFile> {
    let schema = protox::compile(["onnx.proto"], [xtask::root().join("crates/onnx/proto")])?;
    let out = xtask::target_dir().join("codegen");
    std::fs::create_dir_all(&out)?;
    let mut config = prost_build::Config::new();
    // As `Bytes`, weights point into the file and are not copied.
    config.bytes([".onnx.Tensor.raw_data"]);
    // Few attributes have these large fields, so boxing them makes all the others smaller.
    for field in ["t", "g", "sparse_tensor"] {
        config.boxed(format!(".onnx.Attribute.{field}"));
    }
    config.out_dir(&out).compile_fds(schema)?;
    let mut format = xtask::command("rustfmt", "--quiet --emit stdout --config-path .rustfmt.toml");
    let code = xtask::read(format.arg(out.join("onnx.rs")))?;
    Ok(GeneratedFile { path: "crates/onnx/src/proto_generated.rs", contents: code })
}
