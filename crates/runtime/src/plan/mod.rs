//! Planning: from a [`StaticGraph`](inferrite_core::StaticGraph), whose shapes are all known, to a [`Plan`].
//!
//! The [`Planner`] takes the graph through these stages:
//!
//! | Stage | What it decides | It gives |
//! |---|---|---|
//! | [`assign`] | The backend of each layer, or of a [`substitute`] for it | `AssignedNode`s |
//! | [`narrow`] | Which `f32` tensors are stored in 16 bits: all but the [`sensitive`] ones | `AssignedNode`s |
//! | [`fuse`] | Which neighbouring layers run as one workload | `FusedChain`s |
//! | [`prepare`] | The kernels and packed weights of each workload, and its [`record`] | `PreparedWorkload`s |
//! | [`schedule`] | The copies between memories, and each tensor's [buffer](buffers) in an [`arena`] | The `Plan` |
//!
//! If a device cannot build a workload, the first four are repeated with what the [`setbacks`] have shown.
//!
//! Before all that, while the graph is built and rewritten, its constants are folded by [`folding`], which
//! remembers costly results in [`fold_cache`]. Then [`appends`] finds the runner's [`states`] in it, and
//! [`padding`] frees it of their length.
//!
//! For a family of shapes, a [`template`] takes the nodes that are the same for all of them through the stages once,
//! and so it does with the [`row_wise`] chains.
//!
//! Start with [`planner`], which calls the stages, and [`commands`], which defines the `Plan`. [`aliases`] tells the
//! last two stages which values are the same tensor.

mod aliases;
mod appends;
mod arena;
mod assign;
mod buffers;
mod commands;
mod fold_cache;
mod folding;
mod fuse;
mod narrow;
mod padding;
mod planner;
mod prepare;
mod record;
mod row_wise;
mod schedule;
mod sensitive;
mod setbacks;
mod states;
mod substitute;
mod template;

pub(crate) use appends::append_to_states;
pub(crate) use commands::{
    Command, DevicePlan, MemorySpace, PaddedInput, Plan, PlanId, StateAccess, StateChange,
};
pub(crate) use planner::Planner;
pub use planner::check_supported;
pub(crate) use record::LazyInfo;
pub(crate) use states::{StateEdits, StateLinks};
pub(crate) use template::Template;
