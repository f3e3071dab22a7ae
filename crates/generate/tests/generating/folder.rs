//! Writes the folder of a tiny language model, whose every answer [`expected`] can work out by hand.
//!
//! Its next token is a checksum of all earlier tokens and their positions, so any mistake in a cache shows in the text.
//! The numbers of protobuf's fields are those in `onnx.proto`.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

/// Each letter is a token, whose id is its position here. Two special tokens follow them.
pub const LETTERS: &str = "abcdefghijklmnopqrstu";
pub const START: u32 = 21;
pub const END: u32 = 22;
const VOCABULARY: u32 = 23;

/// Writes `<s>`, the first letter of the role, the content and `</s>` for each message.
pub const TEMPLATE: &str = "{% for m in messages %}{{ bos_token + m.role[0] + m.content + eos_token }}{% endfor %}\
                            {% if add_generation_prompt %}{{ bos_token }}a{% endif %}";

/// The tokens that the model greedily puts after a text, whatever they are.
pub fn expected(prompt: &str, count: usize) -> Vec<u32> {
    expected_of(Export::Optimum, prompt, count)
}

pub fn expected_of(export: Export, prompt: &str, count: usize) -> Vec<u32> {
    let prompt = prompt.replace("<s>", "v").replace("</s>", "w");
    let mut tokens: Vec<_> = prompt.bytes().map(|letter| u32::from(letter - b'a')).collect();
    for _ in 0..count {
        let checksum: u32 = (0..).zip(&tokens).map(|(position, token)| token * (position % 3 + 1)).sum();
        let factor = if export == Export::LongRope && tokens.len() > SHORT_ROPE_LENGTH { 2 } else { 1 };
        tokens.push((factor * checksum + tokens.len() as u32) % VOCABULARY);
    }
    tokens.split_off(prompt.len())
}

/// The text of those tokens, up to the first [`END`].
pub fn expected_text(prompt: &str, count: usize) -> String {
    let tokens = expected(prompt, count).into_iter().take_while(|&token| token != END);
    tokens.filter_map(|token| LETTERS.chars().nth(token as usize)).collect()
}

/// How the graph is exported.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Export {
    Optimum,
    /// With names of its own, `i32` inputs and an `f16` cache whose head size is symbolic.
    Genai,
    /// With `use_cache_branch`, and a second branch that takes only one token.
    Merged,
    WithoutCache,
    /// A run that reaches beyond [`SHORT_ROPE_LENGTH`] doubles what it adds to the cache, as LongRoPE turns its keys.
    LongRope,
}

pub const SHORT_ROPE_LENGTH: usize = 600;

/// Writes a whole folder. The model's context holds 2000 tokens.
pub fn write_folder(folder: &Path, export: Export) {
    fs::create_dir_all(folder).unwrap();
    write_json(folder, "tokenizer.json", tokenizer());
    write_json(
        folder,
        "tokenizer_config.json",
        json!({"bos_token": {"content": "<s>"}, "eos_token": "</s>"}),
    );
    fs::write(folder.join("chat_template.jinja"), TEMPLATE).unwrap();
    if export == Export::Genai {
        let decoder = json!({
            "filename": "./tiny.onnx",
            "head_size": 1,
            "inputs": {"input_ids": "ids", "past_key_names": "keys_%d_in"},
            "outputs": {"present_key_names": "keys_%d_out"},
        });
        write_json(
            folder,
            "genai_config.json",
            json!({"model": {"context_length": 2000, "decoder": decoder}}),
        );
    } else {
        let mut config = json!({"architectures": ["TinyForCausalLM"], "max_position_embeddings": 2000});
        if export == Export::LongRope {
            config["rope_scaling"] =
                json!({"long_factor": [2], "original_max_position_embeddings": SHORT_ROPE_LENGTH});
        }
        write_json(folder, "config.json", config);
    }
    let file = match export {
        Export::Genai => "tiny.onnx",
        Export::Merged => "decoder_model_merged.onnx",
        Export::Optimum | Export::WithoutCache | Export::LongRope => "model.onnx",
    };
    fs::write(folder.join(file), model_file(export)).unwrap();
}

