"""Downloads the embedding model from Hugging Face: embedding_model.py FOLDER."""

from __future__ import annotations

import sys

from huggingface_hub import hf_hub_download

if __name__ == "__main__":
    print("progress: Downloading the embedding model, Xenova/all-MiniLM-L6-v2 (24 MB)")
    try:
        for name in ("tokenizer.json", "onnx/model_quantized.onnx"):
            hf_hub_download("Xenova/all-MiniLM-L6-v2", name, local_dir=sys.argv[1])
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {error}")
