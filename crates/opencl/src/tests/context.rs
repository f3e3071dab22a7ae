//! The disk cache, and tuning.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::SystemTime;

use inferrite_core::DataType;
use inferrite_core::layer::{BinaryOp, Conv, Padding, Window};

use super::{Case, Outcome};
use crate::{CacheDir, CompileContext, OpenCl, Options};

fn options_for(folder: &Path) -> Options {
    Options::default().with_cache(CacheDir::At(folder.into()))
}

/// A new backend, which knows no programs but those in this folder.
fn caching_in(folder: &Path) -> Result<OpenCl, crate::Error> {
    CompileContext::new(&options_for(folder)).map(OpenCl::new)
}

fn tuning_in(folder: &Path) -> Result<OpenCl, crate::Error> {
    CompileContext::new(&options_for(folder).with_tune(true)).map(OpenCl::new)
}

fn binary(op: BinaryOp) -> inferrite_core::Result<Case> {
    let mut case = Case::new();
    let operands = [case.input(DataType::F32, &[8])?, case.input(DataType::F32, &[8])?];
    case.graph.layer(op, operands)?;
    Ok(case)
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct CacheEntry {
    path: PathBuf,
    written: SystemTime,
    contents: Vec<u8>,
}

fn entries(folder: &Path) -> std::io::Result<Vec<CacheEntry>> {
    let mut entries = Vec::new();
    for file in fs::read_dir(folder)? {
        let path = file?.path();
        entries.push(CacheEntry {
            written: fs::metadata(&path)?.modified()?,
            contents: fs::read(&path)?,
            path,
        });
    }
    entries.sort();
    Ok(entries)
}

/// This test starts itself twice more, and tells those copies the folder.
#[test]
fn two_processes_fill_one_cache() -> Outcome {
    const FOLDER: &str = "INFERRITE_TEST_CACHE";

    let cases = [BinaryOp::Add, BinaryOp::Sub, BinaryOp::Max].map(binary);
    let cases: Vec<_> = cases.into_iter().collect::<Result<_, _>>()?;
    let run = |folder: &Path| -> Outcome {
        let backend = caching_in(folder)?;
        Ok(cases.iter().try_for_each(|case| case.check(&backend, 0.0))?)
    };
    if let Some(folder) = std::env::var_os(FOLDER) {
        return run(Path::new(&folder));
    }
    let folder = tempfile::tempdir()?;
    let mut copy = Command::new(std::env::current_exe()?);
    copy.arg("two_processes_fill_one_cache").env(FOLDER, folder.path()).stdout(Stdio::piped());
    for racer in [copy.spawn()?, copy.spawn()?] {
        let ended = racer.wait_with_output()?;
        assert!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stdout));
    }
    let filled = entries(folder.path())?;
    run(folder.path())?;
    assert!(filled.len() == cases.len() && entries(folder.path())? == filled);
    Ok(())
}

#[test]
fn a_cached_program_is_loaded_and_a_damaged_one_replaced() -> Outcome {
    let folder = tempfile::tempdir()?;
    let case = binary(BinaryOp::Add)?;
    let run = || case.check(&caching_in(folder.path())?, 0.0);
    run()?;
    let filled = entries(folder.path())?;
    run()?;
    assert!(filled.len() == 1 && entries(folder.path())? == filled);

    let CacheEntry { path, contents: mut damaged, .. } = filled[0].clone();
    damaged[100] ^= 1;
    for contents in [&damaged[..], &damaged[..7]] {
        fs::write(&path, contents)?;
        run()?;
        assert_ne!(fs::read(&path)?, contents);
    }
    Ok(())
}

#[test]
fn a_cache_that_cannot_be_written_is_done_without() -> Outcome {
    let file = tempfile::NamedTempFile::new()?;
    Ok(binary(BinaryOp::Add)?.check(&caching_in(&file.path().join("cache"))?, 0.0)?)
}

#[test]
#[cfg(target_os = "linux")]
fn a_read_only_cache_is_read_and_left_alone() -> Outcome {
    use std::os::unix::fs::PermissionsExt;

    use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};

    let folder = tempfile::tempdir()?;
    let cached = binary(BinaryOp::Add)?;
    let missing = binary(BinaryOp::Sub)?;
    cached.check(&caching_in(folder.path())?, 0.0)?;
    let backend = caching_in(folder.path())?;
    let filled = entries(folder.path())?;
    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o555))?;
    // Root writes anywhere, unless its thread gives that up.
    let held = capabilities(None)?;
    set_capabilities(
        None,
        CapabilitySets { effective: held.effective - CapabilitySet::DAC_OVERRIDE, ..held },
    )?;
    assert!(fs::write(folder.path().join("probe"), []).is_err());
    let checked = cached.check(&backend, 0.0).and(missing.check(&backend, 0.0));
    set_capabilities(None, held)?;
    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o700))?;
    assert!(entries(folder.path())? == filled);
    Ok(checked?)
}

#[test]
fn tuning_is_remembered() -> Outcome {
    let folder = tempfile::tempdir()?;
    let mut case = Case::new();
    let operands = [case.input(DataType::F32, &[1, 6, 6, 4])?, case.constant(DataType::F32, &[4, 2, 2, 1])?];
    case.graph.layer(Conv { window: Window::new(&[1, 1], Padding::Valid), groups: 4 }, operands)?;
    case.check(&tuning_in(folder.path())?, 0.0)?;
    let tuned = entries(folder.path())?;
    case.check(&tuning_in(folder.path())?, 0.0)?;
    // A program for each of the four blocks, and the winner's name.
    assert!(tuned.len() == 5 && entries(folder.path())? == tuned);
    Ok(())
}
