//! The C library's header, which cbindgen makes from `crates/capi`.

use anyhow::{Error, Result};

use crate::GeneratedFile;

pub fn generate() -> Result<GeneratedFile> {
    let folder = xtask::root().join("crates/capi");
    let config = cbindgen::Config::from_file(folder.join("cbindgen.toml")).map_err(Error::msg)?;
    let bindings =
        cbindgen::Builder::new().with_config(config).with_src(folder.join("src/lib.rs")).generate()?;
    let mut header = Vec::new();
    bindings.write(&mut header);
    Ok(GeneratedFile { path: "crates/capi/include/inferrite.h", contents: String::from_utf8(header)? })
}
