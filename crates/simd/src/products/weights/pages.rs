//! Memory for packed weights. Every run streams through all of them, so on Linux large ones go on huge pages.

use std::ops::{Deref, DerefMut};

use inferrite_core::{AlignedBytes, Result};

/// Bytes that start on a cache line.
pub(in crate::products) enum WeightMemory {
    Ordinary(AlignedBytes),
    #[cfg(target_os = "linux")]
    Huge(inferrite_kernels::HugePageBytes),
}

impl WeightMemory {
    pub fn zeroed(len: usize) -> Result<Self> {
        // Smaller weights would free hardly a page when they are dropped, and the allocator can use their memory again.
        #[cfg(target_os = "linux")]
        if len >= 256 << 10 {
            let bytes = inferrite_kernels::HugePageBytes::zeroed(len);
            return bytes.map(Self::Huge).map_err(|_| inferrite_core::Error::OutOfMemory(len));
        }
        AlignedBytes::zeroed(len).map(Self::Ordinary)
    }
}

impl Deref for WeightMemory {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Ordinary(bytes) => bytes,
            #[cfg(target_os = "linux")]
            Self::Huge(bytes) => bytes,
        }
    }
}

impl DerefMut for WeightMemory {
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Ordinary(bytes) => bytes,
            #[cfg(target_os = "linux")]
            Self::Huge(bytes) => bytes,
        }
    }
}
