//! Reads `TFLITE_METADATA`: a FlatBuffer of its own, whose tables name files in the archive at the model's end.

use inferrite::RawMetadata;
use planus::errors::ErrorKind::UnknownUnionTag;
use planus::{ReadAsRoot, Vector, VectorRead};

use super::properties::{ULTRALYTICS_FILES, filled};
use super::schema::{BoxesRef, ModelRef, NormalizationRef, PropertiesRef, StepRef, TensorRef};
use super::source::{BYTES_PER_ITEM, Budget, PackedFiles};
use super::{
    BoxFormat, BoxKind, ColorSpace, Content, Error, Metadata, Normalization, ScoreCalibration, Stats,
    TensorMetadata,
};
use crate::labels::{Labels, is_class_id};

/// The name of the entry.
pub const ENTRY: &str = "TFLITE_METADATA";

// The kinds of associated files.
const AXIS_LABELS: i8 = 2;
const VALUE_LABELS: i8 = 3;
const SCORE_CALIBRATION: i8 = 4;

/// What an accessor gives for a list or a string: an error if it is damaged, and `None` if it is absent.
type OptionalField<T> = planus::Result<Option<T>>;

type Tensors<'a> = OptionalField<Vector<'a, planus::Result<TensorRef<'a>>>>;

/// The subgraph that the model was read from. Its fields are those of [`RawMetadata`].
pub struct Subgraph {
    pub index: usize,
    pub inputs: Vec<Option<usize>>,
    pub outputs: Vec<Option<usize>>,
}

pub struct Reader<'a> {
    pub files: &'a mut PackedFiles,
    pub budget: &'a mut Budget,
}

struct AssociatedFile {
    name: String,
    kind: i8,
    locale: Option<String>,
}

impl Subgraph {
    pub fn of(raw: &RawMetadata) -> Self {
        Self {
            index: raw.subgraph,
            inputs: raw.subgraph_inputs.clone(),
            outputs: raw.subgraph_outputs.clone(),
        }
    }
}

impl Reader<'_> {
    pub fn read(&mut self, bytes: &[u8], subgraph: &Subgraph, metadata: &mut Metadata) -> Result<(), Error> {
        if bytes.get(4..8) != Some(b"M001") {
            return Err(Error::Damaged("it does not have the identifier M001".into()));
        }
        let model = ModelRef::read_as_root(bytes)?;
        metadata.name = self.text(model.name())?;
        metadata.description = self.text(model.description())?;
        metadata.version = self.text(model.version())?;
        metadata.author = self.text(model.author())?;
        metadata.license = self.text(model.license())?;

        let Some(described) = model.subgraphs()?.and_then(|list| list.get(subgraph.index)).transpose()?
        else {
            return Ok(());
        };
        let Metadata { inputs, outputs, notes, .. } = metadata;
        notes.extend(self.tensors("inputs", described.inputs(), &subgraph.inputs, inputs)?);
        notes.extend(self.tensors("outputs", described.outputs(), &subgraph.outputs, outputs)?);
        for entry in self.list(described.custom_entries())? {
            metadata.custom_entries.extend(self.text(entry?.name())?);
        }
        Ok(())
    }

    /// Reads the descriptions of the subgraph's inputs or outputs into their places. It gives a note if it cannot.
    fn tensors(
        &mut self,
        role: &str,
        described: Tensors<'_>,
        positions: &[Option<usize>],
        ports: &mut [TensorMetadata],
    ) -> Result<Option<String>, Error> {
        let described = self.list(described)?;
        // Only its position ties a description to a tensor, so with another count any could be the wrong one.
        if !described.is_empty() && described.len() != positions.len() {
            let (count, expected) = (described.len(), positions.len());
            return Ok(Some(format!(
                "what it says of {role} is left out: it describes {count}, and the model has {expected}"
            )));
        }
        for (tensor, position) in described.into_iter().zip(positions) {
            if let Some(port) = position.and_then(|position| ports.get_mut(position)) {
                *port = self.tensor(tensor?)?;
            }
        }
        Ok(None)
    }

    fn tensor(&mut self, tensor: TensorRef<'_>) -> Result<TensorMetadata, Error> {
        let files = self.associated_files(tensor)?;
        let mut metadata = TensorMetadata {
            name: self.text(tensor.name())?,
            description: self.text(tensor.description())?,
            labels: self.labels(&files)?,
            ..TensorMetadata::default()
        };
        if let Some(stats) = tensor.stats()? {
            let stats = Stats { min: self.numbers(stats.min())?, max: self.numbers(stats.max())? };
            metadata.stats = (!stats.min.is_empty() && !stats.max.is_empty()).then_some(stats);
        }
        if let Some(content) = tensor.content()? {
            describe_content(known(content.properties())?, &mut metadata)?;
        }
        let calibration_file = files.iter().find(|file| file.kind == SCORE_CALIBRATION);
        for unit in self.list(tensor.process_units())? {
            match known(unit?.step())? {
                Some(StepRef::Normalization(step)) => metadata.normalization = self.normalization(step)?,
                Some(StepRef::Thresholding(step)) => metadata.score_threshold = Some(step.threshold()?),
                Some(StepRef::Calibration(step)) => {
                    // The schema says that a calibration without its file is not applied.
                    let Some(file) = calibration_file else { continue };
                    let curves = self.files.read_lines(&file.name, self.budget)?;
                    metadata.score_calibration = Some(ScoreCalibration::read(step, &curves)?);
                }
                _ => {}
            }
        }
        Ok(metadata)
    }

    fn normalization(&mut self, step: NormalizationRef<'_>) -> Result<Option<Normalization>, Error> {
        let (mean, std) = (self.numbers(step.mean())?, self.numbers(step.std())?);
        if mean.is_empty() && std.is_empty() {
            return Ok(None);
        }
        let are_finite = mean.iter().chain(&std).all(|number| number.is_finite());
        if mean.is_empty() || std.is_empty() || !are_finite || std.contains(&0.0) {
            return Err(Error::Damaged(
                "a normalization needs a finite mean, and a deviation other than 0".into(),
            ));
        }
        Ok(Some(Normalization { mean, std }))
    }

    fn associated_files(&mut self, tensor: TensorRef<'_>) -> Result<Vec<AssociatedFile>, Error> {
        let mut files = Vec::new();
        for file in self.list(tensor.associated_files())? {
            let file = file?;
            if let Some(name) = self.text(file.name())? {
                files.push(AssociatedFile { name, kind: file.kind()?, locale: self.text(file.locale())? });
            }
        }
        Ok(files)
    }

    /// The labels without a locale, or else the English ones, or else the first. Ids such as `/m/09x0r` come last.
    fn labels(&mut self, files: &[AssociatedFile]) -> Result<Option<Labels>, Error> {
        // Ultralytics declares its file of properties as labels.
        let has_labels = |file: &&AssociatedFile| {
            matches!(file.kind, AXIS_LABELS | VALUE_LABELS) && !ULTRALYTICS_FILES.contains(&&*file.name)
        };
        let mut files: Vec<_> = files.iter().filter(has_labels).collect();
        files.sort_by_key(|file| file.locale.as_ref().map(|locale| !locale.starts_with("en")));
        let mut ids = None;
        for AssociatedFile { name, .. } in files {
            let labels = match Labels::parse_plain(&self.files.read_lines(name, self.budget)?) {
                Ok(labels) => labels,
                Err(crate::labels::Error::Empty) => continue,
                Err(cause) => return Err(Error::Labels { name: name.clone(), cause }),
            };
            if labels.iter().filter(|(_, label)| is_class_id(label)).count() * 2 <= labels.len() {
                return Ok(Some(labels));
            }
            ids.get_or_insert(labels);
        }
        Ok(ids)
    }

    /// The numbers or tables in a list. An absent list is empty.
    fn list<'a, T: VectorRead<'a>>(&mut self, field: OptionalField<Vector<'a, T>>) -> Result<Vec<T>, Error> {
        let list = field?;
        self.budget.charge(list.map_or(0, Vector::len), BYTES_PER_ITEM)?;
        Ok(list.into_iter().flatten().collect())
    }

    /// Each number as its author wrote it: 0.485, and not the 0.48500001430511475 that it is as an `f32`.
    fn numbers(&mut self, field: OptionalField<Vector<'_, f32>>) -> Result<Vec<f64>, Error> {
        let widen = |number: f32| number.to_string().parse().unwrap_or(number.into());
        Ok(self.list(field)?.into_iter().map(widen).collect())
    }

    fn text(&mut self, field: OptionalField<&[u8]>) -> Result<Option<String>, Error> {
        let bytes = field?.unwrap_or_default();
        self.budget.charge(bytes.len(), 1)?;
        Ok(filled(&String::from_utf8_lossy(bytes)))
    }
}

