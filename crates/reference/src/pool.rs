//! Pooling: a reduction of each channel over each output pixel's window. `window.rs` lists the window's taps.

use inferrite_core::Result;
use inferrite_core::layer::{Pool, PoolKind, ReduceOp, UnaryOp, WindowAxis};

use crate::number::WideNumber;
use crate::reduce::fold_elements;
use crate::tensor::{InputTensor, OutputTensor};
use crate::window::{Windows, kernel_positions_within, sliding_taps};

pub fn pool<N: WideNumber>(pool: &Pool, x: InputTensor, y: &mut OutputTensor) -> Result<()> {
    let axes = pool.window_axes(x.shape())?;
    let numbers = x.read_all::<N>()?;
    let dtype = x.info.dtype();
    let channels = x.shape()[x.info.rank() - 1];
    let taps_along = &|axis: usize, output| sliding_taps(&axes[axis], output);
    let windows = Windows { input: x.shape(), output: y.shape(), kernel: &pool.kernel, taps_along };
    for pixel in 0..y.info.elements() / channels {
        let taps = windows.taps(pixel)?;
        let count = if pool.count_padding { padded_tap_count(&windows, &axes, pixel) } else { taps.len() };
        // The mean of a window over padding alone is zero.
        let mean = |sum| N::mean(sum, count.max(1), dtype);
        for channel in 0..channels {
            let reduce =
                |op| fold_elements(op, dtype, taps.iter().map(|tap| numbers[tap.input * channels + channel]));
            let result = match pool.kind {
                PoolKind::Max => reduce(ReduceOp::Max),
                PoolKind::Average => mean(reduce(ReduceOp::Sum)),
                PoolKind::L2 => mean(reduce(ReduceOp::SumSquares)).unary(UnaryOp::Sqrt, dtype),
            };
            y.write(pixel * channels + channel, &[result]);
        }
    }
    Ok(())
}

/// How many taps of a pixel's window lie over the input or its padding. With `round_up`, some may lie beyond both.
fn padded_tap_count(windows: &Windows, axes: &[WindowAxis], pixel: usize) -> usize {
    let along = |(index, axis): (usize, &WindowAxis)| {
        let padded_size = axis.pad_before + axis.input + axis.pad_after;
        kernel_positions_within(axis, windows.position(pixel, index), 0..padded_size).len()
    };
    axes.iter().enumerate().map(along).fold(1, usize::saturating_mul)
}
