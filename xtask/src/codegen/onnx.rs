//! The Rust types for ONNX's protobuf messages.

use std::path::PathBuf;

use anyhow::Result;

/// Makes the bindings from the trimmed schema.
pub fn generate() -> Result<Vec<(PathBuf, String)>> {
    let schema = protox::compile(["onnx.proto"], [xtask::root().join("crates/onnx/proto")])?;
    let out = xtask::target_dir().join("codegen");
    std::fs::create_dir_all(&out)?;
    let mut config = prost_build::Config::new();
    // Weights stay in the file, and the rare large fields stay out of every attribute's size.
    config.bytes([".onnx.Tensor.raw_data"]);
    for field in ["t", "g", "sparse_tensor"] {
        config.boxed(format!(".onnx.Attribute.{field}"));
    }
    config.out_dir(&out).compile_fds(schema)?;
    let mut format = xtask::command("rustfmt", "--quiet --emit stdout --config-path .rustfmt.toml");
    let code = xtask::read(format.arg(out.join("onnx.rs")))?;
    Ok(vec![("crates/onnx/src/proto_generated.rs".into(), code)])
}
