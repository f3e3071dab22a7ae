//! Finds the OpenCL devices of all platforms, and picks the one that the options name.

#[cfg(any(target_os = "android", all(test, target_os = "linux")))]
pub(super) mod android;
mod family;

use std::cmp::Reverse;
use std::fmt;
use std::sync::Mutex;

use opencl3::device::{CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_CPU, CL_DEVICE_TYPE_GPU, CL_GLOBAL, Device};
use opencl3::platform::{Platform, get_platforms};

use crate::Error;
use crate::error::DriverResult;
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
    /// Whether local memory is a faster memory of its own. On a Mali or a CPU it is only global memory.
    pub(crate) has_own_local_memory: bool,
    /// Whether one instruction adds up four products of bytes. A driver may offer the extension without that.
    pub(crate) has_fast_byte_products: bool,
    /// The names of its extensions, with spaces in between.
    pub(crate) extensions: String,
}

impl DeviceInfo {
    /// Whether it has `dp4a`, which adds up four products of bytes.
    pub(crate) fn has_dp4a(&self) -> bool {
        self.compute_capability >= 61
    }

    /// The name of the instruction or the extension that adds up four products of bytes, if it has one.
    pub(crate) fn byte_products(&self) -> Option<&'static str> {
        const EXTENSIONS: [&str; 3] = [
            "cl_arm_integer_dot_product_accumulate_int8",
            "cl_arm_integer_dot_product_int8",
            "cl_khr_integer_dot_product",
        ];
        if self.has_dp4a() {
            return Some("dp4a");
        }
        EXTENSIONS.into_iter().find(|name| self.has_extension(name))
    }

    /// Whether products can multiply in `half`. On NVIDIA's GPUs, `f16` is for the tensor cores.
    pub(crate) fn has_half_arithmetic(&self) -> bool {
        self.compute_capability == 0 && self.has_extension("cl_khr_fp16")
    }

    /// Whether it is a GPU whose local memory is only global memory.
    pub(crate) fn is_like_mali(&self) -> bool {
        self.kind == DeviceKind::Gpu && !self.has_own_local_memory
    }

    fn has_extension(&self, name: &str) -> bool {
        self.extensions.split_whitespace().any(|extension| extension == name)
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

/// The usable devices: discrete GPUs, then integrated ones, then all others, with the largest first in each class.
/// There is at least one.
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
    let (device, listed) = chosen.ok_or_else(|| Error::NoSuchDevice {
        wanted: wanted.to_owned(),
        available: found.iter().map(|(_, info)| format!("{} ({})", info.index, info.name)).collect(),
    })?;
    Ok((*device, listed.clone().with_forced_family()?))
}

/// The driver's handle and the description of each of the [`devices`].
fn discover() -> Result<Vec<(Device, DeviceInfo)>, Error> {
    // Some drivers show no devices to one thread while another is starting them.
    static STARTING: Mutex<()> = Mutex::new(());
    let _guard = lock(&STARTING);

    #[cfg(target_os = "android")]
    android::load_library();
    let mut found = Vec::new();
    for platform in get_platforms().unwrap_or_default() {
        for id in platform.get_devices(CL_DEVICE_TYPE_ALL).unwrap_or_default() {
            let device = Device::new(id);
            if is_usable(device.available(), device.compiler_available())
                && let Ok(info) = query(&platform, &device)
            {
                found.push((device, info));
            }
        }
    }
    sort_by_preference(&mut found);
    for (index, (_, info)) in found.iter_mut().enumerate() {
        info.index = index;
    }
    if found.is_empty() { Err(Error::NoDevice) } else { Ok(found) }
}

/// Puts the device that is likely to be fastest first.
///
/// Compute units compare only within a vendor: an integrated GPU of Intel's has 96, and a far faster card of
/// NVIDIA's 24. So the vendors in a class are ranked by the memory of their largest device there.
fn sort_by_preference<T>(devices: &mut [(T, DeviceInfo)]) {
    let class = |info: &DeviceInfo| (info.kind, info.has_unified_memory);
    let all: Vec<_> = devices.iter().map(|(_, info)| info.clone()).collect();
    devices.sort_by_cached_key(|(_, info)| {
        let kin = all.iter().filter(|other| class(other) == class(info) && other.vendor == info.vendor);
        let largest_memory = kin.map(|other| other.global_memory).max();
        (class(info), Reverse(largest_memory), info.vendor.clone(), Reverse(info.compute_units))
    });
}

/// Whether a device can run kernels from source, by the driver's answers to two queries.
fn is_usable<E>(is_available: Result<bool, E>, has_compiler: Result<bool, E>) -> bool {
    is_available.unwrap_or(false) && has_compiler.unwrap_or(false)
}

/// The description from which a device's kernels are chosen. Its index is zero.
pub(super) fn describe(platform: &Platform, device: &Device) -> Result<DeviceInfo, Error> {
    query(platform, device).or_could_not("describe the device")?.with_forced_family()
}

