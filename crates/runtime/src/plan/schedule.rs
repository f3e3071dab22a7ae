//! Orders workloads and the copies between memories, and gives every tensor a place.

use std::sync::Arc;

use inferrite_core::backend::{Domain, Footprint, Implementation, Prepared, Unsupported, WeightStore};
use inferrite_core::{AlignedBytes, Constant, ConstantData, Error, Result, StaticGraph, ValueId, invalid};

use super::layout::{Request, lay_out};
use super::prepare::{Ids, Unscheduled, unique};
use super::{DeviceConstant, DevicePlan, DeviceStep, Plan, Planner, Step};
use crate::run::{Access, Span};
use crate::value_map::ValueMap;

/// The host, or the device at this position in the plan.
type Site = Option<usize>;

/// The buffers of one site.
#[derive(Default)]
struct Memory {
    buffers: Vec<Buffer>,
    /// The buffer that holds each root value.
    holders: ValueMap<usize>,
    /// How many blocks come before the arena's.
    blocks: usize,
    /// The most that a workload needs. All share one place, which so stays in the cache.
    scratch: usize,
}

struct Buffer {
    request: Request,
    /// Its own block, unless it lies in the arena.
    block: Option<usize>,
}

struct Device<'a> {
    domain: &'a dyn Domain,
    memory: Memory,
    plan: DevicePlan,
}

/// A [`Step`] on positions in [`Memory::buffers`].
enum Draft {
    Run { site: Site, implementation: Implementation, reads: Vec<usize>, writes: Vec<usize>, scratch: usize },
    Copy { from: (Site, usize), to: (Site, usize) },
}

struct Scheduler<'a> {
    planner: &'a Planner,
    weights: &'a WeightStore,
    graph: &'a StaticGraph,
    ids: &'a Ids,
    host: Memory,
    constants: Vec<Arc<ConstantData>>,
    devices: Vec<Device<'a>>,
    /// For the root of an output, the buffer of the caller's that it should be written to.
    destinations: ValueMap<usize>,
    drafts: Vec<Draft>,
}

pub(super) fn schedule(
    planner: &Planner,
    weights: &WeightStore,
    graph: &StaticGraph,
    workloads: Vec<Unscheduled>,
    ids: &Ids,
) -> Result<Plan> {
    let (host, constants, devices, destinations, drafts) = Default::default();
    let mut scheduler =
        Scheduler { planner, weights, graph, ids, host, constants, devices, destinations, drafts };
    for &input in &graph.inputs {
        let buffer = scheduler.host.add_block(graph.info(input).byte_len());
        scheduler.host.holders.insert(input, buffer);
    }
    let mut outputs = Vec::new();
    for &output in &graph.outputs {
        let buffer = scheduler.host.add_block(graph.info(output).byte_len());
        scheduler.destinations.entry(ids.root(output)).or_insert(buffer);
        outputs.push((output, buffer));
    }

    let mut infos = Vec::with_capacity(workloads.len());
    for Unscheduled { prepared, backend, outputs, info } in workloads {
        scheduler.add(prepared, backend, &outputs).map_err(|error| info.blame(error))?;
        infos.push(info);
    }
    for (output, destination) in outputs {
        let source = scheduler.read(None, output)?;
        if source != destination && graph.info(output).elements() > 0 {
            scheduler.drafts.push(Draft::Copy { from: (None, source), to: (None, destination) });
        }
    }
    Ok(Plan { workloads: infos, ..scheduler.finish()? })
}

impl Memory {
    fn add_block(&mut self, len: usize) -> usize {
        self.buffers.push(Buffer { request: Request { len, first: 0, last: 0 }, block: Some(self.blocks) });
        self.blocks += 1;
        self.buffers.len() - 1
    }

