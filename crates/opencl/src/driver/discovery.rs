use std::fmt;
use std::sync::{Mutex, PoisonError};

use opencl3::device::{CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_CPU, CL_DEVICE_TYPE_GPU, Device};
use opencl3::platform::{Platform, get_platforms};

use crate::Error;

/// What sort of processor a device is, in order of preference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DeviceKind {
    /// A graphics processor.
    Gpu,
    /// Neither of the others.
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
    /// What sort of processor it is.
    pub kind: DeviceKind,
    /// Its cores or multiprocessors.
    pub compute_units: usize,
    /// The size of its memory, in bytes.
    pub global_memory: u64,
    /// The size of the largest buffer, in bytes.
    pub max_allocation: usize,
    /// The local memory of a work-group, in bytes.
    pub local_memory: usize,
    /// The most work-items in a work-group.
    pub max_work_group_size: usize,
    /// Such as 90 for NVIDIA's compute capability 9.0; zero where kernels cannot hold PTX.
    pub(crate) ptx: u32,
}

/// The usable devices: GPUs first, and the largest first among those of a kind. There is at least one.
pub fn devices() -> Result<Vec<DeviceInfo>, Error> {
    Ok(discover()?.into_iter().map(|(_, info)| info).collect())
}

pub(super) fn choose(wanted: Option<&str>) -> Result<(Device, DeviceInfo), Error> {
    let (found, wanted) = (discover()?, wanted.unwrap_or("0"));
    let index = wanted.parse().ok().filter(|&index: &usize| index < found.len().max(10));
    let named = |info: &DeviceInfo| info.name.to_lowercase().contains(&wanted.to_lowercase());
    let chosen =
        found.iter().find(|(_, info)| index.map_or_else(|| named(info), |index| index == info.index));
    chosen.cloned().ok_or_else(|| Error::NoSuchDevice {
        wanted: wanted.to_owned(),
        available: found.iter().map(|(_, info)| format!("{} ({})", info.index, info.name)).collect(),
    })
}

fn discover() -> Result<Vec<(Device, DeviceInfo)>, Error> {
    // Some drivers show no devices to one thread while another is starting them.
    static STARTING: Mutex<()> = Mutex::new(());
    let _alone = STARTING.lock().unwrap_or_else(PoisonError::into_inner);

    let mut found = Vec::new();
    for platform in get_platforms().unwrap_or_default() {
        let devices =
            platform.get_devices(CL_DEVICE_TYPE_ALL).unwrap_or_default().into_iter().map(Device::new);
        let usable =
            devices.filter(|device| device.available().and(device.compiler_available()).unwrap_or(false));
        found.extend(usable.filter_map(|device| Some((device, describe(&platform, &device).ok()?))));
    }
    found.sort_by_key(|(_, info)| (info.kind, std::cmp::Reverse(info.compute_units)));
    found.iter_mut().enumerate().for_each(|(index, (_, info))| info.index = index);
    if found.is_empty() { Err(Error::NoDevice) } else { Ok(found) }
}

fn describe(platform: &Platform, device: &Device) -> opencl3::Result<DeviceInfo> {
    let size = |bytes: u64| usize::try_from(bytes).unwrap_or(usize::MAX);
    // Other implementations answer NVIDIA's queries too, but do not compile its assembly.
    let ptx = match platform.name()?.starts_with("NVIDIA") {
        true => 10 * device.compute_capability_major_nv()? + device.compute_capability_minor_nv()?,
        false => 0,
    };
    let along_first_axis = device.max_work_item_sizes()?.first().copied().unwrap_or(1);
    Ok(DeviceInfo {
        index: 0,
        name: device.name()?.trim().to_owned(),
        vendor: device.vendor()?,
        platform: platform.name()?,
        driver: device.driver_version()?,
        kind: match device.dev_type()? {
            kind if kind & CL_DEVICE_TYPE_GPU != 0 => DeviceKind::Gpu,
            kind if kind & CL_DEVICE_TYPE_CPU != 0 => DeviceKind::Cpu,
            _ => DeviceKind::Accelerator,
        },
        compute_units: device.max_compute_units()?.max(1) as usize,
        global_memory: device.global_mem_size()?,
        max_allocation: size(device.max_mem_alloc_size()?),
        local_memory: size(device.local_mem_size()?),
        max_work_group_size: device.max_work_group_size()?.min(along_first_axis).max(1),
        ptx,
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
