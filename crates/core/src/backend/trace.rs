//! The names under which an engine reports its work through the `tracing` crate.
//!
//! A subscriber must be in place before a plan is made to see its [`CREATED`] events. Ids, counts and times
//! are recorded as `u64`, and every other field as `&str`.

/// The target of every span and event.
pub const TARGET: &str = "inferrite";

/// `DEBUG` span: reading and parsing a model.
pub const LOAD: &str = "load";
/// `DEBUG` span: making the plan for new shapes. [`REPLAY`], [`REWRITE`], [`PREPARE`] and [`BUILD`] lie inside it.
pub const PLAN: &str = "plan";
/// `DEBUG` span: expanding the graph for concrete shapes, and folding constants.
pub const REPLAY: &str = "replay";
/// `DEBUG` span: the graph passes.
pub const REWRITE: &str = "rewrite";
/// `DEBUG` span: a backend chooses kernels and packs weights for the workload [`field::ID`].
pub const PREPARE: &str = "prepare";
/// `DEBUG` span: devices compile the kernels of the workloads that have been prepared.
pub const BUILD: &str = "build";
/// `DEBUG` span: a runner fixes the memory of a plan's device workloads.
pub const BIND: &str = "bind";

/// `TRACE` span: one run of a model.
pub const RUN: &str = "run";
/// `TRACE` span: one run of the workload [`field::ID`]. On a device it covers only the queueing.
pub const WORKLOAD: &str = "workload";
/// `TRACE` span: the share of the pool thread [`field::WORKER`] in one fork of the workload [`field::ID`].
pub const TASK: &str = "task";
/// `TRACE` span: a copy of [`field::BYTES`] to a device.
pub const UPLOAD: &str = "upload";
/// `TRACE` span: a copy of [`field::BYTES`] from a device, and the wait for the kernels before it.
pub const DOWNLOAD: &str = "download";

/// `DEBUG` event: a workload has been made. It has the fields from [`field::ID`] to [`field::BYTES`].
pub const CREATED: &str = "created";
/// `DEBUG` event, after [`CREATED`]: the [`field::OP`] of a layer in the workload [`field::ID`]. There is one
/// for each fused layer, in the order in which they run.
pub const LAYER: &str = "layer";
/// `DEBUG` event, after a [`LAYER`] with the same [`field::ID`]: the [`field::NAME`] and [`field::VALUE`] of one
/// of that layer's [parameters](crate::Layer::parameters).
pub const PARAMETER: &str = "parameter";
/// `DEBUG` event, after [`CREATED`]: a layer of the model that the workload [`field::ID`] computes, with its
/// [`field::INDEX`], [`field::NAME`] and [`field::OP`].
pub const ORIGIN: &str = "origin";
/// `TRACE` event, before its [`RUN`] ends: a [`KernelTiming`](super::KernelTiming), with [`field::ID`],
/// [`field::BACKEND`], [`field::NAME`] and the fields from [`field::QUEUED_NS`] on.
pub const KERNEL: &str = "kernel";

/// The names of the fields.
pub mod field {
    /// A [`WorkloadId`](crate::backend::WorkloadId).
    pub const ID: &str = "id";
    /// An operator's name. Those of fused layers are joined with `+`.
    pub const OP: &str = "op";
    /// The [parameters](crate::Layer::parameters) of a workload's layers, joined with `; `.
    pub const DESCRIPTOR: &str = "descriptor";
    /// The types, quantization and shapes of a workload's inputs, joined with `; `.
    pub const INPUTS: &str = "inputs";
    /// The same for its outputs.
    pub const OUTPUTS: &str = "outputs";
    /// The backend's name.
    pub const BACKEND: &str = "backend";
    /// [`Record::algorithm`](crate::backend::Record::algorithm)
    pub const ALGORITHM: &str = "algorithm";
    /// [`Record::instruction_set`](crate::backend::Record::instruction_set)
    pub const INSTRUCTION_SET: &str = "instruction_set";
    /// [`Record::arithmetic`](crate::backend::Record::arithmetic), such as `f32`.
    pub const ARITHMETIC: &str = "arithmetic";
    /// The sum of its layers' [`flops`](crate::backend::Operation::flops).
    pub const FLOPS: &str = "flops";
    /// The size of a copy, or of a workload's inputs, weights and outputs.
    pub const BYTES: &str = "bytes";

    /// [`Origin::index`](crate::Origin::index)
    pub const INDEX: &str = "index";
    /// The name of a layer, a parameter or a kernel.
    pub const NAME: &str = "name";
    /// A parameter's value, such as `[2, 2]`.
    pub const VALUE: &str = "value";
    /// A pool thread's number, from 1.
    pub const WORKER: &str = "worker";

    /// When a kernel was queued, by the device's clock.
    pub const QUEUED_NS: &str = "queued_ns";
    /// When it started.
    pub const START_NS: &str = "start_ns";
    /// When it ended.
    pub const END_NS: &str = "end_ns";
    /// Its work-items, such as `64x8x1`.
    pub const GLOBAL_SIZE: &str = "global_size";
    /// Its work-group's size.
    pub const LOCAL_SIZE: &str = "local_size";
}
