//! What a frame becomes for each type and shape of input, with and without metadata.

use inferrite::{DataType, Dim, ElementType, ErrorKind, GraphBuilder, Limits, Model, Quantization, Tensor};
use inferrite_media::frame::{Converter, Error, Frame, Options, PixelFormat, Region, Resize, Scaling};
use inferrite_media::metadata::{ColorSpace, Metadata, Normalization};

fn model(element: impl Into<ElementType>, dims: &str) -> Model {
    let mut graph = GraphBuilder::new();
    let dims = dims.split('x').map(|dim| dim.parse().map_or_else(|_| Dim::symbol(dim), Dim::Fixed));
    let input = graph.input("x", element, dims);
    graph.output("y", input);
    graph.finish().unwrap().into()
}

fn quantized(dtype: DataType, scale: f32, zero_point: i32) -> ElementType {
    ElementType::quantized(dtype, Quantization::per_tensor(scale, zero_point).unwrap())
}

fn scaled(scaling: Scaling) -> Options {
    Options { scaling: Some(scaling), ..Options::default() }
}

/// The stored values for a row of RGB pixels.
fn stored(mut converter: Converter, pixels: &[u8]) -> Vec<f32> {
    let mut input = Tensor::zeros(converter.info().clone()).unwrap();
    converter
        .convert(&Frame::new(PixelFormat::Rgb, pixels.len() / 3, 1, pixels).unwrap(), &mut input)
        .unwrap();
    input.view().to_f64s().into_iter().map(|value| value as f32).collect()
}

/// What the first channel stores for black and for white. `stated` is the metadata's mean and deviation.
fn black_and_white(
    element: impl Into<ElementType>,
    stated: Option<(f64, f64)>,
    options: &Options,
) -> Result<[f32; 2], Error> {
    let model = model(element, "1x1x2x3");
    let mut metadata = Metadata::empty_for(&model);
    metadata.inputs[0].normalization =
        stated.map(|(mean, std)| Normalization { mean: vec![mean], std: vec![std] });
    let values = stored(Converter::for_input(&model, 0, &metadata, options)?, &[0, 0, 0, 255, 255, 255]);
    Ok([values[0], values[3]])
}

#[test]
fn the_channels_are_found_and_dynamic_sizes_filled_in() {
    let shape = |dims: &str, shape: Option<&[usize]>| {
        let options = Options { shape: shape.map(Vec::from), ..Options::default() };
        Converter::new(&model(DataType::U8, dims).inputs()[0], &options)
            .map(|found| found.info().shape().to_vec())
    };
    assert_eq!(shape("batchxnum_channelsxhxw", None).unwrap(), [1, 3, 224, 224]);
    assert_eq!(shape("1x28x28", None).unwrap(), [1, 28, 28]);
    assert_eq!(shape("nxcxhxw", Some(&[1, 3, 48, 320])).unwrap(), [1, 3, 48, 320]);
    assert!(shape("1x3x8x8", Some(&[1, 3, 9, 9])).is_err());
    for refused in ["1x1000", "8x3x32x32", "nxcxhxw", "1x0x8x3"] {
        assert_eq!(shape(refused, None).unwrap_err().kind(), ErrorKind::Settings, "{refused}");
    }
}

#[test]
fn every_type_gets_every_layout() {
    use DataType::*;
    for dtype in [U8, I16, F16, BF16, F32, I32, I64, F64] {
        let seen = |dims: &str, bgr: bool| {
            let options = Options { bgr: Some(bgr), ..scaled(Scaling::Pixels) };
            stored(
                Converter::new(&model(dtype, dims).inputs()[0], &options).unwrap(),
                &[10, 20, 30, 40, 50, 60],
            )
        };
        assert_eq!(seen("1x1x2x3", true), [30., 20., 10., 60., 50., 40.]);
        assert_eq!(seen("1x1x2x4", false), [10., 20., 30., 255., 40., 50., 60., 255.]);
        assert_eq!(seen("1x4x1x2", true), [30., 60., 20., 50., 10., 40., 255., 255.]);
        assert_eq!(seen("1x1x2x1", true), [18., 48.]);
    }
}

