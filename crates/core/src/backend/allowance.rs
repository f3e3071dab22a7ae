use std::collections::HashSet;

use crate::ConstantId;

/// The memory that the backends of one plan have been allowed to spend on faster, larger forms of weights.
///
/// The form decides how floats are rounded. So each plan starts afresh, and none depends on those before it.
#[derive(Default)]
pub(super) struct Allowance {
    granted: HashSet<(ConstantId, usize)>,
    spent: usize,
}

impl Allowance {
    /// By how much a plan's forms may exceed plain ones.
    const BUDGET: usize = 24 << 20;

    pub fn grant(&mut self, source: ConstantId, bytes: usize) -> bool {
        if bytes <= Self::BUDGET - self.spent && self.granted.insert((source, bytes)) {
            self.spent += bytes;
        }
        self.granted.contains(&(source, bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Constant, Tensor};

    #[test]
    fn a_grant_is_counted_once_and_lasts() {
        let [first, second] = [1u8, 2].map(|value| Constant::from(Tensor::scalar(value)).id());
        let (mut allowance, most) = (Allowance::default(), Allowance::BUDGET - 1);
        let answers = [(first, most), (second, 2), (first, most), (second, 1)]
            .map(|(id, bytes)| allowance.grant(id, bytes));
        assert_eq!(answers, [true, false, true, true]);
    }
}
