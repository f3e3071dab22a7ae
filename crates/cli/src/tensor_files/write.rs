//! Writes outputs to the files that `--output` names.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use inferrite::{DataType, Port, Tensor, TensorInfo};
use inferrite_profiling::real_values;

use super::{Format, raw, text};
use crate::npy;
use crate::staged_files::{StagedFiles, path_ending_in};

// The doc comments of the fields are the text of `--help`.
#[derive(clap::Args)]
pub struct OutputFiles {
    /// Write the outputs to an .npz or .txt file, or one output to an .npy, .csv or raw .bin file; may be repeated
    #[arg(long, short, value_name = "[NAME=]FILE")]
    #[arg(value_parser = path_ending_in(&["npz", "npy", "txt", "csv", "bin", "raw"]))]
    output: Vec<PathBuf>,
    /// Write quantized outputs as the real numbers that they stand for, and not as stored
    #[arg(long, requires = "output")]
    dequantize: bool,
}

/// The value of one `--output`.
struct OutputFile<'a> {
    path: &'a Path,
    format: Format,
    /// The position of the output that it names. Without one, it is for all.
    output: Option<usize>,
}

impl OutputFiles {
    /// Whether no `--output` is given.
    pub fn is_empty(&self) -> bool {
        self.output.is_empty()
    }

    /// Fails if the files do not suit a model's outputs, which is better known before a long run than after it.
    pub fn check(&self, outputs: &[Port]) -> Result<()> {
        let names: Vec<_> = outputs.iter().map(|port| &*port.name).collect();
        self.output.iter().try_for_each(|argument| OutputFile::parse(argument, &names).map(drop))
    }

    /// Adds each file to `files`.
    pub fn stage<'a>(
        &self,
        outputs: impl IntoIterator<Item = (&'a str, &'a Tensor)>,
        files: &mut StagedFiles,
    ) -> Result<()> {
        let (names, tensors): (Vec<_>, Vec<_>) = outputs.into_iter().unzip();
        let tensors: Vec<_> =
            tensors.into_iter().map(|tensor| self.as_written(tensor)).collect::<Result<_>>()?;
        for argument in &self.output {
            let OutputFile { path, format, output } = OutputFile::parse(argument, &names)?;
            let chosen = output.map_or(0..names.len(), |position| position..position + 1);
            let named = chosen.clone().map(|position| (names[position], &*tensors[position]));
            let contents = match format {
                Format::Npz => npy::to_npz(named)?,
                Format::Text => named
                    .map(|(name, tensor)| text::to_line(name, tensor))
                    .collect::<Result<String>>()?
                    .into(),
                Format::Npy => npy::to_npy(&tensors[chosen.start].view())?,
                Format::Csv => text::to_csv(&tensors[chosen.start])?.into(),
                Format::Raw => raw::to_file(&tensors[chosen.start]),
            };
            files.add(path, &contents)?;
        }
        Ok(())
    }

    fn as_written<'a>(&self, tensor: &'a Tensor) -> Result<Cow<'a, Tensor>> {
        if !self.dequantize || !tensor.info().is_quantized() {
            return Ok(Cow::Borrowed(tensor));
        }
        let reals: Vec<_> = real_values(&tensor.view()).collect();
        Ok(Cow::Owned(Tensor::from_fn(TensorInfo::plain(DataType::F32, *tensor.info().shape()), |index| {
            reals[index]
        })?))
    }
}

impl<'a> OutputFile<'a> {
    /// Reads `NAME=FILE` or `FILE`. Both a name and a path may hold `=`, so the longest of `names` that fits is taken.
    fn parse(argument: &'a Path, names: &[&str]) -> Result<Self> {
        let text = argument.to_str().unwrap_or_default();
        let named = names
            .iter()
            .enumerate()
            .filter_map(|(position, name)| Some((position, text.strip_prefix(name)?.strip_prefix('=')?)));
        let (output, path) = named
            .min_by_key(|(_, path)| path.len())
            .map_or((None, argument), |(position, path)| (Some(position), Path::new(path)));
        let format = Format::of(path).unwrap_or(Format::Npz);
        let list = || names.iter().map(|name| format!("{name:?}")).collect::<Vec<_>>().join(", ");
        if output.is_none() {
            let is_in_a_folder = path.parent().is_some_and(Path::is_dir);
            if let Some((name, _)) = text.split_once('=').filter(|_| !is_in_a_folder) {
                bail!("the model has no output {name:?}, only {}; a file of that name is ./{text}", list());
            }
            let holds_several = matches!(format, Format::Npz | Format::Text);
            ensure!(
                holds_several || names.len() == 1,
                "the model has {} outputs, which need an .npz or .txt file, or an --output NAME=FILE for each of {}",
                names.len(),
                list()
            );
        }
        path.file_name().with_context(|| format!("--output {text} names no file"))?;
        Ok(Self { path, format, output })
    }
}
