//! A classifier's best classes, for `--top` and `--labels`.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use inferrite::{Outputs, Tensor};
use inferrite_profiling::{Table, real_values};
use serde::Serialize;

use super::labels::Labels;

/// How many classes `--labels` shows without `--top`.
const DEFAULT_COUNT: usize = 5;
/// The greatest score that counts as a probability. Rounding can take one a little above 1.
const MAX_PROBABILITY: f64 = 1.0001;

#[derive(clap::Args)]
#[command(next_help_heading = "Classes")]
pub struct RankingOptions {
    /// A file with the names of the classes: one on each line, numbered or not, or JSON
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// Show the classes with the highest scores [default with --labels: 5]
    #[arg(long, value_name = "K")]
    top: Option<NonZeroUsize>,
}

/// How the best classes are picked and named.
pub struct Ranking {
    labels: Option<Labels>,
    /// How many are shown for each list of scores.
    count: usize,
}

/// One of the best classes, with the fields that its JSON has.
#[derive(Serialize)]
pub struct RankedClass<'a> {
    output: &'a str,
    /// Present if the output has a batch of several lists of scores.
    #[serde(skip_serializing_if = "Option::is_none")]
    row: Option<usize>,
    class: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    label: Option<&'a str>,
    score: f32,
    /// Present if the scores are not probabilities already.
    #[serde(skip_serializing_if = "Option::is_none")]
    softmax: Option<f32>,
}

/// A score for each class, and where in the outputs they are.
struct ScoreList<'a, 's> {
    output: &'a str,
    row: Option<usize>,
    scores: &'s [f64],
}

impl Ranking {
    /// `None` if neither option is given.
    pub fn new(RankingOptions { labels, top }: &RankingOptions) -> Result<Option<Self>> {
        if labels.is_none() && top.is_none() {
            return Ok(None);
        }
        let labels = labels.as_deref().map(Labels::read).transpose()?;
        Ok(Some(Self { labels, count: top.map_or(DEFAULT_COUNT, NonZeroUsize::get) }))
    }

    /// The best classes of each output that holds scores, and has as many classes as there are labels.
    pub fn best_classes<'a>(&'a self, outputs: &'a Outputs) -> Result<Vec<RankedClass<'a>>> {
        let mut best = Vec::new();
        // An output that does not fit the labels is an error only if no other fits them.
        let mut first_mismatch = None;
        for (output, tensor) in outputs.iter() {
            let Some(classes) = class_count(tensor) else { continue };
            let names = match self.names(classes) {
                Ok(names) => names,
                Err(error) => {
                    first_mismatch.get_or_insert(
                        error.context(format!("reading output {output:?} as a classifier's scores")),
                    );
                    continue;
                }
            };
            let values: Vec<_> = real_values(&tensor.view()).collect();
            let has_several_rows = values.len() > classes;
            for (row, scores) in values.chunks(classes).enumerate() {
                let list = ScoreList { output, row: has_several_rows.then_some(row), scores };
                best.extend(list.best(self.count, &names));
            }
        }
        if best.is_empty() {
            let no_scores = || {
                anyhow!("--top and --labels need an output that is a list of scores, and this model has none")
            };
            return Err(first_mismatch.unwrap_or_else(no_scores));
        }
        Ok(best)
    }

    /// The names of that many classes, which without `--labels` have none.
    fn names(&self, classes: usize) -> Result<BTreeMap<usize, &str>> {
        match &self.labels {
            Some(labels) => labels.for_classes(classes),
            None => Ok(BTreeMap::new()),
        }
    }

    /// A table for each list of scores, under a title if there are several.
    pub fn tables(&self, outputs: &Outputs) -> Result<String> {
        let classes = self.best_classes(outputs)?;
        let lists: Vec<_> = classes.chunk_by(|a, b| a.output == b.output && a.row == b.row).collect();
        let with_title = |list: &&[RankedClass<'_>]| match list[0] {
            RankedClass { output, row: Some(row), .. } => {
                format!("{output:?}, row {row}\n{}", self.table(list))
            }
            RankedClass { output, .. } => format!("{output:?}\n{}", self.table(list)),
        };
        Ok(match lists[..] {
            [only] => self.table(only).to_string(),
            _ => lists.iter().map(with_title).collect::<Vec<_>>().join("\n"),
        })
    }

    fn table(&self, classes: &[RankedClass<'_>]) -> Table {
        let mut headings = vec![">class", ">score"];
        if classes[0].softmax.is_some() {
            headings.push(">softmax");
        }
        if self.labels.is_some() {
            headings.push("label");
        }
        let mut table = Table::new(&headings);
        for RankedClass { class, score, softmax, label, .. } in classes {
            let mut cells = vec![class.to_string(), format!("{score:.4}")];
            cells.extend(softmax.map(|share| format!("{:.1}%", share * 100.0)));
            cells.extend(label.map(String::from));
            table.row(cells);
        }
        table
    }
}

impl<'a> ScoreList<'a, '_> {
    /// The `count` classes with the highest scores, the best first.
    fn best(&self, count: usize, names: &BTreeMap<usize, &'a str>) -> Vec<RankedClass<'a>> {
        let Self { output, row, scores } = *self;
        // `max` turns NaN into the lowest score.
        let sort_key = |class: usize| scores[class].max(f64::NEG_INFINITY);
        let mut order: Vec<_> = (0..scores.len()).collect();
        order.sort_by(|&a, &b| sort_key(b).total_cmp(&sort_key(a)));

        let are_logits = scores.iter().any(|score| !(0.0..=MAX_PROBABILITY).contains(score));
        let highest = scores[order[0]];
        let exponential = |score: f64| (score - highest).exp();
        let total: f64 = scores.iter().copied().map(exponential).sum();

        let ranked = |class: usize| RankedClass {
            output,
            row,
            class,
            label: names.get(&class).copied(),
            score: scores[class] as f32,
            softmax: are_logits.then(|| (exponential(scores[class]) / total) as f32),
        };
        order.into_iter().take(count).map(ranked).collect()
    }
}

/// The number of classes, if a tensor is a list of scores or a batch of such lists.
fn class_count(tensor: &Tensor) -> Option<usize> {
    let info = tensor.info();
    if info.elements() == 0 {
        return None;
    }
    if let [_batch_size, classes] = **info.shape() {
        return Some(classes);
    }
    // With any other rank, one dimension must hold every element, as in `[1, 1000, 1, 1]`.
    let is_one_list = info.shape().iter().filter(|&&size| size > 1).count() <= 1;
    is_one_list.then_some(info.elements())
}
