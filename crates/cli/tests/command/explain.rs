//! `bench`, `profile`, `compare`, `inspect` and `devices`.

use serde_json::{Value, json};

use crate::fixture::{Folder, Outcome, npy};
use crate::onnx_file::{FLOAT, HOSTILE_NAME, dense_model, field, input, integer, model_file, node, output};

#[test]
fn bench_gives_ordered_percentiles() {
    let figures = Folder::new().json("bench model.onnx --seconds 0 --threads 1 --backends reference");
    let times =
        ["min_ms", "median_ms", "p90_ms", "p99_ms", "max_ms"].map(|name| figures[name].as_f64().unwrap());
    assert!(times[0] > 0.0 && times.is_sorted(), "{figures}");
    assert!(figures["first_result_ms"].as_f64() > figures["load_ms"].as_f64());
    assert_eq!(
        [&figures["runs"], &figures["threads"], &figures["fallback_shares"]],
        [&json!(5), &json!(1), &json!({})]
    );
    assert_eq!(figures["peak_memory_bytes"].is_u64(), cfg!(target_os = "linux"));
}

#[test]
fn a_fallback_is_explained_and_can_be_forbidden() {
    let folder = Folder::new();
    // The `simd` backend does not compute in `f64`.
    let cast_to = |element| field(5, &[field(1, b"to"), integer(3, element)].concat());
    let nodes = [
        node("Cast", &["in/x:0"], "wide", &cast_to(11)),
        node("Atan", &["wide"], "angle", &field(3, b"last")),
        node("Cast", &["angle"], "out:0", &cast_to(FLOAT)),
    ];
    folder.write(
        "rare.onnx",
        &model_file(&[nodes.concat(), input("in/x:0", FLOAT, "batchx2"), output("out:0")]),
    );
    let layers = folder.json("inspect rare.onnx")["layers"].take();
    let last = layers.as_array().unwrap().iter().find(|layer| layer["op"] == "Atan").unwrap();
    assert_eq!(
        [&last["name"], &last["backend"], &last["declined"][0]["backend"]],
        ["last", "reference", "simd"]
    );
    let reason = last["declined"][0]["reason"].as_str().unwrap();
    assert!(folder.succeed("inspect rare.onnx").contains(reason));

    let figures = folder.json("bench rare.onnx --seconds 0");
    assert!(figures["fallback_shares"]["reference"].as_f64() > Some(0.0), "{figures}");
    let error = folder.fail("run rare.onnx -i x.npy --backends simd");
    assert!(error.contains(reason) && error.contains("\"last\""), "{error}");
}

#[test]
fn inspect_describes_the_plan_for_a_shape() {
    let plan = Folder::new().json("inspect model.onnx --shape in/x:0=7x2 --backends reference");
    assert_eq!(plan["inputs"][0]["shape"], json!(["batch", 2]));
    assert_eq!([&plan["layers"][0]["name"], &plan["layers"][0]["op"]], [HOSTILE_NAME, "MatMul"]);
    assert_eq!(plan["layers"][1]["outputs"][0]["shape"], json!([7, 2]));
    assert!(
        plan["arena_bytes"].as_u64() >= Some(7 * 2 * 4) && plan["weight_bytes"].as_u64() >= Some(16),
        "{plan}"
    );
}

#[test]
fn a_name_stays_text_in_a_drawing() {
    let folder = Folder::new();
    let quoted = r#"say "hi" \N &lt"#;
    let mut renamed = folder.read("model.onnx");
    let at = renamed.windows(HOSTILE_NAME.len()).position(|bytes| bytes == HOSTILE_NAME.as_bytes()).unwrap();
    renamed[at..][..HOSTILE_NAME.len()]
        .copy_from_slice(format!("{quoted:0$}", HOSTILE_NAME.len()).as_bytes());
    folder.write("model.onnx", &renamed);
    let dot = folder.succeed("inspect model.onnx --dot --backends reference");
    assert!(dot.contains(r#"[label="MatMul\nsay \"hi\" \\N &amp;lt "#), "{dot}");
    assert_eq!(dot.matches(" -> ").count(), 3);
    assert!(dot.contains("layer0 -> layer1"));
}

#[test]
fn profile_writes_all_its_forms_or_none() {
    let folder = Folder::new();
    let Outcome { status, .. } =
        folder.call("profile model.onnx --seconds 0 --trace trace.json --html absent/page.html");
    assert_eq!((status, folder.list(".").len()), (1, 2));

    let report = folder.json("profile model.onnx --seconds 0 --trace trace.json --html page.html");
    let first = &report["layers"][0];
    assert_eq!(
        [&report["version"], &first["name"], &first["origins"][0]["op"]],
        [&json!(1), &json!(HOSTILE_NAME), &json!("MatMul")]
    );
    assert!(first["ceiling_fraction"].as_f64() > Some(0.0), "{first}");
    let trace: Value = serde_json::from_slice(&folder.read("trace.json")).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    assert!(events.iter().any(|event| event["cat"] == "workload" && event["args"]["id"] == first["id"]));
    assert!(events.iter().any(|event| event["cat"] == "load"));
    assert!(String::from_utf8(folder.read("page.html")).unwrap().contains(r"\u003cscript>alert"));
}

#[test]
fn compare_fails_only_beyond_its_tolerance() {
    let folder = Folder::new();
    folder.write("soft.onnx", &dense_model("Sigmoid"));
    let values: Vec<_> = (0..512).map(|index| index as f32 / 300.0).collect();
    folder.write("many.npy", &npy(&[256, 2], &values));
    let line = "compare soft.onnx -i many.npy --backends simd,reference --against reference";
    let close = folder.json(line);
    assert!(close["first"].is_null() && close["worst"]["error"].as_f64() < Some(1e-6), "{close}");
    // The vector sigmoid is a few units in the last place from the exact one.
    let Outcome { status, stdout: table, stderr: error } = folder.call(&format!("{line} --tolerance 0"));
    assert!(
        status == 1 && error.contains("Sigmoid on simd") && table.contains("\nworst  "),
        "{table}{error}"
    );
}

#[test]
fn devices_lists_the_cpu() {
    let table = Folder::new().succeed("devices");
    assert!(table.lines().any(|line| line.starts_with("simd") && line.contains("baseline")), "{table}");
}

#[cfg(feature = "opencl")]
#[test]
fn opencl_kernels_have_device_times_and_a_track() {
    let folder = Folder::new();
    let report =
        folder.json("profile model.onnx --backends opencl --device 0 --seconds 0 --trace trace.json");
    let layers = report["layers"].as_array().unwrap();
    assert!(
        !layers.is_empty() && layers.iter().all(|layer| layer["kernels"][0]["time_ms"].as_f64() > Some(0.0))
    );
    assert!(String::from_utf8(folder.read("trace.json")).unwrap().contains("opencl queue of main"));

    let error = folder.fail("bench model.onnx --backends opencl --device abacus");
    assert!(error.contains("abacus"), "{error}");
}
