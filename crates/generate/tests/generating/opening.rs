//! The layouts that folders have, and those that are refused.

use std::fs;
use std::path::Path;

use super::folder::TEMPLATE;
use super::*;

fn assert_opens(path: impl AsRef<Path>) {
    let model = LanguageModel::open(path).unwrap();
    assert_eq!(tokens_after(&model, "hi", &exactly(3)).unwrap(), expected("<s>hi", 3));
}

#[track_caller]
fn assert_refused(path: impl AsRef<Path>, kind: ErrorKind, cause: &str) {
    let error = LanguageModel::open(path).unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(cause), "{:?}: {error}", error.kind());
}

#[test]
fn one_of_many_variants_is_chosen_or_named() {
    let folder = folder_of(Export::Optimum);
    let path = |file: &str| folder.path().join(file);
    fs::create_dir(path("onnx")).unwrap();
    fs::rename(path("model.onnx"), path("onnx/mine.onnx")).unwrap();
    assert_opens(&folder);

    fs::write(path("onnx/other.onnx"), "").unwrap();
    assert_refused(&folder, ErrorKind::Io, "other.onnx");
    assert_opens(path("onnx/mine.onnx"));

    fs::rename(path("onnx/mine.onnx"), path("onnx/model_q4.onnx")).unwrap();
    assert_opens(&folder);
    assert_opens(path("onnx"));
    fs::write(path("onnx/model.onnx"), "").unwrap();
    assert_refused(&folder, ErrorKind::Model, "model.onnx");
}

#[test]
fn the_chat_template_may_be_in_the_tokenizers_configuration() -> Result<()> {
    let folder = folder_of(Export::Optimum);
    fs::remove_file(folder.path().join("chat_template.jinja")).unwrap();
    let reply = || {
        let options = Options::default().with_max_tokens(8);
        LanguageModel::open(&folder)?.reply(&[Message::user("hi")], &options)?.finish().map(String::from)
    };
    assert!(matches!(reply(), Err(Error::NoChatTemplate)));

    write_json(folder.path(), "special_tokens_map.json", json!({"bos_token": "<s>", "eos_token": "</s>"}));
    let list = json!([{"name": "tool_use", "template": "t"}, {"name": "default", "template": TEMPLATE}]);
    for template in [TEMPLATE.into(), list] {
        let config = json!({"chat_template": template, "model_max_length": 1e30});
        write_json(folder.path(), "tokenizer_config.json", config);
        assert_eq!(reply()?, expected_text("<s>uhi</s><s>a", 8));
    }
    Ok(())
}

#[test]
fn stop_tokens_are_one_id_or_a_list() -> Result<()> {
    let folder = folder_of(Export::Optimum);
    let greedy = expected("<s>hi", 3);
    for ids in [json!(greedy[2]), json!([-1, 1000, greedy[2]])] {
        write_json(folder.path(), "generation_config.json", json!({"eos_token_id": ids}));
        assert_eq!(tokens_after(&LanguageModel::open(&folder)?, "hi", &Options::default())?, greedy[..2]);
    }
    Ok(())
}

#[test]
fn errors_name_their_cause() {
    use ErrorKind::{Io, Model, Unsupported};
    use Export::{Genai, Optimum, WithoutCache};

    let genai = |decoder| json!({"model": {"decoder": decoder}});
    let cases = [
        (
            Optimum,
            "config.json",
            json!({"is_encoder_decoder": true}),
            Unsupported,
            "an encoder and a decoder",
        ),
        (
            WithoutCache,
            "config.json",
            json!({"architectures": ["BertForMaskedLM"]}),
            Unsupported,
            "BertForMaskedLM",
        ),
        (Optimum, "config.json", json!({"eos_token_id": "x"}), Model, "config.json: expected a token id"),
        (Optimum, "tokenizer.json", json!({}), Model, "tokenizer.json"),
        (Genai, "genai_config.json", genai(json!({"filename": "../tiny.onnx"})), Model, "outside the folder"),
        (Genai, "genai_config.json", genai(json!({"filename": "/tiny.onnx"})), Model, "outside the folder"),
        (Genai, "genai_config.json", genai(json!({"filename": "gone.onnx"})), Io, "has no gone.onnx"),
        (Genai, "genai_config.json", genai(json!({})), Unsupported, "its input \"ids\""),
        (
            Genai,
            "genai_config.json",
            genai(json!({"outputs": {"logits": "y"}})),
            Unsupported,
            "no output \"y\"",
        ),
    ];
    for (export, file, contents, kind, cause) in cases {
        let folder = folder_of(export);
        write_json(folder.path(), file, contents);
        assert_refused(&folder, kind, cause);
    }
    for file in ["tokenizer.json", "model.onnx"] {
        let folder = folder_of(Optimum);
        fs::remove_file(folder.path().join(file)).unwrap();
        assert_refused(&folder, Io, &format!("has no {file}"));
    }
    assert_refused("no such folder", Io, "no such folder");
}
