//! Lets a user, or a test, give a device the kernels of another sort of device.
//!
//! Kernels are chosen from a [`DeviceInfo`] alone, so it is enough to change that.

use std::env;
use std::sync::LazyLock;

use inferrite_core::{Error, ErrorKind};

use super::{DeviceInfo, DeviceKind};

/// The environment variable that forces a [`Family`].
const VARIABLE: &str = "INFERRITE_OPENCL_KERNELS";

/// The family that the variable names, if it is set. The error is a value that names none.
static FORCED: LazyLock<Result<Option<Family>, String>> =
    LazyLock::new(|| Family::named(&env::var_os(VARIABLE).unwrap_or_default().to_string_lossy()));

/// A set of kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Family {
    Desktop,
    Phone,
}

impl Family {
    fn named(name: &str) -> Result<Option<Self>, String> {
        match name {
            "" => Ok(None),
            "desktop" => Ok(Some(Self::Desktop)),
            "phone" => Ok(Some(Self::Phone)),
            _ => Err(name.to_owned()),
        }
    }
}

#[cfg(test)]
thread_local! {
    /// See [`DeviceInfo::while_changed`].
    static CHANGE: std::cell::Cell<Option<fn(&mut DeviceInfo)>> = const { std::cell::Cell::new(None) };
}

impl DeviceInfo {
    /// Fails if the user has asked for a family of kernels that does not exist.
    pub(crate) fn check_forced_family() -> inferrite_core::Result<()> {
        let Err(name) = &*FORCED else { return Ok(()) };
        Err(Error::new(ErrorKind::Settings, format!("{VARIABLE}: {name:?} is neither phone nor desktop")))
    }

    /// The description from which kernels are chosen: the device's own, unless a family is forced.
    pub(super) fn with_forced_family(mut self) -> Self {
        #[cfg(test)]
        if let Some(change) = CHANGE.get() {
            change(&mut self);
            return self;
        }
        match *FORCED {
            Ok(Some(Family::Desktop)) => self.pose_as_desktop(),
            Ok(Some(Family::Phone)) => self.pose_as_phone(),
            Ok(None) | Err(_) => {}
        }
        self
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
