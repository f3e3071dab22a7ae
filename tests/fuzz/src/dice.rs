//! Seeded choices, which favour the numbers that code tends to get wrong.

use inferrite_core::{DataType, Tensor, TensorInfo};

/// A source of choices.
pub struct Dice(fastrand::Rng);

impl Dice {
    /// The same seed gives the same choices.
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    /// A number below `end`, or zero.
    pub fn below(&mut self, end: usize) -> usize {
        self.0.usize(..end.max(1))
    }

    /// True once in `count` times.
    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    /// One of the items, if there are any.
    pub fn pick<I: IntoIterator<IntoIter: ExactSizeIterator>>(&mut self, items: I) -> Option<I::Item> {
        self.0.choice(items)
    }

    /// An integer of `bits` bits: a neighbour of `old`, a small one, or one beside a power of two.
    pub fn integer(&mut self, old: i64, bits: u32) -> i64 {
        let greatest = i64::MAX >> (64 - bits);
        match self.below(10) {
            0 | 1 => old.wrapping_add(self.0.i64(-2..=2)),
            2..=5 => self.0.i64(-3..=8),
            6 => self.0.i64(0..=70),
            7 => [greatest, greatest - 1, -greatest, -greatest - 1][self.below(4)],
            _ => ((1 << self.0.u32(..bits - 1)) + self.0.i64(-1..=1)) * [1, 1, 1, -1][self.below(4)],
        }
    }

    /// An extent: mostly one around a tile's size, and now and then any integer.
    pub fn extent(&mut self, old: i64, bits: u32) -> i64 {
        match self.below(8) {
            0 => self.integer(old, bits),
            1 | 2 => self.0.i64(5..=70),
            _ => self.0.i64(0..=4),
        }
    }

    /// A float of any class.
    pub fn float(&mut self) -> f32 {
        let odd = [0.0, -0.0, 1e-40, 1e-20, 1e-6, 1e5, 3e9, 1e20, f32::MAX, f32::INFINITY, f32::NAN];
        let size = if self.one_in(2) { odd[self.below(odd.len())] } else { self.0.u8(1..=24) as f32 / 8.0 };
        if self.one_in(4) { -size } else { size }
    }

    /// Removes, repeats, moves or clears items of a list.
    pub fn rearrange<T: Clone>(&mut self, items: &mut Vec<T>) -> Option<()> {
        let (at, other) = (self.pick(0..items.len())?, self.below(items.len()));
        match self.below(7) {
            0 | 1 => drop(items.remove(at)),
            2 | 3 => items.insert(other, items[at].clone()),
            4 | 5 => items.swap(at, other),
            _ => items.truncate(at),
        }
        Some(())
    }

    /// Changes one integer of a list, or its length.
    pub fn edit_list(
        &mut self,
        list: &mut Vec<i64>,
        number: impl FnOnce(&mut Self, i64) -> i64,
    ) -> Option<()> {
        match self.below(6) {
            0 => self.rearrange(list)?,
            1 => list.insert(self.below(list.len() + 1), number(self, 1)),
            _ => self.pick(list).map(|old| *old = number(self, *old))?,
        }
        Some(())
    }

    /// Changes one of the stored elements.
    pub fn edit_element(&mut self, dtype: DataType, bytes: &mut [u8]) -> Option<()> {
        let element = self.pick(bytes.chunks_exact_mut(dtype.size()))?;
        if dtype.is_float() {
            element.copy_from_slice(&stored(dtype, &[self.float().into()]));
        } else {
            let number = self.integer((element[0] as i8).into(), 8 * dtype.size() as u32);
            element.copy_from_slice(&number.to_le_bytes()[..dtype.size()]);
        }
        Some(())
    }
}

fn stored(dtype: DataType, values: &[f64]) -> Vec<u8> {
    let info = TensorInfo::new(dtype, &[values.len()]).expect("a short list");
    Tensor::from_fn(info, |index| values[index]).expect("a short list").bytes().to_vec()
}

/// Contents for a constant whose type or extents have changed, with its old values in turn. There are none if it
/// would grow large.
pub fn refill(bytes: &[u8], [from, to]: [DataType; 2], dims: &[i64]) -> Option<Vec<u8>> {
    let old = bytes.len() / from.size();
    let count = dims.iter().try_fold(1usize, |count, &dim| count.checked_mul(dim.try_into().ok()?))?;
    if count > 2048.max(2 * old) {
        return None;
    }
    let tensor = Tensor::from_bytes(TensorInfo::new(from, &[old]).ok()?, &bytes[..old * from.size()]).ok()?;
    let values = tensor.view().to_f64s().into_iter().cycle().chain(std::iter::repeat(1.0));
    Some(stored(to, &values.take(count).collect::<Vec<_>>()))
}
