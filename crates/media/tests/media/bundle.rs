//! MediaPipe's `.task` files.

use inferrite::LoadOptions;
use inferrite_media::bundle::Bundle;
use inferrite_media::metadata::Metadata;
use zip::CompressionMethod::Deflated;

use crate::model_files::{fully_described, stored, tflite, zip};

/// A bundle with another inside it, and zeros in front.
pub fn nested() -> Vec<u8> {
    let plain = tflite(None, &[]);
    let inner = zip(&[("detector.tflite", &plain), ("TF_LITE_EMBEDDER", &plain)], Deflated);
    let outer = stored(&[
        ("geometry.binarypb", b"no model"),
        ("hand.task", &inner),
        ("face/detector.tflite", &plain),
        ("__MACOSX/._pets.tflite", b"attributes"),
        ("pets.tflite", &fully_described()),
    ]);
    [vec![0, 0], outer].concat()
}

#[test]
fn models_are_listed_and_chosen_by_any_unique_name() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, nested()).unwrap();
    assert!(
        Bundle::is_bundle(&file)
            && !Bundle::is_bundle_bytes(&fully_described())
            && !Bundle::is_bundle("absent")
    );

    for bundle in [Bundle::open(&file).unwrap(), Bundle::from_bytes(nested()).unwrap()] {
        let names = [
            "hand.task/detector.tflite",
            "hand.task/TF_LITE_EMBEDDER",
            "face/detector.tflite",
            "pets.tflite",
        ];
        assert_eq!(bundle.models(), names);
        assert_eq!(bundle.choose(Some("TF_LITE_EMBEDDER")).unwrap(), names[1]);
        assert_eq!(bundle.read(names[0]).unwrap(), tflite(None, &[]));
        let pets = bundle.model("pets", &LoadOptions::default()).unwrap();
        assert_eq!(Metadata::of(&pets).unwrap().files, ["labels.txt", "curves.csv"]);

        let refusal = |name| bundle.choose(name).unwrap_err().to_string();
        assert!(refusal(None).contains("none is chosen") && refusal(None).contains("pets.tflite"));
        assert!(
            refusal(Some("detector")).contains("could be any") && !refusal(Some("detector")).contains("pets")
        );
        assert!(refusal(Some("geometry")).contains("no model \"geometry\""));
    }
    let page_aligned = [vec![0; 16_346], stored(&[("a.tflite", &tflite(None, &[]))])].concat();
    let single = Bundle::from_bytes(page_aligned).unwrap();
    assert_eq!(single.choose(None).unwrap(), "a.tflite");
}

#[test]
fn archives_from_macos_and_windows_have_their_usual_names() {
    let model = tflite(None, &[]);
    let files: [(_, &[u8]); 4] =
        [("._a.tflite", b"attributes"), ("a.tflite", &model), ("m/._c.task", b""), ("m\\b.tflite", &model)];
    let bundle = Bundle::from_bytes(stored(&files)).unwrap();
    assert_eq!(bundle.models(), ["a.tflite", "m\\b.tflite"]);
    assert_eq!(bundle.choose(Some("b")).unwrap(), "m\\b.tflite");
}

#[test]
fn damaged_and_oversized_bundles_are_named() {
    let model = stored(&[("a.tflite", &tflite(None, &[]))]);
    let mut flipped = model.clone();
    flipped[100] ^= 1;
    // The entry in the archive's directory has the unpacked size at this offset.
    let size_field = model.windows(4).rposition(|bytes| bytes == b"PK\x01\x02").unwrap() + 24;
    let declaring =
        |size: u32| [&model[..size_field], &size.to_le_bytes(), &model[size_field + 4..]].concat();
    let names: Vec<_> = (0..300).map(|number| format!("{number}.tflite")).collect();
    let whole = nested();
    let cases = [
        (model[..model.len() - 30].to_vec(), "cut short"),
        // What is left then ends with the archive of the last model's labels.
        (whole[..whole.len() - 30].to_vec(), "cut short"),
        (stored(&[("a.npy", b"numbers")]), "without a TFLite or ONNX model"),
        (flipped, "checksum"),
        (declaring(4_000_000_000), "it unpacks to 4000000000 bytes"),
        (declaring(10), "cannot unpack \"a.tflite\""),
        ((0..5).fold(model.clone(), |inner, _| stored(&[("a.task", &inner)])), "more than 4 deep"),
        (stored(&Vec::from_iter(names.iter().map(|name| (&**name, &b""[..])))), "more than 256 models"),
    ];
    for (file, expected) in cases {
        let message = Bundle::from_bytes(file).and_then(|bundle| bundle.read("a")).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}
