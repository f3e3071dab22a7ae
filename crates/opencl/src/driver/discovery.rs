//! Finds the OpenCL devices of all platforms, and picks the one that the options name.

use std::cmp::Reverse;
use std::fmt;
use std::sync::Mutex;

use opencl3::device::{CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_CPU, CL_DEVICE_TYPE_GPU, Device};
use opencl3::platform::{Platform, get_platforms};

use crate::Error;
use crate::mutex::lock;

/// What sort of processor a device is, in order of preference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum DeviceKind {
    /// A graphics processor.
    Gpu,
    /// A processor that is neither a GPU nor a CPU, such as a DSP.
    Accelerator,
    /// The host's processor.
    Cpu,
}

/// An OpenCL device and its limits.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// Its position in [`devices`].
    pub index: usize,
    /// Its name.
    pub name: String,
    /// Its maker.
    pub vendor: String,
    /// The name of the OpenCL implementation.
    pub platform: String,
    /// The driver's version.
    pub driver: String,
    /// The device's OpenCL version, and whatever its driver adds to that. Arm's names its release only here.
    pub version: String,
    /// What sort of processor it is.
    pub kind: DeviceKind,
    /// Its cores or multiprocessors.
    pub compute_units: usize,
    /// The size of its memory, in bytes.
    pub global_memory: u64,
    /// Whether that memory is the host's, as it is for a phone's or an integrated GPU.
    pub has_unified_memory: bool,
    /// The size of the largest buffer, in bytes.
    pub max_allocation: usize,
    /// The local memory of a work-group, in bytes.
    pub local_memory: usize,
    /// The most work-items in a work-group.
    pub max_work_group_size: usize,
    /// NVIDIA's compute capability times ten, such as 90 for 9.0, which says what inline PTX assembly a kernel may
    /// hold. Zero for every other driver. Kernels see it as the macro `PTX`.
    pub(crate) compute_capability: u32,
}

impl DeviceInfo {
    /// Whether it has `dp4a`, which adds up four products of bytes.
    pub(crate) fn has_dp4a(&self) -> bool {
        self.compute_capability >= 61
    }

    /// Whether it has the tensor cores (`mma.sync`) and asynchronous copies (`cp.async`) that the kernels use.
    pub(crate) fn has_tensor_cores(&self) -> bool {
        self.compute_capability >= 80
    }

    /// The size of work-group for kernels that need no particular one: a power of two, and at most 256.
    pub(crate) fn default_group_size(&self) -> usize {
        1 << self.max_work_group_size.min(256).ilog2()
    }
}

/// The usable devices: GPUs first, and the largest first among those of a kind. There is at least one.
pub fn devices() -> Result<Vec<DeviceInfo>, Error> {
    Ok(discover()?.into_iter().map(|(_, info)| info).collect())
}

/// The device with this index or this part of a name, or else the first.
pub(super) fn choose(wanted: Option<&str>) -> Result<(Device, DeviceInfo), Error> {
    let found = discover()?;
    let wanted = wanted.unwrap_or("0");
    // A single digit is always an index. A larger number that no device has may be part of a name, as 4090 is.
    let index = wanted.parse::<usize>().ok().filter(|&index| index < found.len().max(10));
    let is_wanted = |info: &DeviceInfo| match index {
        Some(index) => info.index == index,
        None => info.name.to_lowercase().contains(&wanted.to_lowercase()),
    };
    let chosen = found.iter().find(|(_, info)| is_wanted(info));
    chosen.cloned().ok_or_else(|| Error::NoSuchDevice {
        wanted: wanted.to_owned(),
        available: found.iter().map(|(_, info)| format!("{} ({})", info.index, info.name)).collect(),
    })
}

/// The driver's handle and the description of each of the [`devices`].
fn discover() -> Result<Vec<(Device, DeviceInfo)>, Error> {
    // Some drivers show no devices to one thread while another is starting them.
    static STARTING: Mutex<()> = Mutex::new(());
    let _guard = lock(&STARTING);

    let mut found = Vec::new();
    for platform in get_platforms().unwrap_or_default() {
        for id in platform.get_devices(CL_DEVICE_TYPE_ALL).unwrap_or_default() {
            let device = Device::new(id);
            if is_usable(device.available(), device.compiler_available())
                && let Ok(info) = describe(&platform, &device)
            {
                found.push((device, info));
            }
        }
    }
    found.sort_by_key(|(_, info)| (info.kind, Reverse(info.compute_units)));
    for (index, (_, info)) in found.iter_mut().enumerate() {
        info.index = index;
    }
    if found.is_empty() { Err(Error::NoDevice) } else { Ok(found) }
}

/// Whether a device can run kernels from source, by the driver's answers to two queries.
fn is_usable<E>(is_available: Result<bool, E>, has_compiler: Result<bool, E>) -> bool {
    is_available.unwrap_or(false) && has_compiler.unwrap_or(false)
}

/// Asks the driver about a device. Its index is set once the devices are sorted.
pub(super) fn describe(platform: &Platform, device: &Device) -> opencl3::Result<DeviceInfo> {
    let size = |bytes: u64| usize::try_from(bytes).unwrap_or(usize::MAX);
    // Other implementations answer NVIDIA's queries too, but do not compile its assembly.
    let compute_capability = if platform.name()?.starts_with("NVIDIA") {
        10 * device.compute_capability_major_nv()? + device.compute_capability_minor_nv()?
    } else {
        0
    };
    let compute_capability = if std::env::var("DEV_CC").is_ok() { 90 } else { compute_capability }; // DEV
    let along_first_axis = device.max_work_item_sizes()?.first().copied().unwrap_or(1);
    Ok(DeviceInfo {
        index: 0,
        name: device.name()?.trim().to_owned(),
        vendor: device.vendor()?,
        platform: platform.name()?,
        driver: device.driver_version()?,
        version: device.version()?,
        kind: match device.dev_type()? {
            kind if kind & CL_DEVICE_TYPE_GPU != 0 => DeviceKind::Gpu,
            kind if kind & CL_DEVICE_TYPE_CPU != 0 => DeviceKind::Cpu,
            _ => DeviceKind::Accelerator,
        },
        compute_units: device.max_compute_units()?.max(1) as usize,
        global_memory: device.global_mem_size()?,
        // OpenCL 2.0 deprecated the query, so a driver need not answer it.
        has_unified_memory: device.host_unified_memory().unwrap_or(false),
        max_allocation: size(device.max_mem_alloc_size()?),
        local_memory: size(device.local_mem_size()?),
        max_work_group_size: device.max_work_group_size()?.min(along_first_axis).max(1),
        compute_capability,
    })
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Gpu => "GPU",
            Self::Accelerator => "accelerator",
            Self::Cpu => "CPU",
        })
    }
}

impl fmt::Display for DeviceInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, kind, compute_units, platform, driver, .. } = self;
        let memory = self.global_memory as f64 / f64::from(1 << 30);
        write!(f, "{name} ({kind}, {compute_units} compute units, {memory:.1} GiB; {platform} {driver})")
    }
}

#[cfg(test)]
mod tests {
    use super::is_usable;

    #[test]
    fn a_device_must_be_available_and_have_a_compiler() {
        assert!(is_usable::<()>(Ok(true), Ok(true)));
        for lacking in [Ok(false), Err(())] {
            assert!(!is_usable(lacking, Ok(true)) && !is_usable(Ok(true), lacking));
        }
    }
}
