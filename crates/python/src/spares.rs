//! The memory of outputs that Python has freed, which the next run writes to again.
//!
//! Every run gives new arrays. A decoder's are tens of megabytes for each token, and clearing new memory for them
//! takes as long as computing them. So a large array comes back here when its last reference goes, in place of any
//! earlier one of the same output.

use std::sync::{Arc, Mutex, Weak};

use inferrite::core::Result;
use inferrite::{Runner, Tensor};

use crate::arrays::OwnedArray;

/// The allocator serves a smaller array as quickly.
const MIN_BYTES: usize = 32 << 10;

/// At most one tensor for each output of a signature, by its position.
#[derive(Default)]
pub struct Spares(Mutex<Vec<Spare>>);

#[derive(Default)]
struct Spare {
    tensor: Tensor,
    /// The most bytes that the tensor has ever had, and so about what it has allocated.
    room: usize,
}

/// Where an output's tensor goes when it is freed.
pub struct WayBack {
    spares: Weak<Spares>,
    position: usize,
    room: usize,
}

impl Spares {
    /// Has `runner` write to the spare tensors in the run that `run` makes, and gives its outputs as arrays.
    pub fn reuse_in(
        self: &Arc<Self>,
        runner: &mut Runner,
        run: impl FnOnce(&mut Runner) -> inferrite::runtime::Result<inferrite::Outputs>,
    ) -> inferrite::runtime::Result<Vec<OwnedArray>> {
        let spares = self.0.try_lock().map(|mut spares| std::mem::take(&mut *spares)).unwrap_or_default();
        let rooms: Vec<_> = spares.iter().map(|spare| spare.room).collect();
        runner.recycle(spares.into_iter().map(|spare| spare.tensor));
        let outputs = run(runner)?.into_tensors().into_iter().enumerate();
        let room = |position| rooms.get(position).copied().unwrap_or(0);
        Ok(outputs.map(|(position, it)| self.lend(it, position, room(position))).collect::<Result<_>>()?)
    }

    /// For the one result of a call that is no run: a spare tensor of this type and shape, or else a new one.
    #[cfg(feature = "media")]
    pub fn take_or_make(self: &Arc<Self>, info: &inferrite::TensorInfo) -> Result<(Tensor, WayBack)> {
        let spare = self.0.try_lock().ok().and_then(|mut spares| spares.pop());
        let tensor = match spare {
            Some(Spare { tensor, .. }) if tensor.info() == info => tensor,
            _ => Tensor::zeros(info.clone())?,
        };
        Ok((tensor, WayBack { spares: Arc::downgrade(self), position: 0, room: info.byte_len() }))
    }

    /// `room` is that of the spare tensor that the output was written to.
    fn lend(self: &Arc<Self>, mut tensor: Tensor, position: usize, mut room: usize) -> Result<OwnedArray> {
        let len = tensor.bytes().len();
        // A caller who keeps one token's scores must not keep the memory of a whole prompt's.
        if len < room / 2 {
            tensor = Tensor::from_bytes(tensor.info().clone(), tensor.bytes())?;
            room = 0;
        }
        let way_back = || WayBack { spares: Arc::downgrade(self), position, room: room.max(len) };
        OwnedArray::new(tensor, (len >= MIN_BYTES).then(way_back))
    }
}

impl WayBack {
    pub fn send(self, tensor: Tensor) {
        // It never waits: in a forked child, the thread that holds the lock may not exist.
        if let Some(spares) = self.spares.upgrade()
            && let Ok(mut spares) = spares.0.try_lock()
        {
            let count = spares.len().max(self.position + 1);
            spares.resize_with(count, Spare::default);
            spares[self.position] = Spare { tensor, room: self.room };
        }
    }
}
