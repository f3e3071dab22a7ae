//! How much memory one plan may spend on Winograd's transformed weights, which are larger than plain ones.
//!
//! The choice of Winograd decides how floats are rounded, and no result may depend on earlier runs. So each plan
//! starts with the whole budget, and its layers ask in the model's order.

use std::collections::HashSet;
use std::sync::{Mutex, PoisonError};

use inferrite_core::ConstantId;

/// By how much a plan's transformed weights may exceed the plain ones.
const LIMIT_BYTES: usize = 24 << 20;

/// One plan's budget. It lives in [`Context::plan_state`](inferrite_core::backend::Context::plan_state).
#[derive(Default)]
pub(super) struct Budget(Mutex<Spending>);

#[derive(Default)]
struct Spending {
    granted: HashSet<Request>,
    used_bytes: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Request {
    filter: ConstantId,
    extra_bytes: usize,
}

impl Budget {
    /// Whether a filter may grow by `extra_bytes`. A request that was granted once is granted again for free.
    pub fn grant(&self, filter: ConstantId, extra_bytes: usize) -> bool {
        let request = Request { filter, extra_bytes };
        let mut spending = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if spending.granted.contains(&request) {
            return true;
        }
        let fits = extra_bytes <= LIMIT_BYTES - spending.used_bytes;
        if fits {
            spending.granted.insert(request);
            spending.used_bytes += extra_bytes;
        }
        fits
    }
}

#[cfg(test)]
mod tests {
    use inferrite_core::{Constant, Tensor};

    use super::*;

    #[test]
    fn a_grant_is_counted_once_and_lasts() {
        let [first, second] = [1u8, 2].map(|value| Constant::from(Tensor::scalar(value)).id());
        let budget = Budget::default();
        let most = LIMIT_BYTES - 1;
        let answers = [(first, most), (second, 2), (first, most), (second, 1)]
            .map(|(id, bytes)| budget.grant(id, bytes));
        assert_eq!(answers, [true, false, true, true]);
    }
}
