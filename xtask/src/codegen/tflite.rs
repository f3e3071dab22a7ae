//! The FlatBuffers readers for TFLite files, and for the metadata in them.
//!
//! Planus compiles the schema into readers, writers and owned copies of every table. Inferrite only reads, so the
//! rest is cut from Planus's output, which would otherwise be most of the crate. The output is formatted, and so
//! can be split into items by its indentation, without parsing it.

use anyhow::{Context, Result, anyhow};

use crate::GeneratedFile;

pub fn generate() -> Result<GeneratedFile> {
    generate_reader("crates/tflite/schema.fbs", "crates/tflite/src/schema_generated.rs")
}

pub fn generate_for_metadata() -> Result<GeneratedFile> {
    generate_reader("crates/media/metadata.fbs", "crates/media/src/metadata/schema_generated.rs")
}

fn generate_reader(schema: &str, path: &'static str) -> Result<GeneratedFile> {
    let declarations =
        planus_translation::translate_files(&[xtask::root().join(schema)]).context("the schema is wrong")?;
    let everything =
        planus_codegen::generate_rust(&declarations, true).map_err(|error| anyhow!("{error}"))?;
    let (head, module) = everything.split_once("mod root {\n").context("Planus made no root module")?;
    let version_check = head.lines().find(|line| line.starts_with("const _")).unwrap_or_default();

    let mut reader = format!("// @generated from {schema} by `cargo xtask codegen`.\n\n{version_check}\n");
    for item in items(module) {
        if let Some(derives) = item.derives_if_needed() {
            reader += &format!("\n{derives}{}", item.code);
        }
    }
    Ok(GeneratedFile { path, contents: reader })
}

/// A type or an `impl` block of Planus's output.
#[derive(Default)]
struct RustItem {
    attributes: String,
    code: String,
}

/// Splits the body of a module into its items, without their doc comments and the module's indentation.
fn items(module: &str) -> Vec<RustItem> {
    let mut items = Vec::new();
    let mut item = RustItem::default();
    let lines = module.lines().filter_map(|line| line.strip_prefix("    "));
    for line in lines.filter(|line| !line.trim_start().starts_with("///")) {
        // An attribute may span lines: `#[derive(`, its indented list, then `)]`.
        if item.code.is_empty() && line.starts_with(['#', ' ', ')']) {
            item.attributes += line;
            continue;
        }
        item.code += &format!("{line}\n");
        let ends_item = !line.starts_with(' ') && line.ends_with(['}', ';']);
        if ends_item {
            items.push(std::mem::take(&mut item));
        }
    }
    items
}

impl RustItem {
    /// The line of derives to write before it, which may be empty, or `None` if reading does not need the item.
    fn derives_if_needed(&self) -> Option<&'static str> {
        const READING_TRAITS: [&str; 4] =
            ["::TableRead<", "::TableReadUnion<", "::ReadAsRoot<", "::TryFrom<i8>"];

        let header = self.code.split_once(['{', '(']).map_or(&*self.code, |(header, _)| header);
        // Planus calls the view of a table or union `NameRef<'a>`.
        let is_about_view = header.contains("Ref<'a>");
        let is_enum = self.attributes.contains("#[repr(");
        if is_enum {
            return Some("#[derive(Clone, Copy, Debug, PartialEq, Eq)]\n");
        }
        if header.starts_with("pub ") && is_about_view {
            return Some("#[derive(Clone, Copy)]\n");
        }
        let is_accessors = header.starts_with("impl<'a> ") && !header.contains(" for ");
        let reads_from_table = READING_TRAITS.iter().any(|name| header.contains(name));
        let reads_from_vector = is_about_view && header.contains("::VectorReadInner<");
        (is_accessors || reads_from_table || reads_from_vector).then_some("")
    }
}