#[test]
fn statistics_may_be_out_of_1_or_out_of_255() {
    let floats = |options: Options| black_and_white(DataType::F32, None, &options);
    let custom = |mean: &[f64], std: &[f64]| floats(scaled(Scaling::from_statistics(mean, std)));
    assert_eq!(custom(&[0.5], &[0.5]).unwrap(), [-1.0, 1.0]);
    assert_eq!(custom(&[-1.0, 0.0, 0.0], &[2.0]).unwrap(), [0.5, 128.0]);
    assert_eq!(floats(scaled(Scaling::Imagenet)).unwrap(), [-2.117904, 2.2489083]);
    assert_eq!(floats(Options { bgr: Some(true), ..scaled(Scaling::Imagenet) }).unwrap(), [-1.8044444, 2.64]);
    assert!(matches!(floats(Options::default()), Err(Error::NoScaling(_))));
    for (mean, std) in [(&[0.0, 0.0][..], 1.0), (&[], 1.0), (&[0.0], 0.0), (&[f64::NAN], 1.0)] {
        assert!(custom(mean, &[std]).is_err(), "{mean:?} {std}");
    }
}

#[test]
fn bytes_are_stored_as_they_are_unless_a_scaling_is_given() {
    let unscaled = |element| black_and_white(element, None, &Options::default());
    assert_eq!(unscaled(quantized(DataType::U8, 0.02, 3)).unwrap(), [0.0, 255.0]);
    assert_eq!(unscaled(quantized(DataType::I8, 0.02, 3)).unwrap(), [-128.0, 127.0]);
    assert_eq!(unscaled(DataType::I32.into()).unwrap(), [0.0, 255.0]);
    assert!(unscaled(quantized(DataType::I16, 0.02, 0)).is_err());
    let signed = scaled(Scaling::Signed);
    assert_eq!(black_and_white(quantized(DataType::I8, 0.02, 3), None, &signed).unwrap(), [-47.0, 53.0]);
    assert!(black_and_white(DataType::U8, None, &signed).is_err());

    let by_channel = Quantization::per_axis(3, &[1.0, 2.0, 4.0], &[0, 0, 5]).unwrap();
    let model = model(ElementType::quantized(DataType::I8, by_channel), "1x1x1x3");
    assert_eq!(
        stored(Converter::new(&model.inputs()[0], &scaled(Scaling::Pixels)).unwrap(), &[40; 3]),
        [40., 20., 15.]
    );
}

#[test]
fn a_scaling_that_would_saturate_the_input_is_refused() {
    let on_signed =
        |scaling| black_and_white(quantized(DataType::U8, 1.0 / 128.0, 128), None, &scaled(scaling));
    let error = on_signed(Scaling::Pixels).unwrap_err().to_string();
    assert!(
        error.contains("from 0 to 255, but it holds only -1 to 0.9922: leave the scaling out"),
        "{error}"
    );
    assert!(matches!(on_signed(Scaling::from_statistics(&[255.0], &[2.0])), Err(Error::ScalingRange { .. })));
    assert_eq!(on_signed(Scaling::Imagenet).unwrap(), [0.0, 255.0]);
    assert_eq!(black_and_white(DataType::I8, None, &scaled(Scaling::Pixels)).unwrap(), [-128.0, 127.0]);

    let grey = model(DataType::F32, "1x1x8x8");
    let error = Converter::new(&grey.inputs()[0], &scaled(Scaling::Imagenet)).unwrap_err();
    assert_eq!(error.to_string(), "the scaling is for 3 channels, but it has 1");
}