/// A union's value. A variant from a newer schema counts as absent.
fn known<T>(field: OptionalField<T>) -> OptionalField<T> {
    field.or_else(
        |error| if matches!(error.error_kind, UnknownUnionTag { .. }) { Ok(None) } else { Err(error) },
    )
}

fn describe_content(properties: Option<PropertiesRef<'_>>, tensor: &mut TensorMetadata) -> Result<(), Error> {
    match properties {
        Some(PropertiesRef::Image(image)) => {
            tensor.content = Some(Content::Image);
            tensor.color_space = match image.color_space()? {
                1 => Some(ColorSpace::Rgb),
                2 => Some(ColorSpace::Gray),
                _ => None,
            };
        }
        Some(PropertiesRef::Boxes(boxes)) => {
            tensor.content = Some(Content::Boxes);
            tensor.box_format = box_format(boxes)?;
        }
        // The writers' default rate is 0, which says nothing.
        Some(PropertiesRef::Audio(audio)) if audio.sample_rate()? > 0 => {
            let channels = audio.channels()?.max(1);
            tensor.content = Some(Content::Audio { sample_rate: audio.sample_rate()?, channels });
        }
        _ => {}
    }
    Ok(())
}

fn box_format(boxes: BoxesRef<'_>) -> Result<Option<BoxFormat>, Error> {
    let kind = match boxes.kind()? {
        1 => BoxKind::Boundaries,
        2 => BoxKind::UpperLeft,
        3 => BoxKind::Center,
        _ => return Ok(None),
    };
    let listed: Vec<_> = boxes.index()?.into_iter().flatten().take(5).map(|index| index as usize).collect();
    let index = if listed.is_empty() { Some([0, 1, 2, 3]) } else { listed.try_into().ok() };
    let index = index.filter(|index| (0..4).all(|position| index.contains(&position)));
    let index =
        index.ok_or_else(|| Error::Damaged("the index of its boxes is no order of 0, 1, 2 and 3".into()))?;
    Ok(Some(BoxFormat { kind, index, in_pixels: boxes.coordinates()? == 1 }))
}

impl From<planus::Error> for Error {
    fn from(error: planus::Error) -> Self {
        Self::Damaged(format!("{} at {}", error.error_kind, error.source_location))
    }
}
