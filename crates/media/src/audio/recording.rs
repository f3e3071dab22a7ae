//! From a WAV file to samples between -1 and 1. `waveadapter` reads the header, and `audioadapter_sample` the samples.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use audioadapter_sample::sample::{self, BytesSample, RawSample};
use waveadapter::header::read_wav_header;
use waveadapter::{FmtChunk, WavError, WavParams};

use super::{Error, Result, SAMPLE_RATES};

/// The first bytes of a file, which tell its format.
const SIGNATURE_BYTES: u64 = 12;

/// Appends the samples that some bytes hold.
type Decoder = fn(&[u8], &mut Vec<f32>);

/// An open WAV file. A *frame* is one sample of each channel.
#[derive(Debug)]
pub struct Recording<R = File> {
    /// At the next frame.
    reader: R,
    decoder: Decoder,
    format: FmtChunk,
    frames: u64,
    frames_read: u64,
    bytes: Vec<u8>,
}

/// Whether a file holds sound, by its name or else by its first bytes.
///
/// That includes formats which are not decoded, so that [`Recording::open`] gets to say so.
pub fn is_recording(path: &Path) -> bool {
    const EXTENSIONS: [&str; 13] =
        ["wav", "wave", "rf64", "mp3", "flac", "ogg", "oga", "opus", "m4a", "aac", "aif", "aiff", "wma"];

    let extension = path.extension().unwrap_or_default();
    // What is read from a pipe would be lost to its real reader.
    EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
        || path.is_file() && File::open(path).and_then(signature).is_ok_and(|start| is_wav(&start))
}

impl Recording {
    /// Opens a file, and checks its header and its length. It cannot be a pipe.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::new(File::open(path)?)
    }
}

impl<R: Read + Seek> Recording<R> {
    /// Like [`Recording::open`], for a file that is open or in memory.
    pub fn new(mut reader: R) -> Result<Self> {
        let file_bytes = reader.seek(SeekFrom::End(0))?;
        reader.rewind()?;
        let start = signature(&mut reader)?;
        if !is_wav(&start) {
            return Err(why_not_wav(reader, start)?);
        }
        let header = read_wav_header(HeaderReader::new(&mut reader)).map_err(|error| match error {
            WavError::InvalidHeader(reason) => Error::Damaged(reason),
            WavError::Io(error) => Error::Io(error),
            other => Error::Damaged(other.to_string()),
        })?;
        let decoder = decoder_for(&header.fmt)?;
        if !SAMPLE_RATES.contains(&header.fmt.sample_rate) {
            return Err(Error::SampleRate(header.fmt.sample_rate));
        }
        let frames = sample_bytes(&header, file_bytes)? / u64::from(header.fmt.block_align);
        if frames == 0 {
            return Err(Error::Empty);
        }
        reader.seek(SeekFrom::Start(header.data_offset))?;
        Ok(Self { reader, decoder, format: header.fmt, frames, frames_read: 0, bytes: Vec::new() })
    }
}

impl<R: Read> Recording<R> {
    /// Its frames in a second.
    pub fn sample_rate(&self) -> u32 {
        self.format.sample_rate
    }

    /// The samples in a frame.
    pub fn channels(&self) -> usize {
        self.format.channels.into()
    }

    /// How long it lasts.
    pub fn seconds(&self) -> f64 {
        self.frames as f64 / f64::from(self.sample_rate())
    }

    /// The frames that it has at some sample rate.
    pub(super) fn frames_at(&self, sample_rate: u32) -> u64 {
        self.frames.saturating_mul(sample_rate.into()).div_ceil(self.sample_rate().into())
    }

    /// Replaces `samples` with the next block of frames. At the end, there are none.
    pub(super) fn read_block(&mut self, samples: &mut Vec<f32>) -> Result<()> {
        /// No frame is larger.
        const BLOCK_BYTES: u64 = 1 << 16;
        /// Floats may go beyond 1, as a loud mix does, but not by 24 dB.
        const MAX_SAMPLE: f32 = 16.0;

        let frame_bytes = u64::from(self.format.block_align);
        let frames = (self.frames - self.frames_read).min(BLOCK_BYTES / frame_bytes);
        self.bytes.resize((frames * frame_bytes) as usize, 0);
        self.reader.read_exact(&mut self.bytes)?;
        samples.clear();
        (self.decoder)(&self.bytes, samples);
        if let Some(index) = samples.iter().position(|sample| !(-MAX_SAMPLE..=MAX_SAMPLE).contains(sample)) {
            let frame = self.frames_read + (index / self.channels()) as u64;
            let (seconds, sample) = (frame as f64 / f64::from(self.sample_rate()), samples[index]);
            return Err(if sample.is_finite() {
                Error::NotScaled { seconds, sample }
            } else {
                Error::NotFinite { seconds }
            });
        }
        self.frames_read += frames;
        Ok(())
    }
}

fn signature(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    reader.take(SIGNATURE_BYTES).read_to_end(&mut start)?;
    Ok(start)
}

fn is_wav(signature: &[u8]) -> bool {
    [b"RIFF", b"RF64", b"BW64"].iter().any(|form| signature.starts_with(*form))
        && signature.get(8..) == Some(b"WAVE")
}

