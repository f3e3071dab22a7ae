//! `inferrite devices`: the processors that each backend of this build can use.

use anyhow::Result;
use inferrite_profiling::Table;

use crate::output::print;

pub fn main() -> Result<()> {
    let mut table = Table::new(&["backend", ">device", ""]);
    #[cfg(feature = "opencl")]
    match inferrite::opencl::devices() {
        Ok(devices) => {
            for device in devices {
                table.row(["opencl", &device.index.to_string(), &device.to_string()]);
            }
        }
        Err(error) => table.row(["opencl", "", &error.to_string()]),
    }
    #[cfg(feature = "simd")]
    {
        let tiers: Vec<_> = inferrite::simd::Isa::available().iter().map(|isa| isa.name()).collect();
        let architecture = std::env::consts::ARCH;
        let cpus = std::thread::available_parallelism()?;
        table.row(["simd", "", &format!("{cpus} {architecture} CPUs with {}", tiers.join(", "))]);
    }
    table.row(["reference", "", "one CPU"]);
    print(&table.to_string())
}
