//! From outputs to answers. A decoder reads only a model's last layers, so the tests make up the outputs themselves.

use inferrite::layer::{BinaryOp, DetectionPostProcess, Softmax, UnaryOp};
use inferrite::{DataType, ElementType, GraphBuilder, Model, Quantization, Tensor, TensorInfo};
use inferrite_media::answer::{Answer, Decoder, Error, Mask, Object, Options};
use inferrite_media::frame::{Placement, Resize, Size};
use inferrite_media::labels::Labels;
use inferrite_media::metadata::Metadata;

/// The side of every model's input. YOLO's three grids over it have 64 + 16 + 4 cells.
const SIDE: usize = 64;
const CELLS: usize = 84;

/// A model that takes a picture, and has outputs of these names. One that is named for layers comes from them.
fn model(outputs: &[&str]) -> Model {
    let mut builder = GraphBuilder::new();
    let picture = builder.input("picture", DataType::F32, [1, SIDE, SIDE, 3]);
    for &name in outputs {
        let value = match name {
            "softmax" => builder.layer(Softmax::along(3), [picture]),
            "exp, div" => {
                let exponentials = builder.layer(UnaryOp::Exp, [picture]);
                builder.layer(BinaryOp::Div, [exponentials, picture])
            }
            "div" => builder.layer(BinaryOp::Div, [picture, picture]),
            _ => picture,
        };
        builder.output(name, value);
    }
    builder.finish().unwrap().into()
}

/// A model that ends in TFLite's detection operator, whose outputs at `positions` are the model's.
fn ssd(positions: [usize; 4]) -> Model {
    let mut builder = GraphBuilder::new();
    let picture = builder.input("picture", DataType::F32, [1, SIDE, SIDE, 3]);
    let operator = DetectionPostProcess {
        max_detections: 3,
        classes_per_detection: 1,
        detections_per_class: 1,
        classes: 3,
        score_threshold: 0.0,
        iou_threshold: 0.5,
        scales: [1.0; 4],
        regular: false,
    };
    let results = builder.node(operator, vec![Some(picture); 3]);
    positions.iter().for_each(|&position| builder.output(format!("output {position}"), results[position]));
    builder.finish().unwrap().into()
}

fn floats(shape: &[usize], values: &[f32]) -> Tensor {
    Tensor::from_slice(shape, values).unwrap()
}

fn labelled(labels: &str) -> Options {
    Options { labels: Some(Labels::parse(labels.as_bytes()).unwrap()), ..Options::default() }
}

/// A frame of 128 by 64 pixels, between bars of 16 of the input's rows.
fn letterbox() -> Option<Placement> {
    let input = Size { width: SIDE, height: SIDE };
    Some(Placement::new(Size { width: 128, height: 64 }, input, Resize::Letterbox))
}

fn decode_with(
    model: &Model,
    metadata: &Metadata,
    options: Options,
    outputs: &[Tensor],
) -> Result<Answer, Error> {
    let names = model.outputs().iter().map(|port| &*port.name);
    Decoder::new(model, metadata, options).decode(names.zip(outputs), letterbox())
}

fn decode(model: &Model, options: Options, outputs: &[Tensor]) -> Result<Answer, Error> {
    decode_with(model, &Metadata::empty_for(model), options, outputs)
}

/// Each object as "label score left top right bottom".
fn objects(answer: Result<Answer, Error>) -> Vec<String> {
    let Ok(Answer::Objects(objects)) = answer else { panic!("{answer:?}") };
    let describe = |Object { class, label, score, bounds, .. }| {
        let name = label.unwrap_or(format!("#{class}"));
        format!("{name} {score} {} {} {} {}", bounds.left, bounds.top, bounds.right, bounds.bottom)
    };
    objects.into_iter().map(describe).collect()
}

fn mask(answer: Result<Answer, Error>) -> Mask {
    let Ok(Answer::Mask(mask)) = answer else { panic!("{answer:?}") };
    mask
}

fn is_not_understood(answer: Result<Answer, Error>) -> bool {
    matches!(answer, Err(Error::NotUnderstood(_)))
}

/// The detection operator's outputs in the order of `positions`. The last row is a box that lies wholly on a bar.
fn ssd_outputs(positions: [usize; 4]) -> [Tensor; 4] {
    let boxes = [[0.25, 0.5, 0.5, 1.5], [0.5, 0.0, 0.75, 0.25], [0.0, 0.0, 0.2, 1.0]];
    let outputs = [
        floats(&[1, 3, 4], boxes.as_flattened()),
        floats(&[1, 3], &[2.0, 0.0, 1.0]),
        floats(&[1, 3], &[0.75, 0.375, 0.375]),
        floats(&[1], &[3.0]),
    ];
    positions.map(|position| outputs[position].clone())
}