pub fn write_json(folder: &Path, file: &str, contents: Value) {
    fs::write(folder.join(file), contents.to_string()).unwrap();
}

/// It starts each text with `<s>`.
fn tokenizer() -> Value {
    let tokens = LETTERS.chars().map(String::from).chain(["<s>".into(), "</s>".into()]);
    let vocabulary: serde_json::Map<_, _> = tokens.zip((0..).map(Value::from)).collect();
    let special = |id: u32, content: &str| {
        json!({"id": id, "content": content, "special": true,
               "single_word": false, "lstrip": false, "rstrip": false, "normalized": false})
    };
    let template =
        json!([{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]);
    json!({
        "version": "1.0",
        "added_tokens": [special(START, "<s>"), special(END, "</s>")],
        "post_processor": {
            "type": "TemplateProcessing",
            "single": template,
            "pair": [template[1], {"Sequence": {"id": "B", "type_id": 1}}],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [START], "tokens": ["<s>"]}},
        },
        "decoder": {"type": "Fuse"},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    })
}

/// ONNX's numbers for the types of elements.
const F32: u64 = 1;
const I32: u64 = 6;
const I64: u64 = 7;
const BOOL: u64 = 9;
const F16: u64 = 10;

const INPUT: u64 = 11;
const OUTPUT: u64 = 12;

fn model_file(export: Export) -> Vec<u8> {
    let is_genai = export == Export::Genai;
    let (ids, past, present) = if is_genai {
        ("ids", "keys_0_in", "keys_0_out")
    } else {
        ("input_ids", "past_key_values.0.key", "present.0.key")
    };
    let (integers, cache_type, head_size) = if is_genai { (I32, F16, "width") } else { (I64, F32, "1") };
    // It is applied twice, so the likeliest token has the logit 2.25, and all others 0.
    let scores = (0..VOCABULARY.pow(2)).map(|index| if index % (VOCABULARY + 1) == 0 { 1.5f32 } else { 0.0 });
    let mut graph = vec![
        constant(
            "scores",
            F32,
            &[VOCABULARY.into(); 2],
            &scores.flat_map(f32::to_le_bytes).collect::<Vec<_>>(),
        ),
        integers_named("one", &[], &[1]),
        integers_named("three", &[], &[3]),
        integers_named("vocabulary", &[], &[VOCABULARY.into()]),
        integers_named("axis_1", &[1], &[1]),
        integers_named("axes_1_3", &[2], &[1, 3]),
        integers_named("single", &[2], &[1, 1]),
        port(INPUT, ids, integers, "batch new"),
        port(INPUT, "attention_mask", integers, "batch all"),
        port(INPUT, "position_ids", integers, "batch new"),
        cast(ids, "tokens", I64),
        cast("attention_mask", "mask", I64),
        cast("position_ids", "positions", I64),
        node("Mod", "positions three", "places", &[]),
        node("Add", "places one", "factors", &[]),
        node("Mul", "tokens factors", "short_terms", &[]),
        node("Add", "short_terms short_terms", "long_terms", &[]),
        node("ReduceSum", "mask axis_1", "length", &[]),
        integers_named(
            "short",
            &[],
            &[if export == Export::LongRope { SHORT_ROPE_LENGTH as i64 } else { i64::MAX }],
        ),
        node("Greater", "length short", "is_long", &[]),
        node("Where", "is_long long_terms short_terms", "terms", &[]),
        node("Unsqueeze", "terms axes_1_3", "wide_terms", &[]),
        cast("wide_terms", "rows", cache_type),
        node("CumSum", "terms one", "sums", &[]),
    ];
    let add_past = |sums: &str, cache: &str, total: &str| {
        [
            node("Concat", &format!("{past} rows"), cache, &attribute("axis", 2)),
            cast(past, "past_terms", I64),
            node("ReduceSum", "past_terms", "past_sum", &attribute("keepdims", 0)),
            node("Add", &format!("{sums} past_sum"), total, &[]),
        ]
        .concat()
    };
    match export {
        Export::Optimum | Export::Genai | Export::LongRope => graph.push(add_past("sums", present, "totals")),
        Export::WithoutCache => graph.push(node("Identity", "sums", "totals", &[])),
        Export::Merged => {
            let branch = |name: &str, nodes: &[Vec<u8>]| {
                let ports = [port(OUTPUT, "cache", F32, "b 1 n 1"), port(OUTPUT, "total", I64, "b m")];
                let body = [nodes.concat(), ports.concat()].concat();
                field(5, &[field(1, name.as_bytes()), field(6, &body), number(20, 5)].concat())
            };
            let step = [node("Reshape", "sums single", "sum", &[]), add_past("sum", "cache", "total")];
            let prompt = [node("Identity", "rows", "cache", &[]), node("Identity", "sums", "total", &[])];
            let branches = [branch("then_branch", &step), branch("else_branch", &prompt)].concat();
            graph.push(node("If", "use_cache_branch", &format!("{present} totals"), &branches));
            graph.push(port(INPUT, "use_cache_branch", BOOL, "1"));
        }
    }
    if export != Export::WithoutCache {
        graph.push(port(INPUT, past, cache_type, &format!("batch 1 past_length {head_size}")));
        graph.push(port(OUTPUT, present, cache_type, &format!("batch 1 all {head_size}")));
    }
    graph.extend([
        node("Add", "totals length", "checksums", &[]),
        node("Mod", "checksums vocabulary", "next", &[]),
        node("Gather", "scores next", "hidden", &[]),
        node("MatMul", "hidden scores", "logits", &[]),
        port(OUTPUT, "logits", F32, "batch new 23"),
    ]);
    [number(1, 8), field(7, &graph.concat()), field(8, &number(2, 17))].concat()
}

