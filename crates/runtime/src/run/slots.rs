//! The values that pass from one segment or loop to later ones.
//!
//! Each tensor borrows a buffer until its last reader has run, so a long program holds only as many as are alive at
//! once. It takes the first that is free, which is the same one in every run that takes the same path. So such a run
//! finds its buffers large enough.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use inferrite_core::{Constant, Tensor, ValueId};

use crate::program::{Form, Program, RunValue};

/// Tensors up to this size have buffers of their own, so that a condition does not occupy the room of an image.
const MAX_SMALL_BYTES: usize = 4 << 10;

/// One program's values, by [`ValueId`]. It stays empty if the program is a single segment.
#[derive(Default)]
pub(super) struct Slots {
    slots: Vec<Slot>,
    /// For large tensors, and for small ones.
    pools: [Pool; 2],
    /// The buffers in use, each after the position of the last instruction that reads it.
    in_use: BinaryHeap<Reverse<(usize, BufferId)>>,
}

#[derive(Clone, Default)]
enum Slot {
    #[default]
    Unset,
    Constant(Constant),
    Tensor {
        buffer: BufferId,
        form: Form,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct BufferId {
    pool: usize,
    index: usize,
}

#[derive(Default)]
struct Pool {
    buffers: Vec<Tensor>,
    /// The positions of those that are not in use.
    free: BinaryHeap<Reverse<usize>>,
}

impl Slots {
    /// Frees the buffers of the tensors that no instruction reads from `position` on.
    pub fn release_before(&mut self, position: usize) {
        while let Some(&Reverse((last_read, buffer))) = self.in_use.peek()
            && last_read < position
        {
            self.in_use.pop();
            self.pools[buffer.pool].free.push(Reverse(buffer.index));
        }
    }

    /// Gives a value a buffer, and moves that out to be written. Its size is `None` if only the writer can tell.
    pub fn take(&mut self, program: &Program, value: ValueId, bytes: Option<usize>) -> Tensor {
        let pool = usize::from(bytes.is_some_and(|bytes| bytes <= MAX_SMALL_BYTES));
        let Pool { buffers, free } = &mut self.pools[pool];
        let Reverse(index) = free.pop().unwrap_or_else(|| {
            buffers.push(Tensor::default());
            // Freeing it then allocates nothing.
            free.reserve(buffers.len());
            Reverse(buffers.len() - 1)
        });
        let tensor = std::mem::take(&mut buffers[index]);
        let buffer = BufferId { pool, index };
        self.in_use.push(Reverse((program.values[value.0].last_read, buffer)));
        *self.slot(program, value) = Slot::Tensor { buffer, form: Form::default() };
        tensor
    }

    /// Moves back what was [taken](Self::take) for a value.
    pub fn put(&mut self, value: ValueId, tensor: Tensor, written_as: Form) {
        if let Slot::Tensor { buffer, form } = &mut self.slots[value.0] {
            self.pools[buffer.pool].buffers[buffer.index] = tensor;
            *form = written_as;
        }
    }

    pub fn put_constant(&mut self, program: &Program, value: ValueId, constant: Constant) {
        *self.slot(program, value) = Slot::Constant(constant);
    }

    pub fn value(&self, value: ValueId) -> RunValue<'_> {
        match self.slots.get(value.0) {
            Some(Slot::Constant(constant)) => RunValue::Constant(constant),
            Some(Slot::Tensor { buffer, .. }) => {
                RunValue::from(&self.pools[buffer.pool].buffers[buffer.index])
            }
            Some(Slot::Unset) | None => unreachable!("a program computes every value before it reads it"),
        }
    }

    pub fn form(&self, value: ValueId) -> Form {
        if let Some(Slot::Tensor { form, .. }) = self.slots.get(value.0) { *form } else { Form::default() }
    }

    fn slot(&mut self, program: &Program, value: ValueId) -> &mut Slot {
        self.slots.resize(program.values.len(), Slot::Unset);
        &mut self.slots[value.0]
    }
}