#[test]
fn the_detection_operator_is_read_in_any_order_of_outputs() {
    for positions in [[0, 1, 2, 3], [2, 0, 3, 1]] {
        let found = |options| objects(decode(&ssd(positions), options, &ssd_outputs(positions)));
        assert_eq!(found(Options::default()), ["#2 0.75 64 0 128 32"]);
        let all = Options { threshold: Some(0.0), ..labelled("a\nb\nc") };
        assert_eq!(found(all.clone()), ["c 0.75 64 0 128 32", "a 0.375 0 32 32 64"]);
        assert_eq!(found(Options { top: Some(1), ..all }).len(), 1);
    }
}

#[test]
fn a_detectors_labels_may_count_the_background() {
    let order = [0, 1, 2, 3];
    let found = |labels| decode(&ssd(order), labelled(labels), &ssd_outputs(order));
    for labels in
        ["a\nb\nc", "???\na\nb\nc", "0 a\n2 c", "1 a\n2 b\n3 c", "1 a\n3 c", "0 background\n1 a\n3 c"]
    {
        assert_eq!(objects(found(labels)), ["c 0.75 64 0 128 32"], "{labels}");
    }
    for too_few in ["a\nb", "1 a\n2 b"] {
        assert!(matches!(found(too_few), Err(Error::Labels { .. })), "{too_few}");
    }

    // The model's own may be fewer, and may be attached to any output.
    let model = ssd(order);
    let mut metadata = Metadata::empty_for(&model);
    metadata.outputs[0].labels = labelled("???\na").labels;
    let all = Options { threshold: Some(0.0), ..Options::default() };
    assert_eq!(objects(decode_with(&model, &metadata, all, &ssd_outputs(order)))[1], "a 0.375 0 32 32 64");
}

/// A table of `count` candidates, all zeros after these, with a row for each candidate or else for each field.
fn table(rows: &[&[f32]], count: usize, is_transposed: bool) -> Tensor {
    let fields = rows[0].len();
    let shape = if is_transposed { [1, fields, count] } else { [1, count, fields] };
    let value = |index: usize| {
        let (row, field) =
            if is_transposed { (index % count, index / count) } else { (index / fields, index % fields) };
        rows.get(row).map_or(0.0, |row| row[field].into())
    };
    Tensor::from_fn(TensorInfo::new(DataType::F32, &shape).unwrap(), value).unwrap()
}

/// What each of YOLO's forms holds below: two classes in one place, and a weaker duplicate of the first.
const YOLO_OBJECTS: [&str; 2] = ["#1 0.75 48 16 80 48", "#0 0.5 48 16 80 48"];
const SCORES: [&[f32]; 3] =
    [&[33., 32., 16., 16., 0., 0.5], &[32., 32., 16., 16., 0.125, 0.75], &[32., 32., 16., 16., 0.5, 0.]];

#[test]
fn each_of_yolos_forms_gives_the_same_objects() {
    let objectness: [&[f32]; 3] = [
        &[33., 32., 16., 16., 0.5, 0., 1.],
        &[32., 32., 16., 16., 1., 0., 0.75],
        &[32., 32., 16., 16., 0.5, 1., 0.],
    ];
    let fractions: [&[f32]; 2] = [&[0.5, 0.5, 0.25, 0.25, 0., 0.75], &[0.5, 0.5, 0.25, 0.25, 0.5, 0.]];
    let corners: [&[f32]; 2] = [&[24., 24., 40., 40., 0.75, 1.], &[24., 24., 40., 40., 0.5, 0.]];
    let outputs = [
        table(&SCORES, CELLS, true),
        table(&fractions, CELLS, true),
        table(&objectness, 3 * CELLS, false),
        table(&corners, 300, false),
        table(&corners, CELLS, false),
        table(&[SCORES[1], SCORES[2], &[9., 9., -1., 2., 0.5, 0.]], CELLS, true),
    ];
    for output in outputs {
        assert_eq!(objects(decode(&model(&["output0"]), Options::default(), &[output])), YOLO_OBJECTS);
    }

    // Labels stand in for a number of candidates that no usual grids have.
    for output in [
        table(&SCORES, 6, true),
        table(&SCORES, 7, true),
        table(&corners, 6, false),
        table(&SCORES, 50, false),
        table(&objectness, 50, false),
    ] {
        let found = objects(decode(&model(&["output0"]), labelled("a\nb"), &[output]));
        assert_eq!(found, ["b 0.75 48 16 80 48", "a 0.5 48 16 80 48"]);
    }
    let misfit = decode(&model(&["output0"]), labelled("a\nb\nc\nd"), &[table(&SCORES, CELLS, true)]);
    assert!(matches!(misfit, Err(Error::Labels { .. })), "{misfit:?}");
}

