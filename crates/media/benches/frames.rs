//! Inferrite's half of `cargo xtask bench-frames`: `frames FORMAT WIDTH HEIGHT NEW_WIDTH NEW_HEIGHT FILTER RUNS`.
//!
//! It reads a frame from standard input. It writes a line with the median milliseconds, and then the RGB bytes.

use std::error::Error;
use std::hint::black_box;
use std::io::{self, Read, Write};
use std::time::Instant;

use inferrite::{DataType, Dim, Port, Tensor, ValueId};
use inferrite_media::frame::{Converter, Frame, Layout, Options};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [format, width, height, new_width, new_height, filter, runs] = &arguments[..] else {
        eprintln!("`cargo xtask bench-frames` runs this");
        return Ok(());
    };
    let mut pixels = Vec::new();
    io::stdin().read_to_end(&mut pixels)?;
    let frame = Frame::new(format.parse()?, width.parse()?, height.parse()?, &pixels)?;

    let dims = [1, new_height.parse()?, new_width.parse()?, 3].map(Dim::Fixed);
    let port = Port::new("image", ValueId(0), Some(DataType::U8.into()), Some(dims.into()));
    let options = Options { filter: Some(filter.parse()?), layout: Some(Layout::Nhwc), ..Options::default() };
    let mut converter = Converter::new(&port, &options)?;
    let mut input = Tensor::zeros(converter.info().clone())?;

    let mut times = Vec::new();
    for _ in 0..runs.parse::<usize>()?.max(1) {
        let start = Instant::now();
        converter.convert(black_box(&frame), black_box(&mut input))?;
        times.push(start.elapsed());
    }
    times.sort();
    println!("{}", times[times.len() / 2].as_secs_f64() * 1e3);
    Ok(io::stdout().write_all(input.bytes())?)
}
