//! Tells a model's format from the first bytes of its file, and names the files that are mistaken for models.

use std::fmt;

use crate::LoadError;

/// A kind of model file. It is told by a file's contents, never by its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// ONNX.
    Onnx,
    /// TensorFlow Lite, also called LiteRT.
    Tflite,
}

/// ONNX has no magic number, but a file starts with the protobuf tag of a field of `ModelProto`. These are the
/// tags of fields 1 to 8 and 14. Nearly every file starts with the first, `ir_version`.
const ONNX_FIRST_BYTES: [u8; 9] = [0x08, 0x12, 0x1a, 0x22, 0x28, 0x32, 0x3a, 0x42, 0x72];

impl Format {
    /// The format of a file that starts with these bytes.
    pub(crate) fn identify(start: &[u8]) -> Result<Self, LoadError> {
        match start {
            // A FlatBuffers file has its identifier after the offset of its root table.
            [_, _, _, _, b'T', b'F', b'L', b'3', ..] => Ok(Self::Tflite),
            [_, _, _, _, b'O', b'R', b'T', b'M', ..] => {
                Err(LoadError::Foreign("a model in ONNX Runtime's own format"))
            }
            _ if is_lfs_pointer(start) => Err(LoadError::LfsPointer),
            [first, ..] if ONNX_FIRST_BYTES.contains(first) => Ok(Self::Onnx),
            [] => Err(LoadError::Foreign("an empty file")),
            _ if is_zip(start) => Err(LoadError::Foreign(
                "a zip archive: if it is a MediaPipe .task bundle, one of the models in it must be chosen",
            )),
            [0x1f, 0x8b, ..] => Err(LoadError::Foreign("a gzip archive")),
            [b'<', ..] => Err(LoadError::Foreign("HTML or XML")),
            _ => Err(LoadError::Foreign("something else")),
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Onnx => "ONNX",
            Self::Tflite => "TFLite",
        })
    }
}

/// Whether a file is a zip archive. MediaPipe puts zeros in front of its own, to align the models in them.
fn is_zip(start: &[u8]) -> bool {
    start.iter().skip_while(|&&byte| byte == 0).take(4).eq(b"PK\x03\x04")
}

/// Whether a file is the few lines of text that a clone without Git LFS has in place of a large file.
pub(crate) fn is_lfs_pointer(start: &[u8]) -> bool {
    start.starts_with(b"version https://git-lfs")
}