#[test]
fn a_small_box_in_the_corner_is_not_taken_for_fractions() {
    let whole = Placement::new(
        Size { width: SIDE, height: SIDE },
        Size { width: SIDE, height: SIDE },
        Resize::Stretch,
    );
    let model = model(&["output0"]);
    let decoder = Decoder::new(&model, &Metadata::empty_for(&model), Options::default());
    let output = table(&[&[3., 3., 6., 6., 0.5]], CELLS, true);
    assert_eq!(objects(decoder.decode([("output0", &output)], Some(whole))), ["#0 0.5 0 0 6 6"]);
}

#[test]
fn one_probability_stands_for_two_classes() {
    let Ok(Answer::Classes(classes)) =
        decode(&model(&["y"]), labelled("cat\ndog"), &[floats(&[1, 1], &[0.25])])
    else {
        panic!()
    };
    let scores: Vec<_> = classes.iter().map(|class| (class.label.as_deref(), class.score)).collect();
    assert_eq!(scores, [(Some("cat"), 0.75), (Some("dog"), 0.25)]);
}

#[test]
fn mask_coefficients_and_keypoints_are_not_taken_for_classes() {
    let rows = SCORES.map(|row| [row, &[0.9, 1.0]].concat());
    let output = table(&rows.each_ref().map(Vec::as_slice), CELLS, true);
    let prototypes = floats(&[1, 2, 16, 16], &[0.0; 512]);
    let segmenter = model(&["output0", "output1"]);
    assert_eq!(objects(decode(&segmenter, Options::default(), &[output.clone(), prototypes])), YOLO_OBJECTS);

    let detector = model(&["output0"]);
    let with_property = |key: &str, value: &str| {
        let mut metadata = Metadata::empty_for(&detector);
        metadata.properties.insert(key.into(), value.into());
        decode_with(&detector, &metadata, Options::default(), std::slice::from_ref(&output))
    };
    assert_eq!(objects(with_property("kpt_shape", "[1, 2]")), YOLO_OBJECTS);
    assert!(is_not_understood(with_property("task", "obb")));
}

#[test]
fn a_mask_covers_the_frame_and_not_the_bars() {
    // Class 1 holds the left quarter of the input, and class 0 the rest.
    let is_left = |cell: usize| cell % 16 < 4;
    let scores = |shape: &[usize], is_best: &dyn Fn(usize) -> bool| {
        Tensor::from_fn(TensorInfo::new(DataType::F32, shape).unwrap(), |index| is_best(index).into())
            .unwrap()
    };
    let numbers: Vec<i64> = (0..256).map(|cell| is_left(cell).into()).collect();
    let outputs = [
        scores(&[1, 16, 16, 2], &|index| is_left(index / 2) == (index % 2 == 1)),
        scores(&[1, 2, 16, 16], &|index| is_left(index % 256) == (index / 256 == 1)),
        scores(&[1, 16, 16, 1], &is_left),
        Tensor::from_slice(&[1, 16, 16], &numbers).unwrap(),
    ];
    for output in outputs {
        let mask = mask(decode(&model(&["y"]), labelled("sky\ncat"), &[output]));
        let segments: Vec<_> =
            mask.segments().iter().map(|segment| (segment.label.as_deref(), segment.share)).collect();
        assert_eq!(segments, [(Some("sky"), 0.75), (Some("cat"), 0.25)]);
        assert_eq!(
            [[31.0, 0.0], [32.0, 63.0], [128.0, 0.0]].map(|point| mask.class_at(point)),
            [Some(1), Some(0), None]
        );
    }

    let only_on_the_top_bar = scores(&[1, 16, 16, 1], &|cell| cell < 64);
    let mask = mask(decode(&model(&["softmax"]), Options::default(), &[only_on_the_top_bar]));
    assert_eq!((mask.segments()[0].label.as_deref(), mask.segments()[0].share), (Some("background"), 1.0));
}

