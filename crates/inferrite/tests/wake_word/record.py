"""Writes speech.bin, the features of three spoken phrases, and litert.bin, LiteRT's score after each step.

Needs: pip install ai-edge-litert huggingface-hub piper-tts pymicro-wakeword
"""

from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig
from pymicro_wakeword import MicroWakeWordFeatures

HERE = Path(__file__).parent
PHRASES = ["Hey, Travis is here.", "Good morning.", "Hey Jarvis."]
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SAMPLE_RATE = 16_000


def speak(voice: PiperVoice, phrase: str) -> np.ndarray:
    """The phrase, resampled, and half a second of silence."""
    chunks = voice.synthesize(phrase, SynthesisConfig(noise_scale=0, noise_w_scale=0))
    samples = np.concatenate([chunk.audio_float_array for chunk in chunks])
    count = len(samples) * SAMPLE_RATE // voice.config.sample_rate
    resampled = np.fft.irfft(np.fft.rfft(samples), count) * count / len(samples)
    return np.concatenate([resampled, np.zeros(SAMPLE_RATE // 2)])


voice = PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", path) for path in (VOICE, f"{VOICE}.json")))
audio = (np.concatenate([speak(voice, phrase) for phrase in PHRASES]) * 16_000).astype("<i2")
frames = np.concatenate(list(MicroWakeWordFeatures().process_streaming(audio.tobytes())))

interpreter = Interpreter(str(HERE / "hey_jarvis.tflite"))
interpreter.allocate_tensors()
[features], [score] = interpreter.get_input_details(), interpreter.get_output_details()
scale, zero_point = features["quantization"]
steps = frames[: len(frames) // 3 * 3].reshape(-1, *features["shape"])
steps = np.clip(np.round(steps / scale + zero_point), -128, 127).astype(np.int8)

scores = b""
for step in steps:
    interpreter.set_tensor(features["index"], step)
    interpreter.invoke()
    scores += interpreter.get_tensor(score["index"]).tobytes()
(HERE / "speech.bin").write_bytes(steps.tobytes())
(HERE / "litert.bin").write_bytes(scores)
