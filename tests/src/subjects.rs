//! The backends under test.

use std::sync::{Arc, LazyLock};

use crate::harness::Subject;

/// The reference itself, which must write every output whatever its buffers held.
pub fn reference() -> &'static [Subject] {
    static ONE: LazyLock<[Subject; 1]> =
        LazyLock::new(|| [("reference".into(), Arc::new(inferrite_reference::Reference))]);
    &*ONE
}

/// The SIMD backend on each instruction set that this CPU has.
#[cfg(feature = "simd")]
pub fn simd() -> &'static [Subject] {
    use inferrite_simd::{Isa, Simd};
    let tier = |isa: Isa| -> Subject { (format!("simd on {}", isa.name()), Arc::new(Simd::with_isa(isa))) };
    static TIERS: std::sync::OnceLock<Vec<Subject>> = std::sync::OnceLock::new();
    TIERS.get_or_init(|| Isa::available().into_iter().map(tier).collect())
}

/// The OpenCL backend on its default device.
#[cfg(feature = "opencl")]
pub fn opencl() -> &'static [Subject] {
    static ONE: LazyLock<[Subject; 1]> = LazyLock::new(|| {
        use inferrite_opencl::{CacheDir, CompileContext, OpenCl, Options};
        // PoCL compiles each kernel a second time to give out its binary, and has a cache of its own.
        let context = CompileContext::new(&Options { cache: CacheDir::Off, ..Options::default() });
        [("opencl".into(), Arc::new(OpenCl::new(context.unwrap_or_else(|error| panic!("{error}")))))]
    });
    &*ONE
}
