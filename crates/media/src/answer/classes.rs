//! A classifier's best classes, and which outputs count as a classifier's.

use inferrite::DataType;
use serde::Serialize;

use super::{Decoder, Error, Names, Output, highest, is_probability, name_of};

const DEFAULT_COUNT: usize = 5;
/// Words in the names that exporters give to scores for classes.
const SCORE_WORDS: [&str; 2] = ["logit", "prob"];
/// Words in the names of lists that are no scores.
const OTHER_WORDS: [&str; 7] = ["box", "embed", "feature", "hidden", "keypoint", "landmark", "pooler"];

/// One of a classifier's best classes.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Class {
    /// The name of the output that it is from.
    pub output: String,
    /// Its list of scores, if the output has several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub row: Option<usize>,
    /// Its position in the list.
    pub class: usize,
    /// Its name, if there are labels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// Its score, as a real number.
    pub score: f32,
    /// Its share of the softmax of the list, unless the scores are probabilities already.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub softmax: Option<f32>,
}

/// The best classes of each output that holds scores for classes. `is_of_one_frame` rules out a batch.
pub fn decode(decoder: &Decoder, outputs: &[Output<'_>], is_of_one_frame: bool) -> Result<Vec<Class>, Error> {
    let holds_boxes = |output: &Output<'_>| matches!(output.dims(), [_, (2..), 4]);
    let is_stated_detector = matches!(decoder.property("task"), Some("detect" | "obb" | "pose" | "segment"));
    if is_stated_detector || decoder.endings.suppresses_boxes || outputs.iter().any(holds_boxes) {
        return Err(Error::NotUnderstood("they seem to be a detector's, in a form that is not known".into()));
    }
    let mut best = None;
    // Labels that do not fit an output are an error only if no other output has classes.
    let mut first_mismatch = None;
    for output in outputs {
        let Some(length) = list_length(output) else { continue };
        if is_of_one_frame && length < output.tensor.info().elements() {
            continue;
        }
        let mut scores = output.reals();
        let mut classes = length;
        // A classifier of two classes often gives only the second one's probability.
        let has_two_labels = decoder.labels(output).is_some_and(|labels| labels.len() == 2);
        if length == 1 && has_two_labels && scores.iter().copied().all(is_probability) {
            scores = scores.into_iter().flat_map(|score| [1.0 - score, score]).collect();
            classes = 2;
        }
        match decoder.names(output, classes) {
            Ok(None) if !seems_to_hold_scores(decoder, output, classes) => {}
            Ok(names) => best.get_or_insert_with(Vec::new).extend(rank(
                decoder,
                output,
                scores,
                classes,
                names.as_ref(),
            )),
            // A file may attach its labels to the wrong one of several outputs, which its user cannot help.
            Err(_) if decoder.options.labels.is_none() && outputs.len() > 1 => {}
            Err(mismatch) => _ = first_mismatch.get_or_insert(mismatch),
        }
    }
    let no_scores = || Error::NotUnderstood("none is known to hold classes, boxes or a mask".into());
    best.ok_or_else(|| first_mismatch.unwrap_or_else(no_scores))
}

/// The length of the lists, if an output is a list of numbers that could be scores, or a batch of such lists.
fn list_length(output: &Output<'_>) -> Option<usize> {
    let info = output.tensor.info();
    // Wider integers are indices, but some files leave out the quantization of their bytes.
    let could_be_scores = info.is_real() || matches!(info.dtype(), DataType::U8 | DataType::I8);
    if !could_be_scores || info.elements() == 0 {
        return None;
    }
    if let [_batch_size, length] = *output.dims() {
        return Some(length);
    }
    // With any other rank, one dimension must hold every element, as in `[1, 1000, 1, 1]`.
    let is_one_list = output.dims().iter().filter(|&&size| size > 1).count() <= 1;
    is_one_list.then_some(info.elements())
}

/// Whether a list without labels is taken for scores. Among several outputs, a list is as often coordinates or an
/// embedding, so it needs evidence.
fn seems_to_hold_scores(decoder: &Decoder, output: &Output<'_>, length: usize) -> bool {
    let name = output.name.to_lowercase();
    let is_named = |words: &[&str]| words.iter().any(|word| name.contains(word));
    let has_evidence = decoder.endings.gives_probabilities(output.index) || is_named(&SCORE_WORDS);
    let is_alone = decoder.endings.output_count() == 1;
    let could_be_logits =
        length > 1 && decoder.endings.may_give_scores(output.index) && !is_named(&OTHER_WORDS);
    if is_alone { has_evidence || could_be_logits } else { has_evidence && length > 1 }
}

/// The best classes of each of an output's lists.
fn rank(
    decoder: &Decoder,
    output: &Output<'_>,
    scores: Vec<f32>,
    classes: usize,
    names: Option<&Names<'_>>,
) -> Vec<Class> {
    let count = decoder.options.top.unwrap_or(DEFAULT_COUNT);
    let threshold = decoder.threshold(output);
    let calibrated = |(index, score)| decoder.calibrated(output, index % classes, score);
    let values: Vec<_> = scores.into_iter().enumerate().map(calibrated).collect();
    let has_several_rows = values.len() > classes;
    let mut best = Vec::new();
    for (row, scores) in values.chunks(classes).enumerate() {
        // `max` turns NaN into the lowest score.
        let sort_key = |class: usize| scores[class].max(f32::NEG_INFINITY);
        let mut order: Vec<_> = (0..classes).collect();
        order.sort_by(|&a, &b| sort_key(b).total_cmp(&sort_key(a)));

        let softmax = softmax_of_logits(scores);
        let ranked = order.into_iter().take(count).map(|class| Class {
            output: output.name.into(),
            row: has_several_rows.then_some(row),
            class,
            label: name_of(class, names),
            score: scores[class],
            softmax: softmax.as_ref().map(|shares| shares[class]),
        });
        let counts =
            |class: &Class| threshold.is_none_or(|least| class.softmax.unwrap_or(class.score) >= least);
        best.extend(ranked.filter(counts));
    }
    best
}

/// `None` if the scores are probabilities already.
fn softmax_of_logits(scores: &[f32]) -> Option<Vec<f32>> {
    if scores.iter().copied().all(is_probability) {
        return None;
    }
    let (_, most) = highest(scores.iter().copied())?;
    let exponentials = scores.iter().map(|&score| f64::from(score - most).exp());
    let total: f64 = exponentials.clone().sum();
    Some(exponentials.map(|exponential| (exponential / total) as f32).collect())
}
