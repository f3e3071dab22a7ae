//! Recordings, as seen by models that give back what they get.

mod files;
mod models;
mod windows;

use std::io::Cursor;

use inferrite::{DataType, Dim, ElementType, Engine, GraphBuilder, Model, Outputs, Port};
use inferrite_media::audio::{Error, Listener, Options, Recording, TimeSpan};
use inferrite_media::metadata::Metadata;

const PCM: u16 = 1;
const FLOAT: u16 = 3;

/// What samples count in, so that they stay below 1 and are exact.
const STEP: f32 = 1.0 / 65_536.0;

/// A chunk of a RIFF file, padded to an even length.
fn chunk(id: &[u8; 4], body: &[u8]) -> Vec<u8> {
    [id, &(body.len() as u32).to_le_bytes(), body, &[0][..body.len() % 2]].concat()
}

/// The body of a `fmt ` chunk.
fn format(code: u16, channels: u16, rate: u32, bits: u16) -> Vec<u8> {
    let frame_bytes = channels * bits.div_ceil(8);
    let halves = |values: [u16; 2]| values.map(u16::to_le_bytes).concat();
    let rates = [rate, rate.wrapping_mul(frame_bytes.into())].map(u32::to_le_bytes).concat();
    [halves([code, channels]), rates, halves([frame_bytes, bits])].concat()
}

fn wav(format: &[u8], samples: &[u8]) -> Vec<u8> {
    riff(&[chunk(b"fmt ", format), chunk(b"data", samples)])
}

fn riff(chunks: &[Vec<u8>]) -> Vec<u8> {
    chunk(b"RIFF", &[b"WAVE", &*chunks.concat()].concat())
}

fn float_wav(channels: u16, rate: u32, samples: impl IntoIterator<Item = f32>) -> Vec<u8> {
    wav(
        &format(FLOAT, channels, rate, 32),
        &samples.into_iter().flat_map(f32::to_le_bytes).collect::<Vec<_>>(),
    )
}

/// Reads `1x?x2`. What is not a number is dynamic.
fn dims(shape: &str) -> Vec<Dim> {
    shape
        .split_terminator('x')
        .map(|dim| dim.parse().map_or_else(|_| Dim::symbol(dim.replace('?', "")), Dim::Fixed))
        .collect()
}

/// A model whose output is its input.
fn echo(element: impl Into<ElementType>, shape: &str) -> Model {
    let mut builder = GraphBuilder::new();
    let sound = builder.input("x", element, dims(shape));
    builder.declare_output(Port::new("y", sound, None, None));
    builder.finish().unwrap().into()
}

fn at_rate(sample_rate: u32) -> Options {
    Options { sample_rate: Some(sample_rate), ..Options::default() }
}

fn listen(model: &Model, options: &Options, file: &[u8]) -> Result<Vec<(TimeSpan, Outputs)>, Error> {
    let listener = Listener::new(model, &Metadata::empty_for(model), options)?;
    let engine = Engine::builder().threads(1).build(model).unwrap();
    listener.listen(&engine, Recording::new(Cursor::new(file))?, [])?.collect()
}

/// The stored values of one output, for each window.
fn values(windows: &[(TimeSpan, Outputs)], output: &str) -> Vec<Vec<f64>> {
    windows.iter().map(|(_, outputs)| outputs[output].view().to_f64s()).collect()
}

/// A whole file as one channel at this rate.
fn mono(file: &[u8], sample_rate: u32) -> Result<Vec<f64>, Error> {
    Ok(values(&listen(&echo(DataType::F32, "?"), &at_rate(sample_rate), file)?, "y").concat())
}
