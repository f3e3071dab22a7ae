//! What each failure reports: its kind, its cause and its layer.

use std::error::Error as _;

use inferrite_core::backend::{
    Backend, Domain, Implementation, PlanResources, Precision, Queue as _, Region, Sequential, Unsupported,
    WorkloadId,
};
use inferrite_core::layer::{BinaryOp, Gather};
use inferrite_core::{DataType, Error, ErrorKind, Result, TensorInfo};
use opencl3::error_codes::CL_OUT_OF_RESOURCES;

use super::{BACKEND, Case, Outcome};
use crate::driver::Queue;
use crate::{CompileContext, Options};

/// Queues a layer that picks one of `rows` rows, with that number as its id.
fn queue_gather(queue: &mut Queue, rows: usize, index: i64) -> Result<()> {
    let mut case = Case::new();
    let operands = [case.input(DataType::F32, &[rows, 4])?, case.input(DataType::I64, &[1])?];
    case.graph.layer(Gather::Slices { axis: 0, batch_dims: 0 }, operands)?;
    let resources = PlanResources::default();
    let context = resources.context(Precision::F32, &Sequential);
    let prepared = BACKEND.create_workload(&case.operations(), &context)?;
    let Implementation::Device(workload) = prepared.implementation else { panic!("it is on the host") };
    // Every operand repeats the index, which as floats is as good as anything.
    let region = || Ok::<_, Error>(Region { buffer: BACKEND.context().allocate(256)?, offset: 0, len: 256 });
    let operand = region()?;
    queue.upload(bytemuck::cast_slice(&[index; 32]), &operand)?;
    workload
        .bind(&[operand.clone(), operand], &[region()?], &region()?)?
        .enqueue(queue, WorkloadId(rows as u64))
}

#[test]
fn a_bad_index_is_reported_once_with_the_first_layer_that_met_one() -> Outcome {
    let mut queue = Queue::new(BACKEND.context().driver(), false)?;
    for (rows, index) in [(2, -2), (3, 1 << 32), (4, 4), (5, 0)] {
        queue_gather(&mut queue, rows, index)?;
    }
    let error = queue.finish().unwrap_err();
    assert!(matches!(error.root_cause(), Error::IndexOutOfRange { index: 0x1_0000_0000, len: 3 }));
    assert!(matches!(error, Error::InWorkload { workload: WorkloadId(3), .. }), "{error}");
    queue_gather(&mut queue, 2, 1)?;
    Ok(queue.finish().map(drop)?)
}

#[test]
fn a_failed_wait_names_the_layers_since_the_last_one() -> Outcome {
    let mut queue = Queue::new(BACKEND.context().driver(), false)?;
    queue_gather(&mut queue, 2, 0)?;
    queue.finish()?;
    (3..6).try_for_each(|rows| queue_gather(&mut queue, rows, 0))?;
    let lost = crate::Error::Driver { action: "finish its work", code: CL_OUT_OF_RESOURCES };
    let error = queue.check_wait(Err(lost)).unwrap_err();
    assert!(matches!(error, Error::InWorkload { workload: WorkloadId(5), .. }));
    assert!(error.to_string().ends_with("CL_OUT_OF_RESOURCES, in this layer or one of the 2 before it"));
    assert_eq!(error.kind(), ErrorKind::Device);
    let deepest = std::iter::successors(error.source(), |&cause| cause.source()).last().ok_or("no source")?;
    assert_eq!(deepest.to_string(), "OpenCL could not finish its work: CL_OUT_OF_RESOURCES");
    Ok(())
}

#[test]
fn failures_have_their_kinds_and_say_what_went_wrong() -> Outcome {
    #[track_caller]
    fn check(error: Option<impl Into<Error>>, kind: ErrorKind, mentions: &str) {
        let error: Error = error.expect("it must fail").into();
        assert_eq!(error.kind(), kind, "{error}");
        assert!(error.to_string().contains(mentions), "{error}");
        let own = error.source().and_then(|source| source.downcast_ref::<crate::Error>());
        assert_eq!(own.map(crate::Error::kind), Some(kind));
    }

    let context = BACKEND.context();
    let missing = CompileContext::new(&Options::default().with_device("abacus"));
    check(missing.err(), ErrorKind::Settings, &context.device().name);
    let limit = context.max_allocation();
    check(context.allocate(limit + 1).err(), ErrorKind::Limit, &limit.to_string());
    let broken =
        context.programs().register("broken", "kernel void broken() { undeclared_name = 1; }".into())?;
    check(context.programs().built(&broken, 1).err(), ErrorKind::Device, "undeclared_name");
    Ok(())
}

#[test]
fn a_region_that_is_too_small_is_an_internal_error() -> Outcome {
    let region = Region { buffer: BACKEND.context().allocate(4)?, offset: 0, len: 4 };
    let error = BACKEND.context().queue(false)?.upload(&[0; 8], &region).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Internal);
    Ok(())
}

#[test]
fn refusals_name_the_type_or_the_limit() -> Outcome {
    let mut case = Case::new();
    let doubles = case.graph.input(TensorInfo::new(DataType::F64, &[2])?);
    let huge = case.graph.input(TensorInfo::new(DataType::U8, &[1 << 16, 1 << 15])?);
    [doubles, huge].into_iter().try_for_each(|x| case.graph.layer(BinaryOp::Add, [x, x]).map(drop))?;
    let reasons: Vec<_> = case.operations().iter().map(|operation| BACKEND.is_supported(operation)).collect();
    assert!(matches!(reasons[..], [Err(Unsupported::Type { .. }), Err(Unsupported::Limit { .. })]));
    Ok(())
}
