//! Takes photos, recordings and camera frames to a model, and its outputs to answers.
//!
//! ```no_run
//! use inferrite::{Engine, Model, Tensor};
//! use inferrite_media::answer::{Answer, Decoder};
//! use inferrite_media::{frame::Converter, metadata::Metadata, photo::Photo};
//!
//! let model = Model::open("ssd_mobilenet.tflite")?;
//! let metadata = Metadata::of(&model)?;
//! let mut converter = Converter::for_input(&model, 0, &metadata, &Default::default())?;
//! let decoder = Decoder::new(&model, &metadata, Default::default());
//! let mut runner = Engine::new(&model)?.runner();
//!
//! let mut input = Tensor::zeros(converter.info().clone())?;
//! let placement = converter.convert(&Photo::open("cat.jpg")?.frame(), &mut input)?;
//! let outputs = runner.run([(&model.inputs()[0].name, &input)])?;
//! if let Answer::Objects(objects) = decoder.decode(outputs.iter(), Some(placement))? {
//!     for object in objects {
//!         println!("{:?} {:.2} at {:?}", object.label, object.score, object.bounds);
//!     }
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Read what a model's file says of itself | [`metadata`] |
//! | Take a model out of a MediaPipe `.task` file | [`bundle`] |
//! | Read a file of class names | [`labels`] |
//! | Make an input of a camera's frame | [`frame`] |
//! | Decode a photo | `photo` |
//! | Run a model over a WAV file, window by window | `audio` |
//! | Read outputs as classes, objects or a mask, and draw them | [`answer`] |
//!
//! The modules `photo` and `audio` come with the features of those names, which are on by default. The formats and the
//! backends are those that the application enables in `inferrite`.

#![deny(unsafe_code)]

pub mod answer;
mod archive;
#[cfg(feature = "audio")]
pub mod audio;
pub mod bundle;
#[cfg(feature = "photo")]
mod draw;
pub mod frame;
pub mod labels;
pub mod metadata;
#[cfg(feature = "photo")]
pub mod photo;
mod spectrogram;
