//! Chooses the next token from the logits.
//!
//! The steps are in the usual order: the temperature, top-k, top-p, and a draw. Each takes linear time, since a
//! vocabulary has up to a quarter of a million tokens. Candidates stay in the order of their ids, so a seed gives the
//! same token however the standard library selects.

use std::cmp::Ordering;

use crate::{Error, Result};

/// The settings of [`Options`](crate::Options) that shape the distribution. The default leaves it as it is.
#[derive(Clone, Copy)]
pub struct Sampling {
    pub temperature: f32,
    pub top_k: usize,
    pub top_p: f32,
}

impl Default for Sampling {
    fn default() -> Self {
        Self { temperature: 1.0, top_k: 0, top_p: 1.0 }
    }
}

#[derive(Clone, Copy)]
struct Candidate {
    token: u32,
    /// Its logit, and after the softmax its probability times a common factor.
    score: f32,
}

impl Candidate {
    /// The likeliest comes first, and of equals the one with the lowest id.
    fn by_rank(&self, other: &Self) -> Ordering {
        other.score.total_cmp(&self.score).then(self.token.cmp(&other.token))
    }
}

pub struct Sampler {
    sampling: Sampling,
    random: SplitMix64,
    candidates: Vec<Candidate>,
    /// A copy of the candidates that may be reordered.
    scratch: Vec<Candidate>,
}

impl Sampler {
    pub fn new(sampling: Sampling, seed: u64) -> Self {
        Self { sampling, random: SplitMix64 { state: seed }, candidates: Vec::new(), scratch: Vec::new() }
    }

    pub fn choose(&mut self, logits: &[f32]) -> Result<u32> {
        let Sampling { temperature, top_k, top_p } = self.sampling;
        let best = likeliest(logits).ok_or(Error::NotFinite)?;
        if temperature == 0.0 || top_k == 1 || best.score.is_infinite() {
            return Ok(best.token);
        }
        self.gather(logits, if top_k == 0 { logits.len() } else { top_k.min(logits.len()) });
        for candidate in &mut self.candidates {
            candidate.score = ((candidate.score - best.score) / temperature).exp();
        }
        if top_p < 1.0 {
            self.keep_nucleus(top_p);
        }
        let mut remaining = self.random.next_fraction() * total(&self.candidates);
        let drawn = self.candidates.iter().find(|candidate| {
            remaining -= f64::from(candidate.score);
            remaining < 0.0
        });
        // Rounding can leave a trace of the total over.
        Ok(drawn.unwrap_or(&best).token)
    }

    /// Makes the `count` likeliest tokens the candidates. Most tokens only get compared with the worst of those so far.
    fn gather(&mut self, logits: &[f32], count: usize) {
        self.candidates.clear();
        let mut to_beat = f32::NEG_INFINITY;
        for (token, &score) in (0..).zip(logits) {
            if score > to_beat {
                self.candidates.push(Candidate { token, score });
                if self.candidates.len() == 2 * count {
                    to_beat = self.keep_likeliest(count).score;
                }
            }
        }
        if self.candidates.len() > count {
            self.keep_likeliest(count);
        }
    }

    /// Keeps `count` of the candidates, and gives the worst of them.
    fn keep_likeliest(&mut self, count: usize) -> Candidate {
        self.scratch.clone_from(&self.candidates);
        let worst = *self.scratch.select_nth_unstable_by(count - 1, Candidate::by_rank).1;
        self.candidates.retain(|candidate| candidate.by_rank(&worst).is_le());
        worst
    }

    /// Keeps the fewest candidates that have `share` of the probability. It finds the last of them by bisection.
    fn keep_nucleus(&mut self, share: f32) {
        self.scratch.clone_from(&self.candidates);
        let mut missing = f64::from(share) * total(&self.candidates);
        let mut undecided = &mut self.scratch[..];
        while undecided.len() > 1 {
            let middle = undecided.len() / 2;
            undecided.select_nth_unstable_by(middle, Candidate::by_rank);
            let (better, worse) = undecided.split_at_mut(middle);
            let of_better = total(better);
            if of_better >= missing {
                undecided = better;
            } else {
                missing -= of_better;
                undecided = worse;
            }
        }
        let last = undecided[0];
        self.candidates.retain(|candidate| candidate.by_rank(&last).is_le());
    }
}

fn total(candidates: &[Candidate]) -> f64 {
    candidates.iter().map(|candidate| f64::from(candidate.score)).sum()
}

