//! Working memory whose size a model decides. Running out of it is an error, where `Vec` would abort the process.

use bytemuck::Zeroable;
use inferrite_core::{Error, Result};

/// `vec![0; len]`
pub fn try_zeros<T: Zeroable>(len: usize) -> Result<Vec<T>> {
    bytemuck::allocation::try_zeroed_vec(len)
        .map_err(|()| Error::OutOfMemory(len.saturating_mul(size_of::<T>())))
}

/// `items.collect::<Vec<_>>()`
pub fn try_collect<T>(items: impl IntoIterator<Item = T>) -> Result<Vec<T>> {
    let mut list = Vec::new();
    let mut items = items.into_iter();
    while let Some(item) = items.next() {
        if list.len() == list.capacity() {
            let (at_least, _) = items.size_hint();
            let more = at_least.saturating_add(1);
            let bytes = more.saturating_add(list.len()).saturating_mul(size_of::<T>());
            list.try_reserve(more).map_err(|_| Error::OutOfMemory(bytes))?;
        }
        list.push(item);
    }
    Ok(list)
}
