//! WAV files, sound and damaged.

use super::*;

const HALVES: [f64; 3] = [0.5, -0.5, -1.0];
const HALVES_AS_I16: [u8; 6] = [0, 0x40, 0, 0xc0, 0, 0x80];

/// The format as `WAVE_FORMAT_EXTENSIBLE` has it.
fn extensible(code: u16, bits: u16, valid_bits: u16) -> Vec<u8> {
    const GUID_TAIL: [u8; 14] = [0, 0, 0, 0, 0x10, 0, 0x80, 0, 0, 0xaa, 0, 0x38, 0x9b, 0x71];

    let extension = [22, valid_bits, 4, 0, code].map(u16::to_le_bytes).concat();
    [format(0xfffe, 1, 8000, bits), extension, GUID_TAIL.into()].concat()
}

#[test]
fn every_type_of_sample_is_decoded() {
    let in_top_byte =
        |bytes: usize| [0x40, 0xc0, 0x80].map(|top| [&[0; 3][..bytes - 1], &[top]].concat()).concat();
    let cases = [
        (PCM, 8, vec![0xc0, 0x40, 0], HALVES),
        (PCM, 16, in_top_byte(2), HALVES),
        (PCM, 20, in_top_byte(3), HALVES),
        (PCM, 24, in_top_byte(3), HALVES),
        (PCM, 32, in_top_byte(4), HALVES),
        (FLOAT, 32, HALVES.map(|value| (value as f32).to_le_bytes()).concat(), HALVES),
        (FLOAT, 64, HALVES.map(f64::to_le_bytes).concat(), HALVES),
        // A-law and mu-law, with their values from G.711.
        (6, 8, vec![0xd5, 0xaa, 0x2a], [8.0, 32_256.0, -32_256.0].map(|value| value / 32_768.0)),
        (7, 8, vec![0xff, 0x80, 0x00], [0.0, 32_124.0, -32_124.0].map(|value| value / 32_768.0)),
    ];
    for (code, bits, samples, expected) in cases {
        for format in [format(code, 1, 8000, bits), extensible(code, bits.next_multiple_of(8), bits)] {
            assert_eq!(mono(&wav(&format, &samples), 8000).unwrap(), expected, "{format:?}");
        }
    }
    // 24 bits in 4 bytes are at the top, except in what `arecord` writes.
    assert_eq!(mono(&wav(&extensible(PCM, 32, 24), &in_top_byte(4)), 8000).unwrap(), HALVES);
    let mut padded = format(PCM, 1, 8000, 32);
    padded[14] = 24;
    let at_the_bottom = [0, 0, 0x40, 0, 0, 0, 0xc0, 0xff, 0, 0, 0x80, 0];
    assert_eq!(mono(&wav(&padded, &at_the_bottom), 8000).unwrap(), HALVES);
}

#[test]
fn other_chunks_are_skipped() {
    let [format, data] = [chunk(b"fmt ", &format(PCM, 1, 8000, 16)), chunk(b"data", &HALVES_AS_I16)];
    let file =
        riff(&[chunk(b"JUNK", b"odd"), format, chunk(b"LIST", b"INFOx"), data, chunk(b"id3 ", b"tag")]);
    assert_eq!(mono(&file, 8000).unwrap(), HALVES);
}

#[test]
fn samples_of_unknown_length_run_to_the_end() {
    // Those of ffmpeg, arecord, SoX and a recorder that was killed.
    for declared in [u32::MAX, 0x8000_0000, 0x7fff_f000, 0] {
        let mut file = wav(&format(PCM, 1, 8000, 16), &HALVES_AS_I16);
        file[4..8].copy_from_slice(&declared.saturating_add(36).to_le_bytes());
        file[40..44].copy_from_slice(&declared.to_le_bytes());
        // Half a sample.
        file.push(7);
        assert_eq!(mono(&file, 8000).unwrap(), HALVES, "{declared:#x}");
    }
}

#[test]
fn bad_files_are_refused_with_the_reason() {
    let with_format = |format: Vec<u8>| wav(&format, &HALVES_AS_I16);
    let sound = with_format(format(PCM, 1, 8000, 16));
    let cases: [(&[u8], _); 20] = [
        (&sound[..47], "has 3 of its 6 bytes"),
        (&sound[..30], "damaged or cut short"),
        (b"", "not a WAV file"),
        (b"RIFF\0\0\0\0WEBP", "not a WAV file"),
        (b"ID3\x04", "an MP3"),
        (b"fLaC", "a FLAC"),
        (&[b"ID3\x03\0\0\0\0\x01\x02", &[0; 130][..], &sound].concat(), "WAV file has an ID3 tag"),
        (b"ID3\x03\0\0\0\0\0\0fLaC", "a FLAC"),
        (&wav(&format(PCM, 1, 8000, 64), &[0; 8]), "this is a WAV file of 64-bit integers"),
        (&wav(&format(FLOAT, 1, 8000, 16), &[0; 8]), "this is a WAV file of 16-bit floats"),
        (&float_wav(1, 1000, [0.0, 16.0, -300.0]), "at 0.002 s is -300, and floats"),
        (b"OggS", "an Ogg"),
        (&with_format(format(0x11, 1, 8000, 4)), "compressed WAV file (format 0x0011)"),
        (&with_format(format(PCM, 1, 0, 16)), "0 Hz"),
        (&with_format(format(PCM, 1, 4_000_000_000, 16)), "4000000000 Hz"),
        (&with_format(format(PCM, 0, 8000, 16)), "zero channels"),
        (&with_format(format(PCM, 1, 8000, 0)), "do not make a frame"),
        (&wav(&format(PCM, 1, 8000, 16), &[]), "empty"),
        (&float_wav(2, 1000, [0.0, 0.0, 0.0, 0.0, 0.0, f32::NAN]), "at 0.002 s is not a finite number"),
        (&[&sound[..12], &[0; 200_000]].concat(), "its header does not end"),
    ];
    for (file, reason) in cases {
        let error = mono(file, 8000).unwrap_err().to_string();
        assert!(error.contains(reason), "{reason}: {error}");
    }
}

#[test]
fn no_changed_byte_or_cut_causes_a_panic() {
    let model = echo(DataType::F32, "1x16");
    let listener = Listener::new(&model, &Metadata::empty_for(&model), &at_rate(8000)).unwrap();
    let is_read =
        |file: &[u8]| Recording::new(Cursor::new(file)).and_then(|it| listener.first_inputs(it)).is_ok();
    for format in [format(PCM, 2, 8000, 16), extensible(FLOAT, 32, 32)] {
        let file = riff(&[chunk(b"fmt ", &format), chunk(b"LIST", b"odd"), chunk(b"data", &[1; 16])]);
        assert!(is_read(&file));
        for position in 0..file.len() {
            assert!(!is_read(&file[..position]), "cut at {position}");
            for byte in [0, 3, 0x80, 0xff] {
                let mut changed = file.clone();
                changed[position] = byte;
                is_read(&changed);
            }
        }
    }
}