/// The error for a file that does not start as a WAV file does. An ID3 tag may stand in front of any format.
fn why_not_wav(mut reader: impl Read + Seek, mut start: Vec<u8>) -> io::Result<Error> {
    const TAG_HEADER_BYTES: u64 = 10;

    if let [b'I', b'D', b'3', _, _, _, a, b, c, d, ..] = start[..] {
        let tag_bytes = [a, b, c, d].iter().fold(0, |size, &seven_bits| size << 7 | u64::from(seven_bits));
        reader.seek(SeekFrom::Start(TAG_HEADER_BYTES + tag_bytes))?;
        let behind = signature(reader)?;
        if is_wav(&behind) {
            return Ok(Error::TagInFront);
        } else if other_format(&behind).is_some() {
            start = behind;
        }
    }
    Ok(other_format(&start).map_or(Error::NotWav, |name| Error::UnsupportedFormat(name.into())))
}

/// What a file is that may have been taken for a WAV file.
fn other_format(signature: &[u8]) -> Option<&'static str> {
    Some(match signature {
        [b'I', b'D', b'3', ..] | [0xff, 0xe0..=0xff, ..] => "an MP3 or AAC file",
        [b'f', b'L', b'a', b'C', ..] => "a FLAC file",
        [b'O', b'g', b'g', b'S', ..] => "an Ogg file",
        [b'F', b'O', b'R', b'M', ..] => "an AIFF file",
        [b'R', b'I', b'F', b'X', ..] => "a big-endian RIFX file",
        [0x1a, 0x45, 0xdf, 0xa3, ..] => "a WebM or Matroska file",
        [_, _, _, _, b'f', b't', b'y', b'p', ..] => "an MP4 or M4A file",
        _ => return None,
    })
}

/// Samples fill their bytes from the top, so those of 12 or 20 bits are read like those of 16 or 24.
fn decoder_for(format: &FmtChunk) -> Result<Decoder> {
    const PCM: u16 = 1;
    const FLOAT: u16 = 3;
    const A_LAW: u16 = 6;
    const MU_LAW: u16 = 7;

    fn decode<S: BytesSample + RawSample>(bytes: &[u8], samples: &mut Vec<f32>) {
        let stored = bytes.chunks_exact(S::BYTES_PER_SAMPLE).map(S::from_slice);
        samples.extend(stored.map(|sample| sample.to_scaled_float::<f32>()));
    }

    let FmtChunk { channels, block_align, bits_per_sample: bits, .. } = *format;
    // An extensible header has the code at the start of a GUID.
    let code =
        format.sub_format().map_or(format.format_code, |[low, high, ..]| u16::from_le_bytes([low, high]));
    if ![PCM, FLOAT, A_LAW, MU_LAW].contains(&code) {
        return Err(Error::UnsupportedFormat(format!("a compressed WAV file (format {code:#06x})")));
    }
    let misfit = || {
        Error::Damaged(format!(
            "{channels} samples of {bits} bits do not make a frame of {block_align} bytes"
        ))
    };
    if !block_align.is_multiple_of(channels) {
        return Err(misfit());
    }
    Ok(match (code, block_align / channels, bits) {
        (PCM, 1, 1..=8) => decode::<sample::U8>,
        (PCM, 2, 9..=16) => decode::<sample::I16_LE>,
        (PCM, 3, 17..=24) => decode::<sample::I24_LE>,
        // The exception is what `arecord -f S24_LE` writes.
        (PCM, 4, 24) if !format.is_extensible() => decode::<sample::I24_4RJ_LE>,
        (PCM, 4, 24..=32) => decode::<sample::I32_LE>,
        (FLOAT, 4, 32) => decode::<sample::F32_LE>,
        (FLOAT, 8, 64) => decode::<sample::F64_LE>,
        (A_LAW, 1, 8) => decode::<sample::ALAW>,
        (MU_LAW, 1, 8) => decode::<sample::MULAW>,
        (_, bytes @ 1.., _) if bytes == bits.div_ceil(8) => {
            let kind = if code == FLOAT { "floats" } else { "integers" };
            return Err(Error::UnsupportedFormat(format!("a WAV file of {bits}-bit {kind}")));
        }
        _ => return Err(misfit()),
    })
}

/// The bytes of samples in a file.
///
/// A program that writes to a pipe, or is killed, never fills in their number. It leaves zero, or about the greatest
/// that 31 or 32 bits hold, and the samples then run to the end of the file.
fn sample_bytes(header: &WavParams, file_bytes: u64) -> Result<u64> {
    let found = file_bytes.saturating_sub(header.data_offset);
    match header.data_length {
        0 if header.chunks_after.is_empty() => Ok(found),
        0xffff_ffff | u64::MAX => Ok(found),
        declared if declared <= found => Ok(declared),
        0x7fff_0000..=0x8000_0000 | 0xffff_0000..=0xffff_fffe => Ok(found),
        declared => Err(Error::CutShort { found, declared }),
    }
}

/// Bounds what is read of a file's other chunks. The parser keeps every one, however large or many they are.
struct HeaderReader<R>(io::Take<R>);

impl<R: Read> HeaderReader<R> {
    const MAX_BYTES: u64 = 64 << 20;

    fn new(reader: R) -> Self {
        Self(reader.take(Self::MAX_BYTES))
    }
}

impl<R: Read> Read for HeaderReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.0.limit() == 0 {
            return Err(io::Error::other("the WAV file is damaged: its header does not end"));
        }
        self.0.read(buffer)
    }
}

impl<R: Seek> Seek for HeaderReader<R> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.0.get_mut().seek(position)
    }
}
