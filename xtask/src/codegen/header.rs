//! The C library's header.

use std::path::PathBuf;

use anyhow::{Error, Result};

/// Makes the header from the crate's source.
pub fn generate() -> Result<Vec<(PathBuf, String)>> {
    let folder = xtask::root().join("crates/capi");
    let config = cbindgen::Config::from_file(folder.join("cbindgen.toml")).map_err(Error::msg)?;
    let bindings =
        cbindgen::Builder::new().with_config(config).with_src(folder.join("src/lib.rs")).generate()?;
    let mut header = Vec::new();
    bindings.write(&mut header);
    Ok(vec![("crates/capi/include/inferrite.h".into(), String::from_utf8(header)?)])
}
