//! Curves that make a model's scores comparable between its classes.

use serde::Serialize;

use super::Error;
use super::schema::CalibrationRef;

/// A curve for each class, from the score that the model gives to the one that should be shown.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ScoreCalibration {
    /// What is done to every score first.
    pub transformation: ScoreTransformation,
    /// The result for a class that has no curve, and for a score that is too low for its curve.
    pub default_score: f32,
    /// The curve of each class.
    pub classes: Vec<Option<Sigmoid>>,
}

/// What is done to a score `x` before its curve is applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ScoreTransformation {
    /// `x`
    Identity,
    /// `ln(x)`
    Log,
    /// `ln(x) - ln(1 - x)`
    InverseLogistic,
}

/// The curve `scale / (1 + exp(-(slope * x + offset)))`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Sigmoid {
    /// The highest result.
    pub scale: f32,
    /// How steep it is.
    pub slope: f32,
    /// How far it is shifted.
    pub offset: f32,
    /// If present, it applies only to scores above this.
    pub min_score: Option<f32>,
}

impl ScoreCalibration {
    /// `curves` has a line for each class: `scale,slope,offset`, with a `min_score` or without, or nothing.
    pub(super) fn read(options: CalibrationRef<'_>, curves: &[u8]) -> Result<Self, Error> {
        let transformation = match options.transformation()? {
            0 => ScoreTransformation::Identity,
            1 => ScoreTransformation::Log,
            2 => ScoreTransformation::InverseLogistic,
            other => return Err(Error::Damaged(format!("there is no score transformation {other}"))),
        };
        let mut classes = Vec::new();
        for line in String::from_utf8_lossy(curves).lines() {
            let faulty = || {
                Error::Damaged(format!(
                    "line {} of its score calibration is not 3 or 4 numbers",
                    classes.len() + 1
                ))
            };
            classes.push(if line.trim().is_empty() {
                None
            } else {
                Some(Sigmoid::parse(line).ok_or_else(faulty)?)
            });
        }
        Ok(Self { transformation, default_score: options.default_score()?, classes })
    }

    /// The calibrated score of a class.
    pub fn apply(&self, class: usize, score: f32) -> f32 {
        let applies = |curve: &Sigmoid| curve.min_score.is_none_or(|min_score| score > min_score);
        let Some(curve) = self.classes.get(class).copied().flatten().filter(applies) else {
            return self.default_score;
        };
        // Quantized scores are often exactly 0 or 1, whose logarithms must stay finite.
        let log = |x: f32| x.max(f32::MIN_POSITIVE).ln();
        let x = match self.transformation {
            ScoreTransformation::Identity => score,
            ScoreTransformation::Log => log(score),
            ScoreTransformation::InverseLogistic => log(score) - log(1.0 - score),
        };
        curve.scale / (1.0 + (-(curve.slope * x + curve.offset)).exp())
    }
}

impl Sigmoid {
    fn parse(line: &str) -> Option<Self> {
        let numbers: Option<Vec<f32>> =
            line.splitn(4, ',').map(|number| number.trim().parse().ok()).collect();
        let [scale, slope, offset, ref rest @ ..] = *numbers? else { return None };
        Some(Self { scale, slope, offset, min_score: rest.first().copied() })
    }
}
