//! Kernels that do not build or fit, and the smaller ones that take their place.

use std::fs;
use std::path::Path;

use inferrite_core::backend::{
    Backend, Built, Context, Domain, Implementation, Operation, PlanResources, Precision, Prepared,
    Sequential, Unsupported,
};
use inferrite_core::layer::{
    Axes, Conv, LayerNorm, MatMul, Padding, Reduce, ReduceOp, Softmax, Transpose, UnaryOp, Window,
};
use inferrite_core::{DataType, ElementType, Error, Layer, Quantization, Result};

use super::recurrent::whole_lstm;
use super::{BACKEND, Case, Outcome, attention};
use crate::codegen::{BufferRef, Kernel, KernelSequence};
use crate::driver::WorkSize;
use crate::fitting::first_that_may_run;
use crate::{CacheDir, CompileContext, DeviceInfo, OpenCl, Options};

/// A backend on which no kernel is allowed more work-items than this.
pub(super) fn limited_to(work_items: usize, options: &Options) -> Result<OpenCl> {
    let context = CompileContext::new(options)?;
    context.programs().set_stand_in_limit(work_items);
    Ok(OpenCl::new(context))
}

pub(super) fn uncached() -> Options {
    Options::default().with_cache(CacheDir::Off)
}

/// The shared backend, starting from lower limits and with tiles in local memory.
/// That spares compiling the kernels that would not fit.
struct Lowered {
    device: DeviceInfo,
    forced_variant: Option<usize>,
}

impl Lowered {
    fn to(max_work_group_size: usize) -> Self {
        let device = DeviceInfo {
            max_work_group_size,
            local_memory: 4 << 10,
            has_own_local_memory: true,
            ..BACKEND.context().device().clone()
        };
        Self { device, forced_variant: None }
    }
}

impl Backend for Lowered {
    fn name(&self) -> &str {
        "lowered"
    }

    fn is_supported(&self, operation: &Operation<'_>) -> Result<(), Unsupported> {
        BACKEND.is_supported(operation)
    }

