//! A classifier's best classes.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Result, bail};
use inferrite::{Outputs, Tensor};
use inferrite_profiling::{Table, real_values};
use serde::Serialize;

use super::labels::Labels;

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

pub struct Ranking {
    labels: Option<Labels>,
    count: usize,
}

#[derive(Serialize)]
pub struct Class<'a> {
    output: &'a str,
    /// Present if the output has scores for more than one input.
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

impl Ranking {
    /// Gives nothing if neither option is there.
    pub fn new(RankingOptions { labels, top }: &RankingOptions) -> Result<Option<Self>> {
        let labels = labels.as_deref().map(Labels::read).transpose()?;
        let count = top.map_or(5, NonZeroUsize::get);
        Ok((labels.is_some() || top.is_some()).then_some(Self { labels, count }))
    }

    /// The best classes of each output that holds scores, and has as many as there are labels.
    pub fn classes<'a>(&'a self, outputs: &'a Outputs) -> Result<Vec<Class<'a>>> {
        let (mut best, mut misfit) = (Vec::new(), None);
        for (output, tensor) in outputs.iter() {
            let Some(classes) = class_count(tensor) else { continue };
            let names = match self.labels.as_ref().map(|labels| labels.for_classes(classes)).transpose() {
                Ok(names) => names.unwrap_or_default(),
                Err(error) => {
                    misfit.get_or_insert(
                        error.context(format!("reading output {output:?} as a classifier's scores")),
                    );
                    continue;
                }
            };
            let values: Vec<_> = real_values(&tensor.view()).collect();
            for (row, scores) in values.chunks(classes).enumerate() {
                let mut order: Vec<_> = (0..classes).collect();
                let key = |class: usize| scores[class].max(f64::NEG_INFINITY);
                order.sort_by(|&a, &b| key(b).total_cmp(&key(a)));
                let are_logits = scores.iter().any(|score| !(0.0..=1.0001).contains(score));
                let weight = |score: f64| (score - scores[order[0]]).exp();
                let total: f64 = scores.iter().copied().map(weight).sum();
                best.extend(order.iter().take(self.count).map(|&class| Class {
                    output,
                    row: (values.len() > classes).then_some(row),
                    class,
                    label: names.get(&class).copied(),
                    score: scores[class] as f32,
                    softmax: are_logits.then(|| (weight(scores[class]) / total) as f32),
                }));
            }
        }
        match misfit {
            _ if !best.is_empty() => Ok(best),
            Some(error) => Err(error),
            None => {
                bail!("--top and --labels need an output that is a list of scores, and this model has none")
            }
        }
    }

    /// One table for each list of scores.
    pub fn tables(&self, outputs: &Outputs) -> Result<String> {
        let classes = self.classes(outputs)?;
        let lists = classes.chunk_by(|a, b| (a.output, a.row) == (b.output, b.row));
        let tables = lists.map(|list| {
            let softmax = list[0].softmax.map(|_| ">softmax");
            let headings = [Some(">class"), Some(">score"), softmax, self.labels.as_ref().map(|_| "label")];
            let mut table = Table::new(&headings.into_iter().flatten().collect::<Vec<_>>());
            for Class { class, score, softmax, label, .. } in list {
                let softmax = softmax.map(|share| format!("{:.1}%", share * 100.0));
                let cells = [class.to_string(), format!("{score:.4}")];
                table.row(cells.into_iter().chain(softmax).chain(label.map(Into::into)));
            }
            match list[0] {
                _ if list.len() == classes.len() => table.to_string(),
                Class { output, row: Some(row), .. } => format!("{output:?}, row {row}\n{table}"),
                Class { output, .. } => format!("{output:?}\n{table}"),
            }
        });
        Ok(tables.collect::<Vec<_>>().join("\n"))
    }
}

/// The number of classes, if a tensor is a list of scores or a batch of such lists.
fn class_count(tensor: &Tensor) -> Option<usize> {
    let (info, shape) = (tensor.info(), tensor.info().shape());
    let longest = shape.iter().copied().max().unwrap_or(1);
    match **shape {
        _ if info.elements() == 0 => None,
        [_, classes] => Some(classes),
        _ => (longest == info.elements()).then_some(longest),
    }
}
