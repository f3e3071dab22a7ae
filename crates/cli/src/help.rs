//! The examples that `--help` ends with, for the command and for each subcommand.

pub const OVERVIEW: &str = "\
Examples:
  inferrite run ssd_mobilenet.tflite --input cat.jpg --draw boxes.png
  inferrite run mobilenet.onnx --input cat.jpg --normalize imagenet --labels labels.txt
  inferrite run model.tflite --input inputs.npz --output outputs.npz
  inferrite inspect hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx
  inferrite bench model.tflite --threads 4";

pub const RUN: &str = "\
Examples:
  inferrite run ssd_mobilenet.tflite --input cat.jpg --draw boxes.png
  inferrite run yamnet.tflite --input speech.wav
  inferrite run resnet.onnx --input photos/ --normalize imagenet --resize crop --top 1 > classes.jsonl
  inferrite run bert.onnx --input input_ids=ids.npy --input attention_mask=mask.npy --output outputs.npz";

#[cfg(feature = "generate")]
pub const GENERATE: &str = "\
Examples:
  inferrite generate SmolLM2-135M-Instruct --prompt Hello
  inferrite generate hf:HuggingFaceTB/SmolLM2-135M-Instruct/onnx/model_q4.onnx --temperature 0.7 --seed 1
  inferrite generate gpt2 --prompt-file story.txt --raw --max-tokens 64 --json";

pub const BENCH: &str = "\
Examples:
  inferrite bench model.tflite --threads 1
  inferrite bench model.onnx --shape input=8x3x224x224 --backends opencl --precision f16 --json";

pub const PROFILE: &str = "\
Examples:
  inferrite profile model.tflite --sort
  inferrite profile model.onnx --by operator --html profile.html --trace trace.json";

pub const COMPARE: &str = "\
Examples:
  inferrite compare model.tflite --backends simd --against reference";

pub const INSPECT: &str = "\
Examples:
  inferrite inspect model.tflite --backends opencl,simd,reference
  inferrite inspect model.onnx --dot | dot -Tsvg > model.svg";

pub const COMPLETIONS: &str = "\
Examples:
  inferrite completions bash > ~/.local/share/bash-completion/completions/inferrite
  inferrite completions fish > ~/.config/fish/completions/inferrite.fish
  source <(inferrite completions zsh)";

#[cfg(all(test, feature = "generate", feature = "opencl", feature = "simd"))]
mod tests {
    use clap::Parser;

    use super::*;

    #[test]
    fn every_example_is_a_valid_command_line() {
        let all = [OVERVIEW, RUN, GENERATE, BENCH, PROFILE, COMPARE, INSPECT, COMPLETIONS].join("\n");
        for (_, line) in all.lines().filter_map(|line| line.split_once("inferrite ")) {
            let words = line.split(['>', '|', ')']).next().unwrap().split_whitespace();
            if let Err(error) = crate::Command::try_parse_from(["inferrite"].into_iter().chain(words)) {
                panic!("{line}: {error}");
            }
        }
    }
}
