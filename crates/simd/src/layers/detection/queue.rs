//! A priority queue of scores, in memory that its user provides.

/// A score and its position, as an integer that is greater for a higher score, and then for an earlier position.
pub(super) fn entry(score: f32, position: usize) -> u64 {
    let bits = score.to_bits();
    // The order is that of `f32::total_cmp`.
    let rank = if score.is_sign_negative() { !bits } else { bits | SIGN };
    u64::from(rank) << 32 | u64::from(!(position as u32))
}

const SIGN: u32 = 1 << 31;

/// A binary heap of [entries](entry). Few are ever taken out, so it costs far less than sorting them.
pub(super) struct Queue<'a> {
    entries: &'a mut [u64],
}

impl<'a> Queue<'a> {
    pub fn new(entries: &'a mut [u64]) -> Self {
        let mut queue = Self { entries };
        (0..queue.entries.len() / 2).rev().for_each(|parent| queue.sink(parent, queue.entries[parent]));
        queue
    }

    /// The highest score, and its position.
    pub fn best(&self) -> Option<(f32, usize)> {
        let entry = *self.entries.first()?;
        let rank = (entry >> 32) as u32;
        Some((f32::from_bits(if rank & SIGN == 0 { !rank } else { rank ^ SIGN }), !(entry as u32) as usize))
    }

    /// Takes the best entry out, and puts another in.
    pub fn replace_best(&mut self, entry: u64) {
        self.sink(0, entry);
    }

    pub fn remove_best(&mut self) {
        if let Some(&mut last) = self.entries.split_off_last_mut()
            && !self.entries.is_empty()
        {
            self.replace_best(last);
        }
    }

    /// Puts `entry` in the place of the one at `slot`, or as far below it as the order requires.
    fn sink(&mut self, mut slot: usize, entry: u64) {
        while let Some(&left) = self.entries.get(2 * slot + 1) {
            let right = self.entries.get(2 * slot + 2).copied().unwrap_or(0);
            if left.max(right) < entry {
                break;
            }
            self.entries[slot] = left.max(right);
            slot = 2 * slot + 1 + usize::from(right > left);
        }
        self.entries[slot] = entry;
    }
}

/// Gives the scores and their positions, from the best.
impl Iterator for Queue<'_> {
    type Item = (f32, usize);

    fn next(&mut self) -> Option<Self::Item> {
        let best = self.best()?;
        self.remove_best();
        Some(best)
    }
}
