//! The FlatBuffers reader for TFLite files.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};

const SCHEMA: &str = "crates/tflite/schema.fbs";
const READER: &str = "crates/tflite/src/schema_generated.rs";

/// Compiles the schema with Planus, and keeps the part of its output that reads files.
pub fn generate() -> Result<Vec<(PathBuf, String)>> {
    let declarations =
        planus_translation::translate_files(&[xtask::root().join(SCHEMA)]).context("the schema is wrong")?;
    let everything =
        planus_codegen::generate_rust(&declarations, true).map_err(|error| anyhow!("{error}"))?;
    let (head, module) = everything.split_once("mod root {\n").context("Planus made no root module")?;
    let version_check = head.lines().find(|line| line.starts_with("const _")).unwrap_or_default();

    let mut reader = format!("// @generated from {SCHEMA} by `cargo xtask codegen`.\n\n{version_check}\n");
    let (mut attributes, mut item) = (String::new(), String::new());
    for line in module.lines().filter_map(|line| line.strip_prefix("    ")) {
        match line.trim_start() {
            text if text.starts_with("///") => continue,
            _ if item.is_empty() && line.starts_with(['#', ' ', ')']) => attributes += line,
            _ => item += &format!("{line}\n"),
        }
        if !item.is_empty() && !line.starts_with(' ') && line.ends_with(['}', ';']) {
            reader += &trimmed(&attributes, &item).unwrap_or_default();
            (attributes, item) = Default::default();
        }
    }
    Ok(vec![(READER.into(), reader)])
}

/// An item with the derives that reading needs, unless it serves writing or owned copies.
fn trimmed(attributes: &str, item: &str) -> Option<String> {
    let header = item.split_once(['{', '(']).map_or(item, |(header, _)| header);
    let borrowed = header.contains("Ref<'a>");
    let derives = if attributes.contains("#[repr(") {
        "#[derive(Clone, Copy, Debug, PartialEq, Eq)]\n"
    } else if header.starts_with("pub ") && borrowed {
        "#[derive(Clone, Copy)]\n"
    } else if header.starts_with("impl<'a> ") && !header.contains(" for ") {
        ""
    } else {
        let wanted = ["::TableRead<", "::TableReadUnion<", "::ReadAsRoot<", "::TryFrom<i8>"];
        let in_vector = borrowed && header.contains("::VectorReadInner<");
        (in_vector || wanted.iter().any(|name| header.contains(name))).then_some("")?
    };
    Some(format!("\n{derives}{item}"))
}
