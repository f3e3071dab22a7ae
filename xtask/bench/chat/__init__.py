"""Measures `inferrite generate` on 4-bit language models, for `generate.py` and `generate_3b.py`.

| Module | Its job |
|---|---|
| `smollm2` | Makes SmolLM2's files, for each engine |
| `to_gguf` | Converts it for llama.cpp |
| `random_llama` | Writes a model of any size, with random weights |
| `peers` | Generates text with onnxruntime-genai or llama.cpp, and times that as Inferrite does |
| `runs` | Starts an engine in a process of its own, and measures its memory |
| `sizes` | The sizes of a model's files and of its cache, which memory is compared with |
"""
