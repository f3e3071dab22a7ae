//! Many photos through one engine, with a line of JSON for each.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::{fs, io, thread};

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use inferrite::{Engine, Outputs, Port, Tensor};
use inferrite_profiling::real_values;
use serde::Serialize;
use serde_json::json;

use super::ranking::Class;
use super::{Ranking, Recipe, is_photo, position};
use crate::inputs::{Given, split};
use crate::options::Options;

/// Each thread that decodes holds a photo at its full size.
const MAX_DECODERS: usize = 8;

/// The photos for one input.
pub struct Batch {
    input: usize,
    photos: Vec<PathBuf>,
    /// The command line without them.
    options: Options,
}

#[derive(Default, Serialize)]
struct Line<'a> {
    photo: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    top: Option<Vec<Class<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    outputs: Option<BTreeMap<&'a str, serde_json::Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

impl Batch {
    /// Finds the input that is given a folder or several photos, or with `even_one` a single photo.
    pub fn find(options: &Options, ports: &[Port], even_one: bool) -> Result<Option<Self>> {
        let mut given = BTreeMap::<_, Vec<_>>::new();
        for argument in &options.inputs {
            let (name, path) = split(argument, ports);
            if path.is_dir() || is_photo(path) {
                given.entry(position(ports, name)?).or_default().push((argument, path));
            }
        }
        let is_many = |paths: &[(_, &Path)]| paths.len() > 1 || paths[0].1.is_dir();
        let mut many = given.iter().filter(|(_, paths)| is_many(paths));
        let (&input, paths) = match (many.next().or(given.iter().next().filter(|_| even_one)), many.next()) {
            (Some(only), None) => only,
            (None, _) if even_one => bail!("--json is for photos, and none is given"),
            (None, _) => return Ok(None),
            _ => bail!("only one input can be given several photos"),
        };
        let mut photos = Vec::new();
        for &(_, path) in paths {
            let found = if path.is_dir() { list(path)? } else { vec![path.into()] };
            ensure!(!found.is_empty(), "there are no photos in {}", path.display());
            photos.extend(found);
        }
        let taken: std::collections::HashSet<_> = paths.iter().map(|&(argument, _)| argument).collect();
        let inputs = options.inputs.iter().filter(|argument| !taken.contains(argument)).cloned().collect();
        let mut options = options.clone();
        options.inputs = inputs;
        Ok(Some(Self { input, photos, options }))
    }

    /// Runs every photo. One that cannot be read gets a line that says so, and makes this fail at the end.
    pub fn run(&self, engine: &Engine, ranking: Option<&Ranking>) -> Result<()> {
        let ports = engine.inputs();
        let others = Given::read(&self.options, engine.graph())?;
        let recipe = &Recipe::announce(&ports[self.input], &self.options)?;
        let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} photos, {eta} left")?;
        let progress = ProgressBar::new(self.photos.len() as u64).with_style(style);
        let (mut runner, mut unread) = (engine.runner(), 0);

        let decoders = thread::available_parallelism().map_or(1, NonZeroUsize::get).min(MAX_DECODERS);
        for paths in self.photos.chunks(decoders) {
            let tensors: Vec<_> = thread::scope(|scope| {
                let threads: Vec<_> = paths.iter().map(|path| scope.spawn(|| recipe.read(path))).collect();
                threads.into_iter().map(|thread| thread.join().ok().context("the decoder failed")?).collect()
            });
            for (path, tensor) in paths.iter().zip(tensors) {
                let mut run = |photo: &Tensor| {
                    let inputs = others.iter().chain([(&ports[self.input], photo)]);
                    runner.reset_state();
                    runner.run(inputs.map(|(port, tensor)| (&port.name, tensor)))
                };
                let outputs = tensor.as_ref().ok().map(&mut run).transpose()?;
                let mut line = Line { photo: path.display().to_string(), ..Line::default() };
                match (&outputs, ranking) {
                    (Some(outputs), Some(ranking)) => line.top = Some(ranking.classes(outputs)?),
                    (Some(outputs), None) => line.outputs = Some(values(outputs)),
                    (None, _) => unread += 1,
                }
                line.error = tensor.err().map(|error| crate::output::error_message(&error));
                let text = serde_json::to_string(&line)? + "\n";
                match progress.suspend(|| io::Write::write_all(&mut io::stdout(), text.as_bytes())) {
                    Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
                    outcome => outcome.context("cannot write to standard output")?,
                }
                progress.inc(1);
            }
        }
        ensure!(unread == 0, "{unread} of {} photos cannot be read", self.photos.len());
        Ok(())
    }
}

fn values(outputs: &Outputs) -> BTreeMap<&str, serde_json::Value> {
    let entry = |tensor: &Tensor| {
        let values = match tensor.view().to_i64s() {
            Ok(integers) if !tensor.info().is_real() => json!(integers),
            _ => real_values(&tensor.view()).collect(),
        };
        json!({ "shape": **tensor.info().shape(), "values": values })
    };
    outputs.iter().map(|(name, tensor)| (name, entry(tensor))).collect()
}

/// The photos in a folder and those below it, in order, without hidden ones.
fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let (mut photos, mut folders) = (Vec::new(), vec![folder.to_owned()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(&folder).with_context(|| format!("cannot list {}", folder.display()))? {
            let entry = entry?;
            match entry.path() {
                _ if entry.file_name().as_encoded_bytes().starts_with(b".") => {}
                path if entry.file_type()?.is_dir() => folders.push(path),
                path if path.is_file() && is_photo(&path) => photos.push(path),
                _ => {}
            }
        }
    }
    photos.sort();
    Ok(photos)
}