#[test]
fn making_an_input_counts_against_the_limit_on_memory() {
    let converter =
        Converter::new(&model(DataType::U8, "1x10x10x3").inputs()[0], &Options::default()).unwrap();
    let mut limits = Limits::default();
    converter.check_limits(&limits).unwrap();
    limits.set("memory", 1000).unwrap();
    assert_eq!(converter.check_limits(&limits).unwrap_err().kind(), ErrorKind::Limit);
}

#[test]
fn the_files_scaling_is_followed_where_it_fits_the_input() {
    use DataType::*;
    let (signed, unit) = ((127.5, 127.5), (0.0, 255.0));
    for (element, stated, expected) in [
        (F32.into(), signed, [-1.0, 1.0]),
        (quantized(I16, 1e-4, 0), unit, [0.0, 10_000.0]),
        (quantized(I8, 0.01, 3), signed, [-97.0, 103.0]),
        // The two agree.
        (quantized(U8, 1.0 / 128.0, 128), signed, [0.0, 255.0]),
        (quantized(I8, 1.0 / 255.0, -128), unit, [-128.0, 127.0]),
        // The scaling would leave two levels, clip half of them, or has no quantization to go through.
        (quantized(U8, 1.0, 0), unit, [0.0, 255.0]),
        (quantized(U8, 1.0 / 200.0, 0), signed, [0.0, 255.0]),
        (U8.into(), signed, [0.0, 255.0]),
    ] {
        assert_eq!(
            black_and_white(element.clone(), Some(stated), &Options::default()).unwrap(),
            expected,
            "{element}"
        );
    }
    assert_eq!(black_and_white(F32, Some(signed), &scaled(Scaling::Unit)).unwrap(), [0.0, 1.0]);
}

#[test]
fn the_file_may_put_blue_first() {
    let model = model(DataType::U8, "1x1x1x3");
    let mut metadata = Metadata::empty_for(&model);
    metadata.inputs[0].color_space = Some(ColorSpace::Bgr);
    for (bgr, expected) in [(None, [3., 2., 1.]), (Some(false), [1., 2., 3.])] {
        let converter = Converter::for_input(&model, 0, &metadata, &Options { bgr, ..Options::default() });
        assert_eq!(stored(converter.unwrap(), &[1, 2, 3]), expected);
    }
    assert!(Converter::for_input(&model, 1, &metadata, &Options::default()).is_err());
}

#[test]
fn ultralytics_models_get_the_letterbox_that_they_were_trained_with() {
    let model = model(DataType::F32, "batchx3xheightxwidth");
    let mut metadata = Metadata::empty_for(&model);
    metadata.author = Some("Ultralytics".into());
    metadata.properties.insert("imgsz".into(), "[5, 8]".into());
    let mut converter = Converter::for_input(&model, 0, &metadata, &Options::default()).unwrap();
    let note = "scaled and padded to 8x5 (bilinear), RGB in NCHW, pixel / 255 (the file's scaling), as f32";
    assert_eq!(converter.to_string(), note);

    // 2.5 rows round to 2, and the odd row of the bars is at the bottom.
    let mut input = Tensor::zeros(converter.info().clone()).unwrap();
    let placement = converter.convert(&Frame::new(PixelFormat::Grey, 16, 5, &[255; 80]).unwrap(), &mut input);
    assert_eq!(placement.unwrap().target(), Region { left: 0, top: 1, width: 8, height: 2 });
    let column: Vec<f32> = input.values().unwrap().iter().step_by(8).take(5).copied().collect();
    assert_eq!(column, [114., 255., 255., 114., 114.].map(|level| level / 255.0));

    metadata.properties.insert("task".into(), "classify".into());
    for (resize, start) in [(None, "cropped"), (Some(Resize::Stretch), "stretched")] {
        let converter = Converter::for_input(&model, 0, &metadata, &Options { resize, ..Options::default() });
        assert!(converter.unwrap().to_string().starts_with(start));
    }
}