/// Asks the driver about a device. Its index is set once the devices are sorted.
fn query(platform: &Platform, device: &Device) -> opencl3::Result<DeviceInfo> {
    let size = |bytes: u64| usize::try_from(bytes).unwrap_or(usize::MAX);
    // Other implementations answer NVIDIA's queries too, but do not compile its assembly.
    let compute_capability = if platform.name()?.starts_with("NVIDIA") {
        10 * device.compute_capability_major_nv()? + device.compute_capability_minor_nv()?
    } else {
        0
    };
    let along_first_axis = device.max_work_item_sizes()?.first().copied().unwrap_or(1);
    let kind = match device.dev_type()? {
        kind if kind & CL_DEVICE_TYPE_GPU != 0 => DeviceKind::Gpu,
        kind if kind & CL_DEVICE_TYPE_CPU != 0 => DeviceKind::Cpu,
        _ => DeviceKind::Accelerator,
    };
    let vendor = device.vendor()?;
    let has_own_local_memory =
        device.local_mem_type()? != CL_GLOBAL || has_local_memory_anyway(kind, &vendor);
    let extensions = device.extensions()?;
    let acceleration = || device.integer_dot_product_acceleration_properties_4x8bit_packed_khr();
    let has_fast_byte_products = extensions.contains("cl_arm_integer_dot_product_int8")
        || extensions.contains("cl_khr_integer_dot_product")
            && acceleration().is_ok_and(|properties| properties.signed_accelerated != 0);
    Ok(DeviceInfo {
        index: 0,
        name: device.name()?.trim().to_owned(),
        vendor,
        platform: platform.name()?,
        driver: device.driver_version()?,
        version: device.version()?,
        kind,
        compute_units: device.max_compute_units()?.max(1) as usize,
        global_memory: device.global_mem_size()?,
        // OpenCL 2.0 deprecated the query, so a driver need not answer it.
        has_unified_memory: device.host_unified_memory().unwrap_or(false),
        max_allocation: size(device.max_mem_alloc_size()?),
        local_memory: size(device.local_mem_size()?),
        max_work_group_size: device.max_work_group_size()?.min(along_first_axis).max(1),
        compute_capability,
        has_own_local_memory,
        has_fast_byte_products,
        extensions,
    })
}

/// Whether a device is known to have local memory of its own. Mesa's driver says of every device that it has none.
fn has_local_memory_anyway(kind: DeviceKind, vendor: &str) -> bool {
    kind == DeviceKind::Gpu
        && ["AMD", "Intel", "NVIDIA", "Qualcomm"].iter().any(|name| vendor.starts_with(name))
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
    use super::*;

    fn device(
        name: &str,
        kind: DeviceKind,
        has_unified_memory: bool,
        compute_units: usize,
        gib: u64,
    ) -> DeviceInfo {
        DeviceInfo {
            index: 0,
            name: name.into(),
            vendor: name.split(' ').next().unwrap_or_default().into(),
            platform: String::new(),
            driver: String::new(),
            version: String::new(),
            kind,
            compute_units,
            global_memory: gib << 30,
            has_unified_memory,
            max_allocation: 1 << 30,
            local_memory: 32 << 10,
            max_work_group_size: 256,
            compute_capability: 0,
            has_own_local_memory: true,
            has_fast_byte_products: false,
            extensions: String::new(),
        }
    }

    #[test]
    fn a_discrete_gpu_is_preferred_and_compute_units_count_only_within_a_vendor() {
        let best_first = [
            device("NVIDIA fast", DeviceKind::Gpu, false, 68, 10),
            device("NVIDIA roomy", DeviceKind::Gpu, false, 28, 12),
            device("Intel discrete", DeviceKind::Gpu, false, 128, 6),
            device("Intel integrated", DeviceKind::Gpu, true, 96, 32),
            device("AMD processor", DeviceKind::Cpu, true, 256, 64),
        ];
        for shift in 0..best_first.len() {
            let mut found: Vec<_> = best_first.iter().rev().map(|info| ((), info.clone())).collect();
            found.rotate_left(shift);
            sort_by_preference(&mut found);
            assert!(found.iter().map(|(_, info)| info).eq(&best_first), "{found:#?}");
        }
    }

    #[test]
    fn only_a_desktop_or_adreno_gpu_has_local_memory_against_its_drivers_word() {
        assert!(has_local_memory_anyway(DeviceKind::Gpu, "AMD"));
        assert!(!has_local_memory_anyway(DeviceKind::Gpu, "Arm"));
        assert!(!has_local_memory_anyway(DeviceKind::Cpu, "Intel(R) Corporation"));
    }

    #[test]
    fn arms_dot_product_is_preferred_and_names_match_whole() {
        let with = |extensions: &str| DeviceInfo {
            extensions: extensions.into(),
            ..device("Arm Mali", DeviceKind::Gpu, true, 4, 8)
        };
        let both = with("cl_khr_integer_dot_product cl_khr_fp16  cl_arm_integer_dot_product_int8");
        assert_eq!(both.byte_products(), Some("cl_arm_integer_dot_product_int8"));
        assert!(both.has_half_arithmetic());
        let neither = with("cl_khr_fp64 cl_khr_fp16_extra cl_arm_integer_dot_product_accumulate_int16");
        assert!(neither.byte_products().is_none() && !neither.has_half_arithmetic());
    }

    #[test]
    fn a_device_must_be_available_and_have_a_compiler() {
        assert!(is_usable::<()>(Ok(true), Ok(true)));
        for lacking in [Ok(false), Err(())] {
            assert!(!is_usable(lacking, Ok(true)) && !is_usable(Ok(true), lacking));
        }
    }
}
