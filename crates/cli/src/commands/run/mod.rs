//! `inferrite run`: runs a model on real inputs, and writes or shows what it gives.

#[cfg(feature = "media")]
mod media;

use std::path::PathBuf;

use anyhow::Result;
use inferrite::{Engine, Model, Outputs};

use super::dump;
use crate::inputs::Inputs;
use crate::options::ModelOptions;
use crate::staged_files::StagedFiles;
use crate::tensor_files::OutputFiles;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    output: OutputFiles,
    /// Write every intermediate tensor into a folder; implies --no-optimize
    #[arg(long, value_name = "FOLDER")]
    dump: Option<PathBuf>,
    #[cfg(feature = "media")]
    #[command(flatten)]
    answers: crate::answers::AnswerOptions,
    #[command(flatten)]
    options: ModelOptions,
    /// More photos, folders of them or recordings, as after --input
    #[arg(value_name = "FILE", help_heading = None, value_hint = clap::ValueHint::AnyPath)]
    more_inputs: Vec<String>,
}

pub fn main(mut arguments: Arguments) -> Result<()> {
    arguments.options.engine.no_optimize |= arguments.dump.is_some();
    arguments.options.inputs.append(&mut arguments.more_inputs);
    let (model, engine) = arguments.options.open()?;
    arguments.output.check(engine.outputs())?;

    #[cfg(feature = "media")]
    return media::run(&arguments, &model, &engine);

    #[cfg(not(feature = "media"))]
    {
        let (outputs, files) =
            arguments.run_once(&model, &engine, &Inputs::read(&arguments.options, &model)?)?;
        if arguments.output.is_empty() {
            crate::output::print(&crate::summary::summary(&outputs))?;
        }
        files.commit()
    }
}

impl Arguments {
    /// Runs the model, and stages the files of `--output` and `--dump`.
    fn run_once(&self, model: &Model, engine: &Engine, inputs: &Inputs) -> Result<(Outputs, StagedFiles)> {
        let mut runner = engine.runner();
        let mut files = self.no_files(model);
        let outputs = match &self.dump {
            Some(folder) => dump::run(&mut runner, inputs, folder, &mut files)?,
            None => runner.run(inputs.named())?,
        };
        self.output.stage(outputs.iter(), &mut files)?;
        Ok((outputs, files))
    }

    /// An empty set of files to write, which cannot replace those that the command reads.
    fn no_files(&self, model: &Model) -> StagedFiles {
        let read = self.options.files_read(model);
        #[cfg(feature = "media")]
        let read = read.chain(self.answers.labels.as_deref());
        StagedFiles::new(read)
    }
}
