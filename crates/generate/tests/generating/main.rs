//! Whole folders, from opening them to their text.

mod folder;
mod opening;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use folder::{
    END, Export, SHORT_ROPE_LENGTH, expected, expected_of, expected_text, write_folder, write_json,
};
use inferrite::{DataType, Engine, ErrorKind, LoadOptions, TensorInfo};
use inferrite_generate::{Conversation, Error, LanguageModel, Message, Options, Result, StopReason};
use serde_json::json;
use tempfile::TempDir;

const EXPORTS: [Export; 4] = [Export::Optimum, Export::Genai, Export::Merged, Export::WithoutCache];

fn folder_of(export: Export) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    write_folder(folder.path(), export);
    folder
}

fn exactly(tokens: usize) -> Options {
    Options::default().with_max_tokens(tokens).with_ignore_stop(true)
}

fn tokens_after(model: &LanguageModel, text: &str, options: &Options) -> Result<Vec<u32>> {
    let mut generation = model.complete(text, options)?;
    generation.finish()?;
    Ok(generation.tokens().into())
}

#[test]
fn every_export_continues_short_and_long_texts() -> Result<()> {
    for export in EXPORTS {
        let model = LanguageModel::open(folder_of(export))?;
        assert_eq!(model.has_kv_cache(), export != Export::WithoutCache);
        // With `<s>`, the last two end one token after a chunk, and in the middle of the third.
        for text in ["", "hello", &"abcd".repeat(128), &"abcde".repeat(250)] {
            assert_eq!(
                tokens_after(&model, text, &exactly(40))?,
                expected(&format!("<s>{text}"), 40),
                "{export:?}"
            );
        }
        assert_eq!(
            tokens_after(&model, "<s>hello", &exactly(5))?,
            expected("<s>hello", 5),
            "one <s> is enough"
        );
    }
    Ok(())
}

#[test]
fn a_text_that_outgrows_its_rotary_angles_is_read_again() -> Result<()> {
    let folder = folder_of(Export::LongRope);
    std::fs::write(folder.path().join("chat_template.jinja"), "<s>{{ messages[-1].content }}").unwrap();
    let mut chat = Conversation::new(&LanguageModel::open(&folder)?, [])?;
    // The first crosses the length while it is decoded, the next two start beyond it, and the last is short again.
    for length in [SHORT_ROPE_LENGTH - 10, 1300, 700, 20] {
        let text = &"abcde".repeat(300)[..length];
        let answer = chat.send(text, &exactly(20))?;
        answer.finish()?;
        assert_eq!(answer.tokens(), expected_of(Export::LongRope, &format!("<s>{text}"), 20), "{length}");
    }
    Ok(())
}

#[test]
fn a_prompt_has_logits_only_for_its_last_position() -> Result<()> {
    let model = LanguageModel::open(folder_of(Export::Optimum))?;
    let prompt = TensorInfo::new(DataType::I64, &[1, 100])?;
    let workloads = model.engine().describe(&[prompt.clone(), prompt.clone(), prompt])?.workloads;
    let product = workloads.iter().find(|workload| workload.op() == "MatMul").unwrap();
    assert_eq!(product.outputs[0].info.elements(), 23);
    Ok(())
}

#[test]
fn an_answer_streams_until_its_stop_token() -> Result<()> {
    let model = LanguageModel::open(folder_of(Export::Optimum))?;
    let prompt = "<s>sbe</s><s>uhi</s><s>a";
    let length = expected(prompt, 500).iter().position(|&token| token == END).unwrap();
    assert!(length > 1);

    let mut answer = model.reply(&[Message::system("be"), Message::user("hi")], &Options::default())?;
    assert_eq!((answer.stop_reason(), answer.statistics().prompt_tokens_per_second()), (None, None));
    let pieces = answer.by_ref().collect::<Result<Vec<_>>>()?;
    assert_eq!(pieces, expected_text(prompt, 500).chars().map(String::from).collect::<Vec<_>>());
    assert_eq!((answer.text(), answer.stop_reason()), (&*pieces.concat(), Some(StopReason::StopToken)));
    let statistics = answer.statistics();
    assert_eq!((statistics.prompt_tokens, statistics.generated_tokens), (12, length));
    assert_eq!(statistics.decoding_steps, length);
    assert!(statistics.tokens_per_second().is_some_and(f64::is_finite));
    Ok(())
}

#[test]
fn the_context_bounds_the_prompt_and_the_answer() -> Result<()> {
    let folder = folder_of(Export::Optimum);
    write_json(folder.path(), "config.json", json!({"n_positions": 10}));
    let model = LanguageModel::open(&folder)?;
    let mut answer = model.complete("abcdef", &exactly(100))?;
    answer.finish()?;
    assert_eq!((answer.tokens().len(), answer.stop_reason()), (3, Some(StopReason::ContextFull)));
    let error = model.complete("abcdefghi", &exactly(1)).unwrap_err();
    assert!(matches!(error, Error::PromptTooLong { tokens: 10, context_length: 10 }), "{error}");
    assert_eq!(error.kind(), ErrorKind::Input);
    Ok(())
}