#[test]
fn classes_come_only_from_outputs_that_are_known_to_hold_them() {
    let list = floats(&[1, 3], &[0.25, 0.75, 0.0]);
    let longer = floats(&[1, 5], &[0.0; 5]);
    let sources = |outputs: &[&str], options| {
        let answer = decode(&model(outputs), options, &[longer.clone(), list.clone()][2 - outputs.len()..]);
        let Ok(Answer::Classes(classes)) = answer else { return Vec::new() };
        classes.into_iter().map(|class| format!("{} {}", class.output, class.class)).collect()
    };
    let best = Options { top: Some(1), ..Options::default() };
    assert_eq!(sources(&["y"], best.clone()), ["y 1"]);
    assert_eq!(sources(&["x", "softmax"], best.clone()), ["softmax 1"]);
    assert_eq!(sources(&["x", "exp, div"], best.clone()), ["exp, div 1"]);
    assert_eq!(sources(&["x", "logits"], best.clone()), ["logits 1"]);
    assert_eq!(sources(&["x", "y"], Options { threshold: Some(0.2), ..labelled("a\nb\nc") }), ["y 1", "y 0"]);
    assert!(sources(&["x", "y"], best.clone()).is_empty());
    assert!(sources(&["embedding"], best.clone()).is_empty());
    assert!(sources(&["div"], best).is_empty());

    for shape in [[1, 3, 1, 1], [1, 1, 1, 3]] {
        let answer = decode(&model(&["y"]), labelled("a\nb\nc"), &[floats(&shape, &[0.0; 3])]);
        assert!(matches!(answer, Ok(Answer::Classes(_))), "{answer:?}");
    }
}

#[test]
fn quantized_logits_get_a_softmax() {
    let element = ElementType::quantized(DataType::I8, Quantization::per_tensor(3f32.ln(), 5).unwrap());
    let logits =
        Tensor::from_fn(TensorInfo::new(element, &[1, 2]).unwrap(), |index| [5.0, 6.0][index]).unwrap();
    let Ok(Answer::Classes(classes)) = decode(&model(&["y"]), labelled("a\nb"), &[logits]) else { panic!() };
    assert_eq!((classes[0].label.as_deref(), classes[0].softmax), (Some("b"), Some(0.75)));
}

#[test]
fn what_only_resembles_an_answer_is_refused() {
    let filled = |shape: &[usize], value| floats(shape, &vec![value; shape.iter().product()]);
    let cases = [
        ("a picture", vec![filled(&[1, SIDE, SIDE, 3], 0.5)]),
        ("a grey picture", vec![filled(&[1, SIDE, SIDE, 1], 0.5)]),
        ("a map of features", vec![filled(&[1, 2, 2, 100], 0.5)]),
        ("token embeddings", vec![filled(&[1, 17, 32], 0.5)]),
        ("boxes that are still encoded", vec![table(&[&[0.5, 0.5, -1., 1., 1., 1., 0.]], 3 * CELLS, false)]),
        ("one number", vec![filled(&[1, 1], 37.0)]),
        ("a row for each object", vec![filled(&[5, 6], 0.5)]),
        ("an index", vec![Tensor::from_slice(&[1, 2], &[3i64, 4]).unwrap()]),
        ("another detector's boxes and scores", vec![filled(&[1, 10, 4], 0.5), filled(&[1, 10], 0.5)]),
    ];
    for (what, outputs) in cases {
        let model = model(&["x", "logits"][..outputs.len()]);
        assert!(is_not_understood(decode(&model, Options::default(), &outputs)), "{what}");
    }
    assert!(matches!(decode(&model(&["y"]), Options::default(), &[]), Err(Error::OutputCount { .. })));
}

#[test]
fn no_shape_or_value_makes_the_decoder_panic() {
    let sizes = [0, 1, 2, 6, 7, CELLS];
    let shapes = sizes
        .iter()
        .flat_map(|&a| sizes.map(|b| [vec![a, b], vec![1, a, b], vec![1, a, b, 2], vec![1, 0, a, b]]));
    for shape in shapes.flatten() {
        for value in [0.0, 1.0, -1.0, f32::NAN, f32::INFINITY] {
            for options in [Options::default(), labelled("a\nb")] {
                let output = floats(&shape, &vec![value; shape.iter().product()]);
                if let Ok(Answer::Objects(objects)) = decode(&model(&["softmax"]), options, &[output]) {
                    assert!(objects.iter().all(|object| object.bounds.right <= 128.0 && object.score <= 1.0));
                }
            }
        }
    }
}