    /// The span of each buffer and, last, that of the scratch; and the sizes of the arena's blocks.
    fn lay_out(&self, alignment: usize, max_block: usize) -> (Vec<Span>, Vec<usize>) {
        let scratch =
            Buffer { request: Request { len: self.scratch, first: 0, last: usize::MAX }, block: None };
        let buffers = || self.buffers.iter().chain([&scratch]);
        let in_arena = |buffer: &Buffer| match buffer.block {
            Some(_) => Request { len: 0, ..buffer.request },
            None => buffer.request,
        };
        let (spans, blocks) = lay_out(&buffers().map(in_arena).collect::<Vec<_>>(), alignment, max_block);
        let place = |(buffer, span): (&Buffer, Span)| match buffer.block {
            Some(block) => Span { block, offset: 0, len: buffer.request.len },
            None => Span { block: self.blocks + span.block, ..span },
        };
        (buffers().zip(spans).map(place).collect(), blocks)
    }
}

impl Scheduler<'_> {
    fn add(&mut self, prepared: Prepared, backend: usize, outputs: &[ValueId]) -> Result<()> {
        let Prepared { implementation, reads, scratch_bytes: scratch, .. } = prepared;
        let site = match implementation {
            Implementation::Host(_) => None,
            Implementation::Device(_) => Some(self.device(backend)?),
        };
        self.check_size(site, scratch)?;
        let reads: Vec<_> = reads.iter().map(|&value| self.read(site, value)).collect::<Result<_>>()?;
        let writes = outputs.iter().map(|&value| self.write(site, value)).collect::<Result<_>>()?;
        // Copies for later operands have come between.
        let now = self.drafts.len();
        let memory = self.memory(site);
        reads.iter().for_each(|&buffer| memory.buffers[buffer].request.last = now);
        memory.scratch = memory.scratch.max(scratch);
        self.drafts.push(Draft::Run { site, implementation, reads, writes, scratch });
        Ok(())
    }

    fn device(&mut self, backend: usize) -> Result<usize> {
        if let Some(known) = self.devices.iter().position(|device| device.plan.backend == backend) {
            return Ok(known);
        }
        let domain = self.planner.backend(backend).domain();
        let domain =
            domain.ok_or_else(|| invalid!("its backend made a device workload, but has no device"))?;
        let plan = DevicePlan { backend, constants: Vec::new(), arena: Vec::new(), launches: Vec::new() };
        self.devices.push(Device { domain, memory: Memory::default(), plan });
        Ok(self.devices.len() - 1)
    }

    fn memory(&mut self, site: Site) -> &mut Memory {
        site.map_or(&mut self.host, |device| &mut self.devices[device].memory)
    }

    fn check_size(&self, site: Site, len: usize) -> Result<()> {
        match site.map(|device| self.devices[device].domain.max_allocation()) {
            Some(limit) if len > limit => {
                Err(Unsupported::Limit { what: "an allocation on the device", value: len, limit }.into())
            }
            _ => Error::check_limit("memory", len, self.planner.settings.limits.memory),
        }
    }

    /// The buffer that the next step writes a value to.
    fn write(&mut self, site: Site, value: ValueId) -> Result<usize> {
        let (len, now) = (self.graph.info(value).byte_len(), self.drafts.len());
        self.check_size(site, len)?;
        let destination = self.destinations.get(&value).copied().filter(|_| site.is_none());
        let memory = self.memory(site);
        let buffer = destination.unwrap_or_else(|| {
            memory.buffers.push(Buffer { request: Request { len, first: now, last: now }, block: None });
            memory.buffers.len() - 1
        });
        memory.holders.insert(value, buffer);
        Ok(buffer)
    }

    /// The buffer that the next step finds a value in. It is copied there first if need be.
    fn read(&mut self, site: Site, value: ValueId) -> Result<usize> {
        let root = self.ids.root(value);
        let buffer = if let Some(&buffer) = self.memory(site).holders.get(&root) {
            buffer
        } else if self.graph.info(root).elements() == 0 {
            self.write(site, root)?
        } else if let Some(constant) = self.graph.known(root) {
            self.constant(site, root, constant)?
        } else {
            let holder = self.devices.iter().position(|device| device.memory.holders.contains_key(&root));
            let source = match site {
                Some(_) => None,
                None => Some(holder.ok_or_else(|| invalid!("nothing writes {root}"))?),
            };
            let from = (source, self.read(source, root)?);
            let buffer = self.write(site, root)?;
            self.drafts.push(Draft::Copy { from, to: (site, buffer) });
            buffer
        };
        self.memory(site).buffers[buffer].request.last = self.drafts.len();
        Ok(buffer)
    }

    fn constant(&mut self, site: Site, value: ValueId, constant: &Constant) -> Result<usize> {
        let (weights, len) = (self.weights, constant.info().byte_len());
        self.check_size(site, len)?;
        match site.map(|device| &mut self.devices[device]) {
            None => {
                let read = || Ok((constant.read_to_keep()?, len));
                self.constants.push(weights.get_or_pack([constant.id()], &[], read)?);
            }
            Some(Device { domain, plan, .. }) => {
                let upload =
                    || Ok((DeviceConstant(domain.allocate_constant(constant.read()?.bytes())?), len));
                plan.constants.push(weights.get_or_pack([constant.id()], &[plan.backend as u64], upload)?);
            }
        }
        let memory = self.memory(site);
        let buffer = memory.add_block(len);
        memory.holders.insert(value, buffer);
        Ok(buffer)
    }

    fn finish(self) -> Result<Plan> {
        let (host, blocks) = self.host.lay_out(AlignedBytes::ALIGNMENT, usize::MAX);
        let (spans, devices): (Vec<_>, Vec<_>) = (self.devices.into_iter())
            .map(|Device { domain, memory, plan }| {
                let (spans, mut arena) = memory.lay_out(domain.alignment().max(1), domain.max_allocation());
                // Only the padding of a block's one buffer can pass the limit.
                arena.iter_mut().for_each(|size| *size = domain.max_allocation().min(*size));
                (spans, DevicePlan { arena, ..plan })
            })
            .unzip();
        let mut plan = Plan {
            id: Arc::new(unique(1) as u64),
            steps: Vec::with_capacity(self.drafts.len()),
            workloads: Vec::new(),
            outputs: self.graph.outputs.iter().map(|&output| self.graph.info(output).clone()).collect(),
            constants: self.constants,
            host_bytes: blocks[0],
            devices,
            footprint: Footprint::default(),
        };
        let total =
            plan.outputs.iter().fold(plan.arena_bytes(), |sum, out| sum.saturating_add(out.byte_len()));
        Error::check_limit("memory", total, self.planner.settings.limits.memory)?;

        let access =
            |reads: &[Span], writes: &[Span]| Access::new(reads.into(), writes.into(), Span::default());
        let mut workloads = 0..;
        for draft in self.drafts {
            plan.steps.push(match draft {
                Draft::Run { site, implementation, reads, writes, scratch } => {
                    let spans = site.map_or(&host, |device| &spans[device]);
                    let [reads, writes] =
                        [reads, writes].map(|all| all.iter().map(|&at| spans[at]).collect());
                    let all_scratch = spans[spans.len() - 1];
                    let workload = workloads.next().unwrap_or_default();
                    match implementation {
                        Implementation::Host(implementation) => Step::Host {
                            workload,
                            implementation,
                            access: Access::new(reads, writes, all_scratch)?,
                        },
                        Implementation::Device(implementation) => {
                            let (device, scratch) =
                                (site.unwrap_or_default(), Span { len: scratch, ..all_scratch });
                            let launches = &mut plan.devices[device].launches;
                            launches.push(DeviceStep { workload, implementation, reads, writes, scratch });
                            Step::Launch { device, launch: launches.len() - 1 }
                        }
                    }
                }
                Draft::Copy { from: (Some(device), from), to: (_, to) } => {
                    Step::Download { device, from: spans[device][from], to: access(&[], &[host[to]])? }
                }
                Draft::Copy { from: (None, from), to: (Some(device), to) } => {
                    Step::Upload { device, from: access(&[host[from]], &[])?, to: spans[device][to] }
                }
                Draft::Copy { from: (None, from), to: (None, to) } => {
                    Step::Copy(access(&[host[from]], &[host[to]])?)
                }
            });
        }
        Ok(plan)
    }
}
