//! Fourier transforms, and the tables that audio models use with them.

use std::f64::consts::TAU;

use inferrite_core::layer::Dft;
use inferrite_core::lowering::Stft;
use inferrite_core::{DataType, Extent, ensure};

use super::Operator;
use super::common::table;
use crate::node::{OnnxNode, Outputs};

pub const OPERATORS: &[Operator] = &[
    ("BlackmanWindow", |node| cosine_window(node, CosineSum { a0: 0.42, a1: 0.5, a2: 0.08 })),
    ("DFT", dft),
    ("HammingWindow", hamming_window),
    ("HannWindow", |node| cosine_window(node, CosineSum { a0: 0.5, a1: 0.5, a2: 0.0 })),
    ("MelWeightMatrix", mel_weight_matrix),
    ("STFT", stft),
];

fn dft(node: &mut OnnxNode) -> Outputs {
    let inverse = node.attr_or("inverse", false)?;
    let onesided = node.attr_or("onesided", false)?;
    // In opset 20 the axis became an input, with another default.
    let default_axis = if node.opset < 20 { node.attr_or("axis", 1)? } else { -2 };
    node.lower(move |graph, [x], [len, axis]| {
        let shape = graph.shape(x);
        let axis = shape.axis(axis.map_or(Ok(default_axis), |axis| graph.int(axis))?)?;
        let len = match len {
            Some(len) => graph.size(len, "dft_length")?,
            // The input is the first `len / 2 + 1` bins of a real signal's spectrum.
            None if inverse && onesided => 2 * shape[axis].saturating_sub(1),
            None => shape[axis],
        };
        graph.layer(Dft { axis, len, inverse, onesided }, [x])
    })
}

fn stft(node: &mut OnnxNode) -> Outputs {
    let onesided = node.attr_or("onesided", true)?;
    node.lower(move |graph, [mut signal, step], [window, frame_len]| {
        // Exporters leave out the last axis of a real signal.
        if let Ok([batch, samples]) = graph.dim_extents(signal) {
            signal = graph.reshape(signal, &[batch, samples, Extent::ONE])?;
        }
        let [_, samples, _] = graph.dim_extents(signal)?;
        let frame_len = match (frame_len, window) {
            (Some(frame_len), _) => graph.size(frame_len, "frame_length")?,
            (None, Some(window)) => graph.info(window).elements(),
            (None, None) => samples.get(),
        };
        let step = graph.size(step, "frame_step")?;
        graph.layer(Stft { frame_len, step, onesided }, [Some(signal), window])
    })
}

/// The coefficients of the window `a0 - a1 * cos(angle) + a2 * cos(2 * angle)`.
#[derive(Clone, Copy)]
struct CosineSum {
    a0: f64,
    a1: f64,
    a2: f64,
}

fn hamming_window(node: &mut OnnxNode) -> Outputs {
    if node.opset < 29 {
        return cosine_window(node, CosineSum { a0: 25.0 / 46.0, a1: 21.0 / 46.0, a2: 0.0 });
    }
    let alpha: f32 = node.attr_or("alpha", 0.54)?;
    let beta: f32 = node.attr_or("beta", 0.46)?;
    cosine_window(node, CosineSum { a0: alpha.into(), a1: beta.into(), a2: 0.0 })
}

fn cosine_window(node: &mut OnnxNode, CosineSum { a0, a1, a2 }: CosineSum) -> Outputs {
    let periodic = node.attr_or("periodic", true)?;
    let dtype = node.attr_or("output_datatype", DataType::F32)?;
    node.lower(move |graph, [len], []| {
        let len = graph.size(len, "size")?;
        // A symmetric window completes its period at its last sample, and a periodic one just after it.
        let period = if periodic { len as f64 } else { len as f64 - 1.0 };
        let step = TAU / period;
        table(graph, dtype, &[len], |index| {
            let angle = step * index as f64;
            a0 - a1 * angle.cos() + a2 * (2.0 * angle).cos()
        })
    })
}

/// `[bins, bands]`: a triangle over the spectrum's bins for each band. The corners are evenly spaced on the mel
/// scale.
fn mel_weight_matrix(node: &mut OnnxNode) -> Outputs {
    let dtype = node.attr_or("output_datatype", DataType::F32)?;
    node.lower(move |graph, [bands, dft_len, sample_rate, lowest_hertz, highest_hertz], []| {
        let bands = graph.size(bands, "num_mel_bins")?;
        let dft_len = graph.size(dft_len, "dft_length")?;
        let sample_rate = graph.size(sample_rate, "sample_rate")?;
        ensure!(sample_rate > 0, "the sample rate must be positive");
        let lowest = hertz_to_mel(graph.float(lowest_hertz)?);
        let highest = hertz_to_mel(graph.float(highest_hertz)?);

        // Band `i` rises from corner `i` to corner `i + 1`, and falls to corner `i + 2`.
        let corner_bin = |corner: usize| {
            let hertz = mel_to_hertz(lowest + (highest - lowest) * corner as f64 / (bands as f64 + 2.0));
            ((dft_len as f64 + 1.0) * hertz / sample_rate as f64).floor()
        };
        table(graph, dtype, &[dft_len / 2 + 1, bands], |index| {
            let bin = index / bands;
            let band = index % bands;
            triangle(bin as f64, corner_bin(band), corner_bin(band + 1), corner_bin(band + 2))
        })
    })
}

/// Where the mel scale turns from linear to logarithmic.
const MEL_BREAK_HERTZ: f64 = 700.0;

/// The mel scale without its constant factor, which would cancel in [`mel_to_hertz`].
fn hertz_to_mel(hertz: f64) -> f64 {
    (hertz / MEL_BREAK_HERTZ).ln_1p()
}

fn mel_to_hertz(mel: f64) -> f64 {
    MEL_BREAK_HERTZ * mel.exp_m1()
}

/// The height at `x` of a triangle that is 1 at `peak`. A side may be vertical.
fn triangle(x: f64, left: f64, peak: f64, right: f64) -> f64 {
    let foot = if x < peak { left } else { right };
    if x == peak {
        1.0
    } else if foot == peak {
        0.0
    } else {
        ((x - foot) / (peak - foot)).max(0.0)
    }
}
