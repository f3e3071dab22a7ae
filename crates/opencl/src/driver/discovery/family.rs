//! Lets a user, or a test, give a device the kernels of another sort of device.
//!
//! Kernels are chosen from a [`DeviceInfo`] alone, so it is enough to change that.

use super::{DeviceInfo, DeviceKind};
use crate::Error;
use crate::environment::{Family, forced_family};

#[cfg(test)]
thread_local! {
    /// See [`DeviceInfo::while_changed`].
    static CHANGE: std::cell::Cell<Option<fn(&mut DeviceInfo)>> = const { std::cell::Cell::new(None) };
}

impl DeviceInfo {
    /// The description from which kernels are chosen: the device's own, unless a family is forced.
    pub(super) fn with_forced_family(mut self) -> Result<Self, Error> {
        #[cfg(test)]
        if let Some(change) = CHANGE.get() {
            change(&mut self);
            return Ok(self);
        }
        match forced_family()? {
            Some(Family::Desktop) => self.pose_as_desktop(),
            Some(Family::Phone) => self.pose_as_phone(),
            None => {}
        }
        Ok(self)
    }

    /// Makes products stage their tiles in local memory.
    pub(crate) fn pose_as_desktop(&mut self) {
        self.has_own_local_memory = true;
    }

    /// Takes on the limits of a Mali-G610 with four cores. The extensions stay those that the device has.
    pub(crate) fn pose_as_phone(&mut self) {
        self.kind = DeviceKind::Gpu;
        self.has_own_local_memory = false;
        self.compute_units = 4;
        self.max_work_group_size = self.max_work_group_size.min(256);
        self.local_memory = self.local_memory.min(32 << 10);
        self.compute_capability = 0;
    }

    /// Calls `open`. A device that it opens is described as `change` says, whatever the environment asks for.
    #[cfg(test)]
    pub(crate) fn while_changed<T>(change: fn(&mut Self), open: impl FnOnce() -> T) -> T {
        CHANGE.set(Some(change));
        let opened = open();
        CHANGE.set(None);
        opened
    }
}