#[test]
fn a_conversation_reads_only_what_is_new() -> Result<()> {
    for export in EXPORTS {
        let mut chat = Conversation::new(&LanguageModel::open(folder_of(export))?, [])?;
        let mut transcript = String::new();
        let mut earlier_prompt_tokens = 0;
        for question in ["hi", "more", "again"] {
            assert!(matches!(chat.send(&"a".repeat(2000), &exactly(1)), Err(Error::PromptTooLong { .. })));
            transcript += &format!("<s>u{question}</s><s>a");
            let answer = chat.send(question, &Options::default().with_max_tokens(6))?;
            assert_eq!(answer.finish()?, expected_text(&transcript, 6), "{export:?}");
            transcript += &format!("{}</s>", answer.text());
            if matches!(export, Export::Optimum | Export::Genai) {
                assert!(answer.statistics().cached_tokens >= earlier_prompt_tokens);
            }
            earlier_prompt_tokens = answer.statistics().prompt_tokens;
        }
        assert_eq!(chat.messages().len(), 6);
    }
    Ok(())
}

#[test]
fn a_template_may_rewrite_earlier_turns() -> Result<()> {
    let folder = folder_of(Export::Optimum);
    let without_answers = "{% for m in messages if m.role == 'user' %}{{ m.content }}{% endfor %}<s>";
    std::fs::write(folder.path().join("chat_template.jinja"), without_answers).unwrap();
    let mut chat = Conversation::new(&LanguageModel::open(&folder)?, [])?;
    chat.send("abc", &exactly(9))?.finish()?;
    let answer = chat.send("de", &exactly(9))?;
    answer.finish()?;
    assert_eq!((answer.tokens(), answer.statistics().cached_tokens), (&*expected("abcde<s>", 9), 3));
    Ok(())
}

#[test]
fn a_conversation_goes_on_after_an_interruption() -> Result<()> {
    let stop = Arc::new(AtomicBool::new(false));
    let engine = Engine::builder().interrupt({
        let stop = stop.clone();
        move || stop.load(Ordering::Relaxed)
    });
    let model = LanguageModel::open_with(folder_of(Export::Optimum), &engine, &LoadOptions::default())?;
    let mut chat = Conversation::new(&model, [])?;
    let answer = chat.send("hi", &exactly(50))?;
    let start = answer.next().unwrap()?;
    stop.store(true, Ordering::Relaxed);
    assert_eq!(answer.next().unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
    assert!(answer.next().is_none());
    stop.store(false, Ordering::Relaxed);
    let transcript = format!("<s>uhi</s><s>a{start}</s><s>ugo</s><s>a");
    let answer = chat.send("go", &exactly(5))?;
    answer.finish()?;
    assert_eq!(answer.tokens(), expected(&transcript, 5));
    Ok(())
}

#[test]
fn sampling_follows_the_seed_the_options_and_the_folder() -> Result<()> {
    let folder = folder_of(Export::Optimum);
    let greedy = expected("<s>hi", 30);
    let seeded = exactly(30).with_seed(1);
    let model = LanguageModel::open(&folder)?;
    let tokens = |options: Options| tokens_after(&model, "hi", &options);
    let sampled = tokens(seeded.clone().with_temperature(1.0))?;
    assert_ne!(sampled, greedy);
    assert_eq!(tokens(seeded.clone())?, greedy);
    assert_eq!(tokens(seeded.clone().with_top_p(1.0))?, sampled);
    assert_eq!(tokens(seeded.clone().with_top_k(1))?, greedy);
    assert_ne!(tokens(exactly(30).with_temperature(1.0).with_seed(2))?, sampled);
    assert_ne!(tokens(exactly(30).with_temperature(1.0))?, tokens(exactly(30).with_temperature(1.0))?);
    for wrong in [exactly(0), exactly(1).with_temperature(f32::NAN), exactly(1).with_top_p(0.0)] {
        assert_eq!(tokens(wrong).unwrap_err().kind(), ErrorKind::Settings);
    }

    write_json(folder.path(), "generation_config.json", json!({"do_sample": true, "top_k": -1}));
    let model = LanguageModel::open(&folder)?;
    assert_eq!(tokens_after(&model, "hi", &seeded)?, sampled);
    assert_eq!(tokens_after(&model, "hi", &seeded.clone().with_temperature(0.0))?, greedy);

    write_json(folder.path(), "generation_config.json", json!({"top_k": 1}));
    assert_eq!(tokens_after(&LanguageModel::open(&folder)?, "hi", &seeded.with_temperature(1.0))?, sampled);
    Ok(())
}