fn varint(value: u64) -> Vec<u8> {
    if value < 128 { vec![value as u8] } else { [vec![value as u8 | 128], varint(value >> 7)].concat() }
}

fn number(field: u64, value: u64) -> Vec<u8> {
    [varint(field << 3), varint(value)].concat()
}

fn field(field: u64, contents: &[u8]) -> Vec<u8> {
    [&varint(field << 3 | 2), &varint(contents.len() as u64), contents].concat()
}

/// Spaces separate the names of the inputs, and those of the outputs.
fn node(op: &str, inputs: &str, outputs: &str, attributes: &[u8]) -> Vec<u8> {
    let names = |key, names: &str| names.split(' ').flat_map(|name| field(key, name.as_bytes())).collect();
    field(1, &[names(1, inputs), names(2, outputs), field(4, op.as_bytes()), attributes.into()].concat())
}

fn cast(input: &str, output: &str, to: u64) -> Vec<u8> {
    node("Cast", input, output, &attribute("to", to))
}

fn attribute(name: &str, value: u64) -> Vec<u8> {
    field(5, &[field(1, name.as_bytes()), number(3, value), number(20, 2)].concat())
}

fn constant(name: &str, element: u64, dims: &[u64], bytes: &[u8]) -> Vec<u8> {
    let dims = dims.iter().flat_map(|&size| number(1, size)).collect();
    field(5, &[dims, number(2, element), field(8, name.as_bytes()), field(9, bytes)].concat())
}

fn integers_named(name: &str, dims: &[u64], values: &[i64]) -> Vec<u8> {
    constant(name, I64, dims, &values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>())
}

/// A dimension that is not a number is dynamic.
fn port(role: u64, name: &str, element: u64, shape: &str) -> Vec<u8> {
    let dim =
        |dim: &str| field(1, &dim.parse().map_or_else(|_| field(2, dim.as_bytes()), |size| number(1, size)));
    let tensor = [number(1, element), field(2, &shape.split(' ').flat_map(dim).collect::<Vec<_>>())].concat();
    field(role, &[field(1, name.as_bytes()), field(2, &field(1, &tensor))].concat())
}
