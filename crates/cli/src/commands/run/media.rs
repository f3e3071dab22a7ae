//! `run` in a build that knows photos, recordings and answers: a run for each of several photos, one for each window of a
//! recording, or else a single one.

use anyhow::{Context, Result};
use inferrite::{Engine, Model};

use super::Arguments;
use crate::answers::{Answers, JsonLine, Timeline, tables};
use crate::inputs::Inputs;
use crate::options::usage_error;
use crate::output::{Reader, print, print_to_reader};
use crate::photo::PhotoSet;
use crate::recording::{Listening, StackedOutputs};
use crate::summary::summary;

pub fn run(arguments: &Arguments, model: &Model, engine: &Engine) -> Result<()> {
    let Arguments { output, dump, answers: asked, options, .. } = arguments;
    if let Some(photos) = PhotoSet::find(options, engine.inputs())? {
        if !output.is_empty() || dump.is_some() || asked.draw.is_some() {
            return Err(usage_error(
                "--output, --dump and --draw are for one photo; several get JSON lines on standard output",
            ));
        }
        return photos.run(model, engine, &Answers::new(asked, options, model, None)?);
    }
    match &Listening::find(options, model)?[..] {
        [] => single_run(arguments, model, engine),
        [_, _, ..] if !output.is_empty() => Err(usage_error("--output is for one recording")),
        _ if dump.is_some() || asked.draw.is_some() => {
            Err(usage_error("--dump and --draw are not for recordings"))
        }
        recordings => listen(arguments, recordings, model, engine),
    }
}

/// Whether results are printed. With `--output`, they are only if an option asks for them.
fn prints_results(Arguments { output, answers, .. }: &Arguments) -> bool {
    output.is_empty() || answers.json || answers.expect_answer()
}

fn single_run(arguments: &Arguments, model: &Model, engine: &Engine) -> Result<()> {
    let Arguments { answers: asked, options, .. } = arguments;
    let answers = prints_results(arguments).then(|| Answers::new(asked, options, model, None)).transpose()?;
    let inputs = Inputs::read(options, model)?;
    if asked.draw.is_some() && inputs.photo.is_none() {
        return Err(usage_error("--draw needs a photo as an input"));
    }
    let (outputs, mut files) = arguments.run_once(model, engine, &inputs)?;
    let Some(answers) = answers else { return files.commit() };

    let named: Vec<_> = outputs.iter().collect();
    let answer = answers.find(&named, inputs.photo.as_ref().map(|given| given.placement))?;
    let text = if asked.json {
        let line = inputs.photo.as_ref().map(|given| JsonLine::about_photo(&given.path));
        line.unwrap_or_default().with_result(answer.as_ref(), &named)?
    } else {
        answer.as_ref().map_or_else(|| summary(&outputs), tables)
    };
    if let (Some(path), Some(answer), Some(given)) = (&asked.draw, &answer, inputs.photo) {
        files.add(path, &answer.drawn_on(given.photo).to_png().context("cannot draw the answer")?)?;
    }
    print(&text)?;
    files.commit()
}

/// Prints each window's result as soon as it is known. Several recordings get lines of JSON, as several photos do.
fn listen(arguments: &Arguments, recordings: &[Listening], model: &Model, engine: &Engine) -> Result<()> {
    let Arguments { output, answers: asked, options, .. } = arguments;
    let answers =
        prints_results(arguments).then(|| Answers::new(asked, options, model, Some(1))).transpose()?;
    let prints_json = asked.json || recordings.len() > 1;
    let mut timeline = Timeline::default();
    let mut stacked = StackedOutputs::default();
    let mut reader = Reader::Present;

    for recording in recordings {
        recording.run(engine, |span, outputs| {
            let numbered = outputs.iter().copied().enumerate();
            let results: Vec<_> =
                numbered.filter_map(|(index, named)| (!recording.is_state(index)).then_some(named)).collect();
            if let Some(answers) = &answers {
                let answer = answers.find(outputs, None)?;
                reader = print_to_reader(&if prints_json {
                    JsonLine::about_window(recording.path(), span).with_result(answer.as_ref(), &results)?
                } else {
                    timeline.lines(span, answer.as_ref(), &results)
                })?;
            }
            if output.is_empty() {
                return Ok(reader);
            }
            // A file needs every window, whether or not anyone reads the lines.
            stacked.push(outputs).map(|()| Reader::Present)
        })?;
        if reader == Reader::Gone {
            break;
        }
    }
    let mut files = arguments.no_files(model);
    output.stage(stacked.finish()?.iter().map(|(name, tensor)| (name.as_str(), tensor)), &mut files)?;
    files.commit()
}
