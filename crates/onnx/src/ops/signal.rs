//! Fourier transforms, and the tables that audio models use with them.

use std::f64::consts::TAU;

use inferrite_core::layer::Dft;
use inferrite_core::lowering::Stft;
use inferrite_core::{DataType, ensure};

use super::Operator;
use crate::math::Math;
use crate::node::{Node, Outputs};

pub const OPERATORS: &[Operator] = &[
    ("BlackmanWindow", |n| window(n, [0.42, 0.5, 0.08])),
    ("DFT", dft),
    ("HammingWindow", hamming),
    ("HannWindow", |n| window(n, [0.5, 0.5, 0.0])),
    ("MelWeightMatrix", mel_weights),
    ("STFT", stft),
];

fn dft(n: &mut Node) -> Outputs {
    let (inverse, onesided) = (n.or("inverse", false)?, n.or("onesided", false)?);
    let default_axis = if n.opset < 20 { n.or("axis", 1)? } else { -2 };
    n.lower(move |g, [x], [len, axis]| {
        let axis = g.shape(x).axis(axis.map_or(Ok(default_axis), |axis| g.int(axis))?)?;
        let extent = g.shape(x)[axis];
        let implied = if inverse && onesided { 2 * extent.saturating_sub(1) } else { extent };
        g.layer(
            Dft { axis, len: len.map_or(Ok(implied), |len| g.size(len, "size"))?, inverse, onesided },
            [x],
        )
    })
}

fn stft(n: &mut Node) -> Outputs {
    let onesided = n.or("onesided", true)?;
    n.lower(move |g, [signal, step], [window, frame_len]| {
        // Exporters leave out the last axis of a real signal.
        let signal =
            if let [batch, len] = *g.shape(signal) { g.reshape(signal, &[batch, len, 1])? } else { signal };
        let [_, samples, _] = g.dims(signal)?;
        let implied = window.map_or(samples, |window| g.info(window).elements());
        let frame_len = frame_len.map_or(Ok(implied), |len| g.size(len, "size"))?;
        g.layer(Stft { frame_len, step: g.size(step, "size")?, onesided }, [Some(signal), window])
    })
}

fn hamming(n: &mut Node) -> Outputs {
    let (alpha, beta) = if n.opset < 29 {
        (25.0 / 46.0, 21.0 / 46.0)
    } else {
        (n.or("alpha", 0.54f32)?.into(), n.or("beta", 0.46f32)?.into())
    };
    window(n, [alpha, beta, 0.0])
}

/// A sum of cosines with alternating signs.
fn window(n: &mut Node, [a, b, c]: [f64; 3]) -> Outputs {
    let (periodic, dtype) = (n.or("periodic", true)?, n.or("output_datatype", DataType::F32)?);
    n.lower(move |g, [len], []| {
        let len = g.size(len, "size")?;
        let step = TAU / (len as f64 - f64::from(!periodic));
        g.table(dtype, &[len], |at| a - b * (step * at as f64).cos() + c * (2.0 * step * at as f64).cos())
    })
}

fn mel_weights(n: &mut Node) -> Outputs {
    let dtype = n.or("output_datatype", DataType::F32)?;
    n.lower(move |g, [bands, len, rate, lowest, highest], []| {
        let (bands, len, rate) = (g.size(bands, "size")?, g.size(len, "size")?, g.size(rate, "size")?);
        ensure!(rate > 0, "the sample rate must be positive");
        // The mel scale, without its constant factor.
        let [low, high] = [g.float(lowest)?, g.float(highest)?].map(|hertz| (hertz / 700.0).ln_1p());
        let edge = |index: usize| {
            let hertz = 700.0 * (low + (high - low) * index as f64 / (bands as f64 + 2.0)).exp_m1();
            ((len as f64 + 1.0) * hertz / rate as f64).floor()
        };
        g.table(dtype, &[len / 2 + 1, bands], |at| {
            let (bin, [left, peak, right]) =
                ((at / bands) as f64, [0, 1, 2].map(|next| edge(at % bands + next)));
            let foot = if bin < peak { left } else { right };
            if bin == peak {
                1.0
            } else if foot == peak {
                0.0
            } else {
                ((bin - foot) / (peak - foot)).max(0.0)
            }
        })
    })
}
