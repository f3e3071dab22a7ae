//! The layers that reduce, on every tier, where the property tests seldom reach or their tolerances cannot see.

use inferrite_core::TensorView;
use inferrite_core::backend::run_layer;
use inferrite_core::layer::{Extreme, Padding, Pool, PoolKind, Softmax, TopK, Window};
use inferrite_simd::{Isa, Simd};

/// Intel's cores are very slow to make a subnormal number.
#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "only x86 avoids subnormal results")]
fn softmax_of_distant_scores_is_never_subnormal() -> inferrite_core::Result<()> {
    // Long rows, short rows and columns.
    for (dims, axis) in [([64, 200], 1), ([640, 6], 1), ([200, 64], 0)] {
        // Half of the scores make the sum large. The others have powers around the least normal number.
        let score = |at: usize| match (at / dims[1] + at) % 2 {
            0 => 0.0,
            _ => -70.0 - (at % 199) as f32 / 10.0,
        };
        let scores: Vec<f32> = (0..dims[0] * dims[1]).map(score).collect();
        for isa in Isa::available() {
            let layer = Softmax { axis, beta: 1.0, log: false };
            let outputs = run_layer(&Simd::with_isa(isa), layer, &[TensorView::new(&dims, &scores)?])?;
            for (score, &probability) in scores.iter().zip(outputs[0].values::<f32>()?) {
                let may_vanish = *score < -80.0;
                assert!(
                    probability.is_normal() || (may_vanish && probability == 0.0),
                    "{score} in {dims:?} on {isa} gives {probability:e}"
                );
            }
        }
    }
    Ok(())
}

/// Windows that tile their images take a path of their own, as do images that are one pixel wide.
#[test]
fn pools_of_small_and_narrow_images() -> inferrite_core::Result<()> {
    const STRIDE: usize = 2;

    for (height, width, kernel) in [(6, 6, [2, 2]), (7, 9, [2, 2]), (9, 40, [3, 1]), (70, 1, [4, 1])] {
        for channels in [1, 3, 8, 24, 40, 72] {
            let dims = [3, height, width, channels];
            let bytes: Vec<i8> = (0..dims.iter().product()).map(|at: usize| (at * at % 251) as i8).collect();
            let floats: Vec<f32> = bytes.iter().map(|&byte| byte.into()).collect();
            let mut windows: Vec<Vec<i8>> = Vec::new();
            for image in bytes.chunks(height * width * channels) {
                for top in (0..=height - kernel[0]).step_by(STRIDE) {
                    for left in (0..=width - kernel[1]).step_by(STRIDE) {
                        let pixel = |tap: usize| (top + tap / kernel[1]) * width + left + tap % kernel[1];
                        let taps = || (0..kernel[0] * kernel[1]).map(pixel);
                        windows.extend(
                            (0..channels).map(|c| taps().map(|at| image[at * channels + c]).collect()),
                        );
                    }
                }
            }
            let maxima: Vec<i8> = windows.iter().filter_map(|window| window.iter().copied().max()).collect();
            let mean =
                |window: &Vec<i8>| window.iter().map(|&x| f32::from(x)).sum::<f32>() / window.len() as f32;
            let pool = |kind| Pool::new(kind, &kernel, Window::new(&[STRIDE; 2], Padding::Valid));
            for simd in Isa::available().into_iter().map(Simd::with_isa) {
                let found = run_layer(&simd, pool(PoolKind::Max), &[TensorView::new(&dims, &bytes)?])?;
                assert_eq!(found[0].values::<i8>()?, maxima, "{dims:?} on {}", simd.isa());
                let found = run_layer(&simd, pool(PoolKind::Average), &[TensorView::new(&dims, &floats)?])?;
                let means = found[0].values::<f32>()?;
                assert_eq!(means.len(), windows.len());
                let are_close =
                    means.iter().zip(&windows).all(|(found, window)| (found - mean(window)).abs() < 1e-4);
                assert!(are_close, "{dims:?} on {}", simd.isa());
            }
        }
    }
    Ok(())
}

/// TopK first narrows a row down in `f32`, where these all look alike.
#[test]
fn top_k_tells_apart_numbers_that_round_to_one_float() -> inferrite_core::Result<()> {
    let dims = [500];
    let integers: Vec<i64> = (0..500).map(|at| (1 << 40) + at).collect();
    let doubles: Vec<f64> = (0..500).map(|at| 1.0 + f64::from(at) * 1e-12).collect();
    for simd in Isa::available().into_iter().map(Simd::with_isa) {
        for x in [TensorView::new(&dims, &integers)?, TensorView::new(&dims, &doubles)?] {
            let found = run_layer(&simd, TopK { axis: 0, k: 3, extreme: Extreme::Max }, &[x])?;
            assert_eq!(found[1].values::<i64>()?, [499, 498, 497]);
        }
    }
    Ok(())
}
