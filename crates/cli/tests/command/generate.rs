//! `inferrite generate`, and the inputs that the other commands make up for a decoder.

#[path = "../../../generate/tests/generating/folder.rs"]
pub mod language_model;

use std::fs::File;

use language_model::{Export, expected, expected_text, write_folder};
use serde_json::{Value, json};

use crate::fixture::{Folder, Outcome};

/// A folder with a language model in `chat`.
fn folder_with(export: Export) -> Folder {
    let folder = Folder::new();
    write_folder(&folder.path("chat"), export);
    folder
}

fn call_with_input(folder: &Folder, line: &str, input: &str) -> Outcome {
    folder.write("input.txt", input.as_bytes());
    Outcome::of(folder.command(line).stdin(File::open(folder.path("input.txt")).unwrap()))
}

#[test]
fn a_prompt_goes_through_the_chat_template_unless_it_is_raw() {
    let folder = folder_with(Export::Genai);
    let line = |prompt| expected_text(prompt, 9) + "\n";
    assert_eq!(folder.succeed("generate chat --prompt hi -n 9"), line("<s>uhi</s><s>a"));
    assert_eq!(folder.succeed("generate chat -p hi --system be -n 9"), line("<s>sbe</s><s>uhi</s><s>a"));
    assert_eq!(folder.succeed("generate chat -p hi --raw -n 9"), line("<s>hi"));
    assert_eq!(
        call_with_input(&folder, "generate chat --prompt-file - --raw -n 9", "hi").stdout,
        line("<s>hi")
    );

    std::fs::remove_file(folder.path("chat/chat_template.jinja")).unwrap();
    assert_eq!(folder.succeed("generate chat -p hi -n 9"), line("<s>hi"));
    assert!(folder.fail("generate chat -p hi --system be").contains("no chat template"));
}

#[test]
fn json_has_the_text_the_counts_and_the_speeds() {
    let folder = folder_with(Export::Optimum);
    folder.write("prompt.txt", b"hello");
    let answer =
        folder.json("generate chat --prompt-file prompt.txt --raw --ignore-stop --max-tokens 70 --threads 1");
    assert_eq!(answer["tokens"], json!(expected("<s>hello", 70)));
    assert!(answer["text"].as_str().unwrap().starts_with(&expected_text("<s>hello", 70)));
    assert_eq!([&answer["prompt_tokens"], &answer["generated_tokens"]], [6, 70]);
    assert_eq!(answer["stop_reason"], "max_tokens");
    for rate in ["prompt_tokens_per_second", "tokens_per_second"] {
        assert!(answer[rate].as_f64().unwrap() > 0.0);
    }
    let sampled =
        |seed| folder.json(&format!("generate chat -p hi --ignore-stop -n 30 --top-k 9 --seed {seed}"));
    assert_eq!(sampled(1)["tokens"], sampled(1)["tokens"]);
    assert_ne!(sampled(1)["tokens"], sampled(2)["tokens"]);
}

#[test]
fn without_a_prompt_each_line_is_a_turn() {
    let folder = folder_with(Export::Optimum);
    let outcome = call_with_input(&folder, "generate chat -n 5 --json", "hi\n\nmore\n/clear\nhi\n");
    let answers: Vec<Value> =
        outcome.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let first = expected_text("<s>uhi</s><s>a", 5);
    let second = expected_text(&format!("<s>uhi</s><s>a{first}</s><s>umore</s><s>a"), 5);
    assert_eq!(answers.iter().map(|answer| &answer["text"]).collect::<Vec<_>>(), [&first, &second, &first]);
    assert!(answers[1]["cached_tokens"].as_u64() >= answers[0]["prompt_tokens"].as_u64());
    assert_eq!((outcome.status, &*outcome.stderr), (0, ""));
}

#[test]
fn a_prompt_beyond_the_context_is_an_error_and_a_wrong_option_is_wrong_usage() {
    let folder = folder_with(Export::Optimum);
    let error = folder.fail(&format!("generate chat --raw -p {}", "a".repeat(2500)));
    assert!(error.contains("2501 tokens") && error.contains("context holds 2000"), "{error}");
    for option in ["--temperature -1", "--top-p 1.5", "--max-tokens 0", "--raw --system be"] {
        assert_eq!(folder.call(&format!("generate chat -p hi {option}")).status, 2, "{option}");
    }
}

#[test]
fn inspect_and_bench_make_up_one_decoding_step() {
    let folder = folder_with(Export::Merged);
    let outcome = folder.call("bench chat/decoder_model_merged.onnx --seconds 0");
    assert_eq!(outcome.status, 0, "{}", outcome.stderr);
    for note in ["i64[1, 1]", "i64[1, 129]", "f32[1, 1, 128, 1]"] {
        assert!(outcome.stderr.contains(note), "{}", outcome.stderr);
    }
    folder.succeed("inspect chat/decoder_model_merged.onnx");
}

#[cfg(feature = "hub")]
#[test]
fn a_repository_gives_only_the_files_that_are_needed() {
    let folder = folder_with(Export::Optimum);
    let read = |file: &str| folder.read(&format!("chat/{file}"));
    let configuration = ["tokenizer.json", "tokenizer_config.json", "config.json", "chat_template.jinja"];
    let mut files = configuration.map(|file| (file, read(file))).to_vec();
    files.extend([("onnx/model_q4.onnx", read("model.onnx")), ("onnx/model_quantized.onnx", vec![])]);
    let hub = crate::hub::MockHub::serving(files);
    for (name, downloads) in [("me/repo", 5), ("me/repo/onnx", 0), ("me/repo/onnx/model_q4.onnx", 0)] {
        let outcome = Outcome::of(&mut hub.command_for(&folder, &format!("generate hf:{name} -p hi -n 9")));
        assert_eq!(outcome.stdout, expected_text("<s>uhi</s><s>a", 9) + "\n", "{}", outcome.stderr);
        assert_eq!(hub.requests().len(), downloads);
    }
}
