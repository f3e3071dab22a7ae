//! Choosing among the ways of computing one product.

use inferrite_core::Result;
use inferrite_core::backend::Unsupported;

use super::Product;
use crate::codegen::Recipe;
use crate::pipeline::Pipeline;

/// Each variant that is timed may have to be compiled.
const MOST_TIMED: usize = 16;

impl Product<'_> {
    /// The recipe of one of the `variants`, which are in order of expected speed: the one that was measured to be
    /// fastest, now or by an earlier process, or else the first.
    pub(super) fn choose<V: Copy + std::fmt::Debug>(
        self,
        variants: &[V],
        recipe: impl Fn(V) -> Result<Recipe>,
    ) -> Result<Recipe> {
        let context = self.job.context;
        if let Some(index) = self.job.variant {
            return recipe(*variants.get(index).ok_or_else(|| Unsupported::setting("variant", index))?);
        }
        let fused: Vec<_> = self.job.tail.iter().map(|operation| operation.layer.name()).collect();
        let key = format!("{} {:?} {fused:?}", env!("CARGO_PKG_VERSION"), self.problem);
        let label = |variant: &V| format!("{variant:?}").into_bytes();
        let turn = context.turn_to_tune();
        let known = context.cache().read(&key).and_then(|known| variants.iter().find(|v| label(v) == known));
        if known.is_some() || turn.is_none() || variants.len() == 1 {
            return recipe(*known.unwrap_or(&variants[0]));
        }

        let pipelines =
            variants.iter().take(MOST_TIMED).map(|&variant| Pipeline::new(context, recipe(variant)?));
        let times = Pipeline::time(&pipelines.collect::<Result<Vec<_>>>()?)?;
        // A variant that does not build or run just loses. If all do, running the first says why.
        let timed = times.into_iter().zip(variants).filter_map(|(time, variant)| Some((time.ok()?, variant)));
        let fastest = timed.min_by_key(|&(time, _)| time).map(|(_, variant)| variant);
        fastest.inspect(|variant| context.cache().write(&key, &label(variant)));
        recipe(*fastest.unwrap_or(&variants[0]))
    }
}
