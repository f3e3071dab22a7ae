//! Finds kernels that the device can build and launch.
//!
//! Only the driver knows a kernel's work-group limit, and only once the kernel is built: it falls as the registers
//! rise. Every kernel takes its sizes and features from a [`DeviceInfo`], so one that does not build or fit is
//! generated again for a device that claims less:
//!
//! | What went wrong | The next device has |
//! |---|---|
//! | The work-group is above the kernel's limit | Work-groups within that limit |
//! | It takes too much local memory | Half the local memory, and work-groups of half the size |
//! | It does not build | Fewer optional features. With none left, half the local memory and a quarter of the group |
//!
//! Each workload starts from the real device, and passes over the programs that are known to fail without compiling
//! anything. So where it ends does not depend on which other workloads were made before.

use inferrite_core::Result;
use inferrite_core::backend::Unsupported;

use crate::codegen::KernelSequence;
use crate::driver::KernelLimits;
use crate::workload::OpenClWorkload;
use crate::{CompileContext, DeviceInfo, Error};

/// A kernel that does not build with work-groups of this size has some other fault than its size.
const MIN_GROUP_SIZE_TO_BUILD: usize = 16;

const WORK_ITEMS: &str = "work-items";
const LOCAL_BYTES: &str = "bytes of local memory";

/// The first workload that is not known to fail, of those that `kernels_for` gives for `device` and for lesser ones.
///
/// If all are, the error is [`Unsupported::Build`].
pub(crate) fn first_that_may_run(
    context: &CompileContext,
    device: &DeviceInfo,
    mut kernels_for: impl FnMut(&DeviceInfo) -> Result<KernelSequence>,
) -> Result<OpenClWorkload> {
    let mut workload = OpenClWorkload::new(context, device, kernels_for(device)?)?;
    let mut lowered = None;
    while let Some(failure) = workload.known_failure() {
        // On one line, since `inspect` shows it in a table.
        let refusal = || Unsupported::Build(Vec::from_iter(failure.to_string().split_whitespace()).join(" "));
        let lesser = lesser_device(lowered.as_ref().unwrap_or(device), &failure).ok_or_else(refusal)?;
        let mut sequence = match kernels_for(&lesser) {
            // The layer has no kernel for so small a device.
            Err(inferrite_core::Error::Unsupported(_)) => return Err(refusal().into()),
            generated => generated?,
        };
        if lesser.max_work_group_size < device.max_work_group_size {
            *sequence.record.algorithm.to_mut() +=
                &format!(", groups of up to {}", lesser.max_work_group_size);
        }
        workload = OpenClWorkload::new(context, &lesser, sequence)?.in_place_of(workload);
        lowered = Some(lesser);
    }
    Ok(workload)
}

/// Checks that a built kernel can be launched in work-groups of this size.
pub(crate) fn check_fit(
    context: &CompileContext,
    kernel: &'static str,
    limits: KernelLimits,
    group_size: usize,
) -> Result<(), Error> {
    let check = |resource, needed, limit| {
        if needed <= limit { Ok(()) } else { Err(Error::DoesNotFit { kernel, resource, needed, limit }) }
    };
    check(WORK_ITEMS, group_size, limits.max_group_size.min(context.programs().stand_in_limit()))?;
    check(LOCAL_BYTES, limits.local_bytes, context.device().local_memory)
}

/// The device to generate for after a failure on this one, if there is a lesser one that may help.
fn lesser_device(device: &DeviceInfo, failure: &Error) -> Option<DeviceInfo> {
    let with_limits = |group_size: usize, local_memory| {
        // Kernels expect a power of two, and there is none up to zero.
        let max_work_group_size = 1 << group_size.checked_ilog2()?;
        Some(DeviceInfo { max_work_group_size, local_memory, ..device.clone() })
    };
    let group_size = device.default_group_size();
    match *failure {
        // The size falls even if the layer has ignored the last one, so that the search ends.
        Error::DoesNotFit { resource: WORK_ITEMS, limit, .. } => {
            with_limits(limit.min(device.max_work_group_size - 1), device.local_memory)
        }
        Error::DoesNotFit { .. } => with_limits(group_size / 2, device.local_memory / 2),
        _ => match with_fewer_features(device) {
            Some(plainer) => Some(plainer),
            None if group_size > MIN_GROUP_SIZE_TO_BUILD => {
                with_limits((group_size / 4).max(MIN_GROUP_SIZE_TO_BUILD), device.local_memory / 2)
            }
            None => None,
        },
    }
}

/// The device without the newest of its optional features, unless it has only plain OpenCL C.
fn with_fewer_features(device: &DeviceInfo) -> Option<DeviceInfo> {
    /// The first compute capability with the tensor cores that the kernels use.
    const AMPERE: u32 = 80;

    if device.compute_capability > AMPERE {
        return Some(DeviceInfo { compute_capability: AMPERE, ..device.clone() });
    }
    let plain = DeviceInfo {
        compute_capability: 0,
        has_fast_byte_products: false,
        extensions: String::new(),
        ..device.clone()
    };
    (plain != *device).then_some(plain)
}
