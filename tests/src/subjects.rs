//! The backends under test. Each is made once, and shared by all tests.

use std::sync::{Arc, LazyLock};

use crate::harness::Subject;

/// The reference itself, which must write every output whatever its buffers held.
pub fn reference() -> &'static [Subject] {
    static SUBJECT: LazyLock<Subject> = LazyLock::new(|| Subject {
        name: "reference".into(),
        backend: Arc::new(inferrite_reference::Reference),
    });
    std::slice::from_ref(&SUBJECT)
}

/// The SIMD backend on each instruction set that this CPU has.
#[cfg(feature = "simd")]
pub fn simd() -> &'static [Subject] {
    use inferrite_simd::{Isa, Simd};

    static SUBJECTS: LazyLock<Vec<Subject>> = LazyLock::new(|| {
        let on = |isa: Isa| Subject {
            name: format!("simd on {}", isa.name()),
            backend: Arc::new(Simd::with_isa(isa)),
        };
        Isa::available().into_iter().map(on).collect()
    });
    &SUBJECTS
}

/// The OpenCL backend on its default device.
#[cfg(feature = "opencl")]
pub fn opencl() -> &'static [Subject] {
    use inferrite_opencl::{CacheDir, CompileContext, OpenCl, Options};

    static SUBJECT: LazyLock<Subject> = LazyLock::new(|| {
        // Caching would only slow the tests: PoCL compiles each kernel again to give out its binary,
        // and has a cache.
        let context = CompileContext::new(&Options { cache: CacheDir::Off, ..Options::default() });
        let backend = OpenCl::new(context.unwrap_or_else(|error| panic!("{error}")));
        Subject { name: "opencl".into(), backend: Arc::new(backend) }
    });
    std::slice::from_ref(&SUBJECT)
}
