//! Mixing, resampling and cutting.

use std::f64::consts::TAU;

use inferrite::{Limits, Quantization};
use inferrite_media::audio::Length;
use inferrite_media::metadata::Content;

use super::*;

/// Samples of 1, 2, 3 and more steps, at 1 kHz.
fn counting(length: u16) -> Vec<u8> {
    float_wav(1, 1000, (1..=length).map(|count| f32::from(count) * STEP))
}

fn tone(hertz: f64, rate: u32) -> impl Iterator<Item = f64> {
    (0..rate / 2).map(move |index| (TAU * hertz * f64::from(index) / f64::from(rate)).sin())
}

#[test]
fn resampling_keeps_a_tone_in_time_and_drops_what_is_too_high() {
    for (from, to) in [(44_100, 16_000), (48_000, 16_000), (8_000, 16_000), (16_000, 22_050), (11_127, 8_000)]
    {
        let too_high = tone(0.55 * f64::from(to), from).map(|value| if from > to { value } else { 0.0 });
        let stereo =
            tone(1000.0, from).zip(too_high).flat_map(|(left, right)| [2.0 * left as f32, right as f32]);
        let heard = mono(&float_wav(2, from, stereo), to).unwrap();
        assert_eq!(heard.len(), to as usize / 2);
        // The tones start and stop abruptly, which rings.
        let errors = heard.iter().zip(tone(1000.0, to)).map(|(heard, expected)| (heard - expected).abs());
        let worst = errors.take(heard.len() - 1000).skip(1000).fold(0.0, f64::max);
        // Rates without a common divisor need a filter of two seconds, whose rounding errors add up.
        let bound = if from == 11_127 { 3e-4 } else { 1e-4 };
        assert!(worst < bound, "{from} to {to}: {worst}");
    }
}

#[test]
fn windows_are_the_same_as_parts_of_the_whole() {
    let file = float_wav(1, 44_100, tone(440.0, 44_100).map(|value| value as f32));
    let mut whole = mono(&file, 16_000).unwrap();
    whole.resize(9000, 0.0);
    assert_eq!(
        values(&listen(&echo(DataType::F32, "1500"), &at_rate(16_000), &file).unwrap(), "y").concat(),
        whole
    );
}

#[test]
fn windows_have_their_times_and_the_last_is_filled_up_or_left_out() {
    // The length, the hop, and the first and last sample of each window of 12.
    let cases: [(_, _, &[(u16, u16)]); 8] = [
        (1, 12, &[(1, 1)]),
        (24, 12, &[(1, 12), (13, 24)]),
        (25, 12, &[(1, 12), (13, 24)]),
        (26, 12, &[(1, 12), (13, 24), (25, 26)]),
        (18, 6, &[(1, 12), (7, 18)]),
        (19, 6, &[(1, 12), (7, 18), (13, 19)]),
        (40, 20, &[(1, 12), (21, 32)]),
        (40_005, 40_000, &[(1, 12), (40_001, 40_005)]),
    ];
    for (length, hop, expected) in cases {
        let options = Options { hop: Some(Length::Samples(hop)), ..at_rate(1000) };
        let windows = listen(&echo(DataType::F32, "1x12"), &options, &counting(length)).unwrap();
        assert_eq!(windows.len(), expected.len(), "{length} by {hop}");
        for ((span, outputs), &(first, last)) in windows.iter().zip(expected) {
            let mut samples: Vec<_> = (first..=last).map(|count| f32::from(count) * STEP).collect();
            samples.resize(12, 0.0);
            assert_eq!(outputs["y"].values::<f32>().unwrap(), samples);
            assert_eq!(
                *span,
                TimeSpan { start: f64::from(first - 1) / 1000.0, end: f64::from(last) / 1000.0 }
            );
        }
    }
}

#[test]
fn a_fifth_of_a_second_is_enough_for_a_long_window() {
    for (length, count) in [(3199, 1), (3200, 2)] {
        assert_eq!(
            listen(&echo(DataType::F32, "3000"), &at_rate(1000), &counting(length)).unwrap().len(),
            count
        );
    }
}