    fn create_workload(&self, chain: &[Operation<'_>], context: &Context<'_>) -> Result<Prepared> {
        let sequence =
            BACKEND.kernels_within(&self.device, chain, context, &context.tables(), self.forced_variant)?;
        assert!(
            sequence.kernels.iter().all(|kernel| kernel.work.group_size <= self.device.max_work_group_size)
        );
        BACKEND.prepare_within(&self.device, chain, context, self.forced_variant)
    }

    fn domain(&self) -> Option<&dyn Domain> {
        BACKEND.domain()
    }
}

fn case_of(layer: impl Into<Layer>, dims: &[usize]) -> Result<Case> {
    let mut case = Case::new();
    let x = case.input(DataType::F32, dims)?;
    case.graph.layer(layer, [x])?;
    Ok(case)
}

fn layer_norm(dims: &[usize]) -> Result<Case> {
    case_of(LayerNorm { axes: Axes::new([1])?, epsilon: 1e-5, center: true }, dims)
}

/// A padded convolution that overhangs every tile.
fn convolution(element: ElementType) -> Result<Case> {
    let mut case = Case::new();
    let operands =
        [case.input(element.clone(), &[1, 5, 7, 20])?, case.constant(element.clone(), &[18, 3, 3, 20])?];
    let conv = Conv { window: Window::new(&[1, 1], Padding::SameUpper), groups: 1 };
    case.graph.layer_as(conv, operands, &element)?;
    Ok(case)
}

/// Makes a case's workload once, and gives its algorithm and what came of building it.
fn attempt(backend: &OpenCl, case: &Case) -> Result<(String, Built)> {
    let resources = PlanResources::default();
    let context = resources.context(Precision::F32, &Sequential);
    let prepared = backend.create_workload(&case.operations(), &context)?;
    let Implementation::Device(workload) = prepared.implementation else { panic!("it is on the host") };
    Ok((prepared.record.algorithm.into_owned(), workload.build(&context)?))
}

#[test]
fn a_kernel_above_its_limit_is_made_again_and_that_is_remembered() -> Result<()> {
    let backend = limited_to(64, &uncached())?;
    assert_eq!(
        attempt(&backend, &layer_norm(&[3, 384])?)?,
        ("one pass in registers".into(), Built::MakeAgain)
    );
    // Other sizes share the program, and so what is known of it.
    let case = layer_norm(&[5, 384])?;
    assert_eq!(attempt(&backend, &case)?, ("one pass in registers, groups of up to 64".into(), Built::Ready));
    case.check(&backend, 1e-4)?;
    assert!(backend.context().ceilings()?.bytes_per_second > 0.0);
    Ok(())
}

#[test]
fn a_layer_that_fits_in_no_variant_is_declined() -> Result<()> {
    let error = case_of(UnaryOp::Neg, &[4])?.run(&limited_to(0, &uncached())?).unwrap_err();
    let Error::Unsupported(Unsupported::Build(reason)) = error else { panic!("{error}") };
    assert!(reason.starts_with("the OpenCL kernel elementwise needs "), "{reason}");
    assert!(reason.ends_with(" work-items in a work-group, but its limit is 0"), "{reason}");
    Ok(())
}

#[test]
fn the_last_resorts_of_a_product_are_exact() -> Result<()> {
    let bytes = ElementType::quantized(DataType::U8, Quantization::per_tensor(0.001, 120)?);
    convolution(bytes)?.check(&Lowered::to(16), 0.0)?;
    [16, 4, 1]
        .into_iter()
        .try_for_each(|limit| convolution(DataType::F32.into())?.check(&Lowered::to(limit), 0.0))
}

#[test]
fn kernels_that_share_local_memory_are_right_in_small_groups() -> Result<()> {
    let sum = Reduce { op: ReduceOp::Sum, axes: Axes::new([0, 2])?, keep_dims: false };
    for limit in [16, 1] {
        let backend = Lowered::to(limit);
        case_of(Transpose::from_sources(&[1, 0]), &[13, 35])?.check(&backend, 0.0)?;
        case_of(sum, &[3, 2, 5001])?.check(&backend, 0.0)?;
        layer_norm(&[3, 52])?.check(&backend, 1e-4)?;
        attention::check(&attention::prompt()?, &backend)?;
        whole_lstm(3, 20, 3)?.check(&backend, 0.0)?;
        case_of(Softmax::along(0), &[300, 20])?
            .check(&Lowered { forced_variant: Some(0), ..backend }, 1e-5)?;
    }
    Ok(())
}

#[test]
fn the_tuner_skips_variants_that_do_not_fit() -> Result<()> {
    let mut case = Case::new();
    let operands = [case.input(DataType::F32, &[256, 4])?, case.constant(DataType::F32, &[4, 256])?];
    case.graph.layer(MatMul::default(), operands)?;
    let backend = limited_to(64, &uncached().with_tune(true))?;
    assert_eq!(attempt(&backend, &case)?.1, Built::Ready);
    case.check(&backend, 0.0)
}

/// Builds a kernel with this body in a new context, and gives the variant that works and how many builds that took.
fn settle(body: &'static str, cache: &Path, compute_capability: u32) -> Result<(DeviceInfo, usize)> {
    let context = CompileContext::new(&Options::default().with_cache(CacheDir::At(cache.into())))?;
    let device = DeviceInfo { compute_capability, max_work_group_size: 256, ..context.device().clone() };
    let mut last = device.clone();
    for builds in 1.. {
        let workload = first_that_may_run(&context, &device, |device| {
            last = device.clone();
            let work = WorkSize { groups: 1, group_size: device.default_group_size() };
            let mut kernel = Kernel::new("picky", body, work);
            kernel.pass_output("y", "uint", BufferRef::Output { bytes: 4 });
            Ok(KernelSequence::new("test", DataType::U32).then(kernel))
        })?;
        if workload.build_on(1) == Built::Ready {
            return Ok((last, builds));
        }
    }
    unreachable!()
}

#[test]
fn a_kernel_that_does_not_build_loses_its_features_and_then_its_size() -> Outcome {
    const BODY: &str = "#if PTX || GROUP > 64\n#error too fancy\n#endif\nKERNEL { *y = 1; }";

    let folder = tempfile::tempdir()?;
    let (device, builds) = settle(BODY, folder.path(), 90)?;
    assert_eq!((device.compute_capability, device.max_work_group_size, builds), (0, 64, 4));

    // Three failures and a binary are kept. A later process finds them all, and so writes none again.
    let written = || -> std::io::Result<Vec<_>> {
        fs::read_dir(folder.path())?.map(|entry| entry?.metadata()?.modified()).collect()
    };
    let before = written()?;
    assert_eq!(settle(BODY, folder.path(), 90)?.0, device);
    assert_eq!((before.len(), written()?), (4, before));
    Ok(())
}

#[test]
fn a_kernel_that_never_builds_is_declined_with_the_log_and_tried_again_by_the_next_process() -> Outcome {
    let folder = tempfile::tempdir()?;
    let error = settle("KERNEL { *y = undeclared_name; }", folder.path(), 0).unwrap_err();
    let Error::Unsupported(Unsupported::Build(reason)) = error else { panic!("{error}") };
    assert!(reason.contains("picky did not build") && reason.contains("undeclared_name"), "{reason}");
    assert_eq!(fs::read_dir(folder.path())?.count(), 0);
    Ok(())
}
