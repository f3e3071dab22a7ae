//! Many photos through one engine, one after another, with a line of JSON for each.

use std::collections::{BTreeMap, HashSet};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use inferrite::{Engine, Model, Port, Tensor};

use super::{GivenPhoto, Preprocessing, find_image_input, is_photo};
use crate::answers::{Answers, JsonLine};
use crate::inputs::{GivenInputs, InputArgument};
use crate::options::ModelOptions;
use crate::output::{Reader, print_to_reader};

/// The most photos that are decoded at once. Each is held at its full size meanwhile.
const MAX_DECODERS: usize = 8;

/// The photos for one input.
pub struct PhotoSet {
    /// The input's position in the model.
    input: usize,
    photos: Vec<PathBuf>,
    /// The command line without the photos. Its other inputs are the same for each.
    options: ModelOptions,
}

/// An `--input` that names a photo or a folder.
struct PhotoArgument<'a> {
    /// As it was typed, with any `NAME=`.
    text: &'a str,
    path: &'a Path,
}

impl PhotoSet {
    /// Finds the input that is given a folder or several photos.
    pub fn find(options: &ModelOptions, ports: &[Port]) -> Result<Option<Self>> {
        let mut arguments_by_input = BTreeMap::<usize, Vec<PhotoArgument<'_>>>::new();
        for text in &options.inputs {
            let InputArgument { name, path } = InputArgument::parse(text, ports);
            if path.is_dir() || is_photo(path) {
                let input = find_image_input(ports, name)?;
                arguments_by_input.entry(input).or_default().push(PhotoArgument { text, path });
            }
        }
        let is_several = |arguments: &[PhotoArgument<'_>]| arguments.len() > 1 || arguments[0].path.is_dir();
        let with_several: Vec<_> =
            arguments_by_input.iter().filter(|(_, arguments)| is_several(arguments)).collect();
        let (&input, arguments) = match with_several[..] {
            [only] => only,
            [] => return Ok(None),
            _ => bail!("only one input can be given several photos"),
        };
        Self::new(input, arguments, options).map(Some)
    }

    fn new(input: usize, arguments: &[PhotoArgument<'_>], options: &ModelOptions) -> Result<Self> {
        let mut photos = Vec::new();
        for &PhotoArgument { path, .. } in arguments {
            let found = if path.is_dir() { photos_below(path)? } else { vec![path.into()] };
            ensure!(!found.is_empty(), "there are no photos in {}", path.display());
            photos.extend(found);
        }
        let taken: HashSet<_> = arguments.iter().map(|argument| argument.text).collect();
        let mut options = options.clone();
        options.inputs.retain(|text| !taken.contains(text.as_str()));
        Ok(Self { input, photos, options })
    }

    /// Runs every photo. One that cannot be read gets a line that says so, and makes this fail at the end.
    pub fn run(&self, model: &Model, engine: &Engine, answers: &Answers) -> Result<()> {
        let port = &engine.inputs()[self.input];
        let other_inputs = GivenInputs::read(&self.options, model)?;
        let preprocessing = Preprocessing::announce(model, port, &self.options)?;
        let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} photos, {eta} left")?;
        let progress = ProgressBar::new(self.photos.len() as u64).with_style(style);
        let mut runner = engine.runner();
        let mut unreadable = 0;

        let decoders = thread::available_parallelism().map_or(1, NonZeroUsize::get).min(MAX_DECODERS);
        for paths in self.photos.chunks(decoders) {
            for (path, prepared) in paths.iter().zip(read_in_parallel(&preprocessing, paths)) {
                let about = JsonLine::about_photo(path);
                let line = match prepared {
                    Ok((tensor, given)) => {
                        let inputs = other_inputs.iter().chain([(port, &tensor)]);
                        runner.reset_state();
                        let outputs = runner.run(inputs.map(|(port, tensor)| (&port.name, tensor)))?;
                        let named: Vec<_> = outputs.iter().collect();
                        about.with_result(answers.find(&named, Some(given.placement))?.as_ref(), &named)?
                    }
                    Err(error) => {
                        unreadable += 1;
                        about.with_error(&error)?
                    }
                };
                if progress.suspend(|| print_to_reader(&line))? == Reader::Gone {
                    return Ok(());
                }
                progress.inc(1);
            }
        }
        ensure!(unreadable == 0, "{unreadable} of {} photos cannot be read", self.photos.len());
        Ok(())
    }
}

/// Reads each photo on a thread of its own.
fn read_in_parallel(preprocessing: &Preprocessing, paths: &[PathBuf]) -> Vec<Result<(Tensor, GivenPhoto)>> {
    thread::scope(|scope| {
        let threads: Vec<_> =
            paths.iter().map(|path| scope.spawn(|| preprocessing.clone().read(path))).collect();
        threads.into_iter().map(|thread| thread.join().ok().context("the decoder failed")?).collect()
    })
}

/// The photos in a folder and those below it, sorted, without hidden ones.
fn photos_below(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut photos = Vec::new();
    let mut unvisited = vec![folder.to_owned()];
    while let Some(folder) = unvisited.pop() {
        for entry in fs::read_dir(&folder).with_context(|| format!("cannot list {}", folder.display()))? {
            let entry = entry?;
            if entry.file_name().as_encoded_bytes().starts_with(b".") {
                continue;
            }
            let path = entry.path();
            // `file_type` does not follow a link, so a link to a folder above cannot make this go round for ever.
            if entry.file_type()?.is_dir() {
                unvisited.push(path);
            } else if path.is_file() && is_photo(&path) {
                photos.push(path);
            }
        }
    }
    photos.sort();
    Ok(photos)
}
