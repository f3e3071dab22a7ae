//! The memory for one version of a state, which may lie on the host, on a device, or on both.
//!
//! It is copied only when a plan wants it where it is not. So a state that only a device's workloads use never
//! comes to the host.

use std::num::NonZero;
use std::sync::Arc;

use inferrite_core::backend::{DeviceBuffer, Region};
use inferrite_core::{Result, Tensor, TensorInfo};
use inferrite_registry::Registry;

use super::device::Devices;

/// A runner's devices, with the backends that they belong to.
pub(crate) struct DeviceAccess<'a> {
    pub devices: &'a mut Devices,
    pub registry: &'a Registry,
}

/// A state's allocation on a device. The plans that are bound to it refer to it weakly, to know when it has gone.
pub(super) struct DeviceStore {
    /// The position of the device's backend in the registry.
    backend: usize,
    pub buffer: DeviceBuffer,
    len: usize,
}

/// One of a state's two buffers. Its type and shape are kept by its owner, which passes them in as `info`.
#[derive(Default)]
pub(super) struct StateBuffer {
    pub host: Tensor,
    pub device: Option<Arc<DeviceStore>>,
    /// Whether `host` has the contents.
    is_on_host: bool,
    /// Whether `device` has them.
    is_on_device: bool,
}

impl StateBuffer {
    pub fn on_host(host: Tensor) -> Self {
        Self { host, device: None, is_on_host: true, is_on_device: false }
    }

    /// Whether any memory has its contents.
    pub fn has_contents(&self) -> bool {
        self.is_on_host || self.is_on_device
    }

    /// Discards the contents, and keeps the memory.
    pub fn clear(&mut self) {
        self.is_on_host = false;
        self.is_on_device = false;
    }

    /// Gets it ready to be written on the device of a backend, or for `None` on the host. Contents that are there
    /// stay, and any others are out of date from now on.
    pub fn claim(
        &mut self,
        backend: Option<usize>,
        info: &TensorInfo,
        access: &mut DeviceAccess<'_>,
    ) -> Result<()> {
        match backend {
            Some(backend) => self.reserve_on_device(backend, info.byte_len(), access)?,
            None => self.host.reuse(info)?,
        }
        self.is_on_host = backend.is_none();
        self.is_on_device = backend.is_some();
        Ok(())
    }

    /// Copies its contents to the device of a backend, or for `None` to the host, unless they are there.
    pub fn fetch(
        &mut self,
        backend: Option<usize>,
        info: &TensorInfo,
        access: &mut DeviceAccess<'_>,
    ) -> Result<()> {
        let holder = self.device.as_ref().filter(|_| self.is_on_device);
        if backend.is_some() && holder.map(|store| store.backend) == backend {
            return Ok(());
        }
        if !self.is_on_host
            && let Some(store) = holder
        {
            self.host.reuse(info)?;
            let queue = access.devices.queue(access.registry, store.backend)?;
            queue.download(&store.start(info.byte_len()), self.host.bytes_mut())?;
            self.is_on_host = true;
        }
        if let Some(backend) = backend {
            self.is_on_device = false;
            self.reserve_on_device(backend, info.byte_len(), access)?;
            if let Some(store) = &self.device {
                let queue = access.devices.queue(access.registry, backend)?;
                queue.upload(self.host.bytes(), &store.start(info.byte_len()))?;
            }
            self.is_on_device = true;
        }
        Ok(())
    }

    /// A new buffer on the same device, which has as much of each of so many `lines` of this one as fits. It is `None`
    /// unless the contents are on a device that has room for that.
    pub fn resized_on_device(
        &self,
        info: &TensorInfo,
        resized_info: &TensorInfo,
        lines: usize,
        access: &mut DeviceAccess<'_>,
    ) -> Result<Option<Self>> {
        let Some(store) = self.device.as_ref().filter(|_| self.is_on_device) else { return Ok(None) };
        let (backend, len) = (store.backend, resized_info.byte_len());
        let domain = super::device::domain_of(access.registry, backend)?;
        if len > domain.max_allocation() {
            return Ok(None);
        }
        let resized = DeviceStore { backend, buffer: domain.allocate(len)?, len };
        if let Some(lines) = NonZero::new(lines) {
            let queue = access.devices.queue(access.registry, backend)?;
            queue.copy(&store.start(info.byte_len()), &resized.start(len), lines)?;
        }
        Ok(Some(Self { device: Some(Arc::new(resized)), is_on_device: true, ..Self::default() }))
    }

    fn reserve_on_device(&mut self, backend: usize, len: usize, access: &DeviceAccess<'_>) -> Result<()> {
        if self.device.as_ref().is_none_or(|store| store.backend != backend || store.len < len) {
            let buffer = super::device::domain_of(access.registry, backend)?.allocate(len)?;
            self.device = Some(Arc::new(DeviceStore { backend, buffer, len }));
        }
        Ok(())
    }
}

impl DeviceStore {
    /// Its first `len` bytes.
    fn start(&self, len: usize) -> Region {
        Region { buffer: self.buffer.clone(), offset: 0, len }
    }
}