#[test]
fn samples_are_laid_out_as_the_input_says() {
    let stereo = float_wav(2, 1000, [1.0, 5.0, 2.0, 6.0, 3.0, 7.0]);
    let (mixed, interleaved) = (&[3.0, 4.0, 5.0][..], &[1.0, 5.0, 2.0, 6.0, 3.0, 7.0][..]);
    let cases: [(_, &[usize], _); 9] = [
        ("3", &[3], mixed),
        ("batchx3", &[1, 3], mixed),
        ("?x?", &[1, 3], mixed),
        ("1x?x1", &[1, 3, 1], mixed),
        ("batchxchannelsxtime", &[1, 1, 3], mixed),
        ("3x2", &[3, 2], interleaved),
        ("?x2", &[3, 2], interleaved),
        ("1x2x?", &[1, 2, 3], &[1.0, 2.0, 3.0, 5.0, 6.0, 7.0]),
        ("?x3", &[3, 3], &[3.0, 3.0, 3.0, 4.0, 4.0, 4.0, 5.0, 5.0, 5.0]),
    ];
    for (shape, dims, expected) in cases {
        let windows = listen(&echo(DataType::F32, shape), &at_rate(1000), &stereo).unwrap();
        assert_eq!(&**windows[0].1["y"].info().shape(), dims, "{shape}");
        assert_eq!(values(&windows, "y"), [expected], "{shape}");
    }

    let model = echo(DataType::F32, "1x6");
    let mut metadata = Metadata::empty_for(&model);
    metadata.inputs[0].content = Some(Content::Audio { sample_rate: 1000, channels: 2 });
    let listener = Listener::new(&model, &metadata, &Options::default()).unwrap();
    let inputs = listener.first_inputs(Recording::new(Cursor::new(stereo)).unwrap()).unwrap();
    assert_eq!(inputs["x"].view().to_f64s(), interleaved);
}

#[test]
fn samples_become_the_input_type_and_are_clipped_to_it() {
    let quantized =
        |dtype, scale, zero| ElementType::quantized(dtype, Quantization::per_tensor(scale, zero).unwrap());
    let cases = [
        (DataType::F16.into(), [0.5, -1.0, 2.0]),
        (DataType::I16.into(), [16_384.0, -32_768.0, 32_767.0]),
        (quantized(DataType::I16, 1.0, 0), [16_384.0, -32_768.0, 32_767.0]),
        (quantized(DataType::U8, 1.0 / 128.0, 128), [192.0, 0.0, 255.0]),
    ];
    for (element, expected) in cases {
        let windows =
            listen(&echo(element, "3"), &at_rate(1000), &float_wav(1, 1000, [0.5, -1.0, 2.0])).unwrap();
        assert_eq!(values(&windows, "y"), [expected]);
    }
}

#[test]
fn what_does_not_suit_the_model_is_refused() {
    let floats = |shape| echo(DataType::F32, shape);
    let energies = ElementType::quantized(DataType::I8, Quantization::per_tensor(0.1, -128).unwrap());
    let window = |window| Options { window: Some(window), ..at_rate(1000) };
    let limits = Limits { memory: 39, ..Limits::default() };
    let cases = [
        (floats("1x1960"), Options::default(), "does not say"),
        (echo(energies, "1x1960"), at_rate(1000), "no negative numbers"),
        (floats("1x49x10x1"), at_rate(1000), "spectrogram"),
        (floats("framesx80"), at_rate(1000), "spectrogram"),
        (floats("?x257"), at_rate(1000), "spectrogram"),
        (floats("?x80x?"), at_rate(1000), "spectrogram"),
        (echo(DataType::I64, "1x?"), at_rate(1000), "16-bit integers"),
        (floats("1x1"), at_rate(1000), "too few"),
        (floats("16"), at_rate(16), "16 Hz"),
        (floats("16"), window(Length::Seconds(1.0)), "windows of 16 samples, not 1000"),
        (floats("?"), window(Length::Seconds(1e-9)), "at least one sample"),
        (floats("?"), window(Length::Seconds(1e30)), "memory limit"),
        (floats("?"), Options { limits, ..at_rate(1000) }, "memory limit"),
        (floats("?"), Options { hop: Some(Length::Samples(1)), ..at_rate(1000) }, "needs a window"),
    ];
    for (model, options, reason) in cases {
        let error = listen(&model, &options, &counting(10)).unwrap_err().to_string();
        assert!(error.contains(reason), "{reason}: {error}");
    }
}
