//! Shares a large copy on the host among the engine's threads.

use std::sync::{Mutex, OnceLock};

use inferrite_core::backend::Executor;

use crate::Error;
use crate::mutex::lock;

/// A copy is cut into pieces of this size, so that one can be on its way to the device while the next is copied.
const PIECE_BYTES: usize = 1 << 20;
/// It gets a thread for every so many pieces, up to [`MAX_THREADS`].
const PIECES_PER_THREAD: usize = 2;
const MAX_THREADS: usize = 6;

/// Copies `from` to `to`, which is as long. The thread that has copied a piece calls `send` with its offset and its
/// bytes in `to`.
pub(super) fn copy_in_pieces(
    from: &[u8],
    to: &mut [u8],
    executor: &dyn Executor,
    send: impl Fn(usize, &[u8]) -> Result<(), Error> + Sync,
) -> Result<(), Error> {
    let most_threads = executor.threads().clamp(1, MAX_THREADS);
    let threads = (from.len() / (PIECE_BYTES * PIECES_PER_THREAD)).clamp(1, most_threads);
    let pieces = Mutex::new(from.chunks(PIECE_BYTES).zip(to.chunks_mut(PIECE_BYTES)).enumerate());
    let next_piece = || lock(&pieces).next();
    let failure = OnceLock::new();
    executor.run(threads, &|_, _| {
        while let Some((index, (piece, copy))) = next_piece() {
            copy.copy_from_slice(piece);
            if let Err(error) = send(index * PIECE_BYTES, copy) {
                failure.get_or_init(|| error);
                return;
            }
        }
    });
    failure.into_inner().map_or(Ok(()), Err)
}