/// The first token with the greatest logit. It is `None` if all are NaN or minus infinity.
fn likeliest(logits: &[f32]) -> Option<Candidate> {
    const BLOCK: usize = 64;

    let mut best = Candidate { token: 0, score: f32::NEG_INFINITY };
    for (first, block) in (0..).step_by(BLOCK).zip(logits.chunks(BLOCK)) {
        // Few blocks have a better token. Without an early exit, asking that compiles to vector instructions.
        if block.iter().fold(false, |found, &score| found | (score > best.score)) {
            for (token, &score) in (first..).zip(block) {
                if score > best.score {
                    best = Candidate { token, score };
                }
            }
        }
    }
    (best.score > f32::NEG_INFINITY).then_some(best)
}

/// The generator of Steele, Lea and Flood. It is written out so that a seed means the same in every release.
struct SplitMix64 {
    state: u64,
}

impl SplitMix64 {
    /// A number from 0 up to 1.
    fn next_fraction(&mut self) -> f64 {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mut bits = self.state;
        bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^= bits >> 31;
        (bits >> (u64::BITS - f64::MANTISSA_DIGITS)) as f64 / (1u64 << f64::MANTISSA_DIGITS) as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROBABILITIES: [f32; 5] = [0.1, 0.4, 0.05, 0.3, 0.15];

    #[track_caller]
    fn assert_draws(sampling: Sampling, weights: [f32; 5]) {
        const DRAWS: usize = 20_000;

        let mut sampler = Sampler::new(sampling, 7);
        let mut counts = [0; 5];
        for _ in 0..DRAWS {
            counts[sampler.choose(&PROBABILITIES.map(f32::ln)).unwrap() as usize] += 1;
        }
        for (count, weight) in counts.into_iter().zip(weights) {
            let expected = weight / weights.iter().sum::<f32>();
            assert_eq!(count == 0, weight == 0.0, "{counts:?}");
            assert!((count as f32 / DRAWS as f32 - expected).abs() < 0.015, "{counts:?}");
        }
    }

    #[test]
    fn tokens_are_drawn_as_often_as_their_probabilities_say() {
        let plain = Sampling::default();
        assert_draws(plain, PROBABILITIES);
        assert_draws(Sampling { top_k: usize::MAX, ..plain }, PROBABILITIES);
        assert_draws(Sampling { temperature: 0.5, ..plain }, PROBABILITIES.map(|p| p * p));
        assert_draws(Sampling { temperature: 0.0, ..plain }, [0.0, 1.0, 0.0, 0.0, 0.0]);
        assert_draws(Sampling { top_k: 2, ..plain }, [0.0, 0.4, 0.0, 0.3, 0.0]);
        assert_draws(Sampling { top_p: 0.8, ..plain }, [0.0, 0.4, 0.0, 0.3, 0.15]);
        assert_draws(Sampling { top_p: 1e-9, ..plain }, [0.0, 1.0, 0.0, 0.0, 0.0]);
        // Among the best three, two have 82% of the probability.
        assert_draws(Sampling { top_k: 3, top_p: 0.8, ..plain }, [0.0, 0.4, 0.0, 0.3, 0.0]);
    }

    #[test]
    fn the_filters_keep_what_sorting_would() {
        let mut random = SplitMix64 { state: 1 };
        // Whole numbers, so that many are equal and sums are exact.
        let scores: Vec<_> = (0..1000).map(|_| (random.next_fraction() * 200.0).floor() as f32).collect();
        let mut sorted: Vec<_> =
            (0..).zip(&scores).map(|(token, &score)| Candidate { token, score }).collect();
        sorted.sort_by(Candidate::by_rank);
        let ids = |candidates: &[Candidate]| {
            candidates.iter().map(|candidate| candidate.token).collect::<std::collections::BTreeSet<_>>()
        };
        let mut sampler = Sampler::new(Sampling::default(), 0);
        for count in [2, 7, 50, 600, 1000] {
            sampler.gather(&scores, count);
            assert_eq!(ids(&sampler.candidates), ids(&sorted[..count]));
            sampler.keep_nucleus(0.75);
            let enough =
                (1..).find(|&kept| total(&sorted[..kept]) >= 0.75 * total(&sorted[..count])).unwrap();
            assert_eq!(ids(&sampler.candidates), ids(&sorted[..enough]));
        }
    }

    #[test]
    fn the_first_greatest_logit_wins_and_nan_never_does() {
        let mut logits = [f32::NAN; 200];
        let mut sampler = Sampler::new(Sampling::default(), 0);
        assert!(matches!(sampler.choose(&logits), Err(Error::NotFinite)));
        logits[130] = -3.0;
        assert_eq!(sampler.choose(&logits).unwrap(), 130);
        logits[199] = -3.0;
        logits[5] = -4.0;
        assert_eq!(likeliest(&logits).unwrap().token, 130);
    }
}
