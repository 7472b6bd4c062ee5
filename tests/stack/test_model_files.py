"""Downloading and converting a model, with a tiny one from a stand-in for Hugging Face. Ollama is not needed."""

from __future__ import annotations

import gguf
import numpy as np
import pytest

from hardwon.errors import StackError
from hardwon.stack.cache import Cache, Install
from hardwon.stack.downloads.gguf_conversion import Converter
from hardwon.stack.downloads.model_weights import choose_gguf
from hardwon.stack.model_server import ModelServer
from hardwon.stack.modelfile import chat_format
from support import tiny_model

WEIGHTS = "model.safetensors"


@pytest.fixture
def said() -> list[str]:
    return []


@pytest.fixture
def download(hub, tmp_path, said):
    install = Install("tiny", tmp_path / "unused", tmp_path, said.append)
    return lambda: install.download("model_weights.py", "test/tiny", advice="")


def convert(folder, files) -> gguf.GGUFReader:
    for name, content in files.items():
        (folder / name).write_bytes(content)
    Converter(folder).write(folder / "model.gguf", lambda done, total: None)
    return gguf.GGUFReader(folder / "model.gguf")


def interrupt(folder, hub, received: bytes) -> None:
    (folder / "revision").write_text(hub.revision)
    (folder / "weights").mkdir()
    (folder / f"weights/{WEIGHTS}.partial").write_bytes(received)


@pytest.mark.parametrize("model_type", ["granite", "smollm3"])
def test_conversion_keeps_each_weight_and_pairs_the_rotary_rows(tmp_path, model_type):
    model = convert(tmp_path, tiny_model.repository(model_type=model_type))
    assert model.get_field("general.architecture").contents() == model_type
    stored = {tensor.name: gguf.dequantize(tensor.data, tensor.tensor_type) for tensor in model.tensors}
    original = tiny_model.weights()
    assert len(stored) == len(original)
    paired = [head + row + half for head in (0, 32) for row in range(16) for half in (0, 16)]
    layer = "model.layers.0."
    for name, expected, error in [
        ("output_norm", original["model.norm.weight"], 0),
        ("token_embd", original["model.embed_tokens.weight"], 1 / 200),
        ("blk.0.attn_q", original[layer + "self_attn.q_proj.weight"][paired], 1 / 8),
        ("blk.0.attn_k", original[layer + "self_attn.k_proj.weight"][paired[:32]], 1 / 8),
        ("blk.0.attn_v", original[layer + "self_attn.v_proj.weight"], 1 / 8),
        ("blk.0.ffn_down", original[layer + "mlp.down_proj.weight"], 1 / 8),
    ]:
        np.testing.assert_allclose(stored[f"{name}.weight"], expected, rtol=0, atol=error, err_msg=name)


def test_conversion_keeps_the_multipliers_and_the_tokenizer(tmp_path):
    fields = {name: field.contents() for name, field in convert(tmp_path, tiny_model.repository()).fields.items()}
    scales = ("embedding_scale", "attention.scale", "residual_scale", "logit_scale")
    assert [fields[f"granite.{name}"] for name in scales] == [12, 0.125, 0.25, 8]
    assert fields["tokenizer.ggml.tokens"][256:] == ["ab", "<|end_of_text|>", "<tool_call>", "[PAD259]"]
    kinds = [gguf.TokenType(kind).name for kind in fields["tokenizer.ggml.token_type"][256:]]
    assert kinds == ["NORMAL", "CONTROL", "USER_DEFINED", "UNUSED"]
    assert (fields["tokenizer.ggml.merges"], fields["tokenizer.ggml.eos_token_id"]) == (["a b"], 257)


def test_a_download_goes_on_from_its_last_byte_and_the_weights_are_freed(download, hub, tmp_path, said):
    interrupt(tmp_path, hub, hub.files[WEIGHTS][:5000])
    download()
    assert [first for name, first in hub.downloads if name == WEIGHTS] == [5000]
    assert "Downloading test/tiny (0 MB, of which 0 MB are already here)" in said
    assert (tmp_path / "chat_template.jinja").read_text() == tiny_model.CHAT_TEMPLATE
    assert (tmp_path / "model.gguf").exists()
    assert not (tmp_path / "weights").exists()

    hub.downloads.clear()
    download()  # as after an interrupted import
    assert hub.downloads == []


def test_an_interrupted_conversion_downloads_no_weights_again(download, hub, tmp_path):
    interrupt(tmp_path, hub, hub.files[WEIGHTS])
    (tmp_path / f"weights/{WEIGHTS}.partial").rename(tmp_path / "weights" / WEIGHTS)
    (tmp_path / "model.partial").write_bytes(b"GGUF, cut short")
    download()
    assert (WEIGHTS, 0) not in hub.downloads
    assert len(gguf.GGUFReader(tmp_path / "model.gguf").tensors) == len(tiny_model.weights())


def test_a_damaged_download_is_refused_and_then_made_again(download, hub, tmp_path):
    interrupt(tmp_path, hub, bytes(5000))
    with pytest.raises(StackError, match="does not match its checksum"):
        download()
    download()
    assert (tmp_path / "model.gguf").exists()


def test_part_of_an_older_revision_is_not_continued(download, hub, tmp_path):
    interrupt(tmp_path, hub, bytes(5000))
    hub.revision = "b" * 40
    download()
    assert (WEIGHTS, 0) in hub.downloads


def test_too_little_disk_is_found_before_the_weights_are_downloaded(download, hub):
    hub.claimed_sizes[WEIGHTS] = 10**15
    with pytest.raises(StackError, match=r"needs 1,350,000,000 MB of free disk .* HARDWON_CACHE"):
        download()
    assert (WEIGHTS, 0) not in hub.downloads


def test_a_model_that_cannot_be_converted_is_refused_before_its_weights_are_downloaded(download, hub):
    hub.files = tiny_model.repository(rope_scaling={"type": "yarn"})
    with pytest.raises(StackError, match="cannot convert this model's RoPE settings"):
        download()
    assert (WEIGHTS, 0) not in hub.downloads


def test_a_gguf_file_is_downloaded_in_place_of_the_safetensors(download, hub, tmp_path, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("published")
    convert(elsewhere, hub.files)
    hub.files |= {"tiny-Q4_K_M.gguf": (elsewhere / "model.gguf").read_bytes(), "tiny-F16.gguf": b"larger"}
    download()
    assert hub.downloads == [("tiny-Q4_K_M.gguf", 0)]
    assert (tmp_path / "model.gguf").read_bytes() == hub.files["tiny-Q4_K_M.gguf"]


@pytest.mark.parametrize(
    ("names", "chosen"),
    [
        (["m-Q2_K.gguf", "m-Q4_0.gguf", "m-Q4_K_M.gguf", "m-Q8_0.gguf"], "m-Q4_K_M.gguf"),
        (["m-f16.gguf", "m-q2_k.gguf", "m-q8_0.gguf"], "m-q8_0.gguf"),
        (["mmproj-m-Q4_0.gguf", "model.gguf"], "model.gguf"),
        (["m-Q4_0-00001-of-00002.gguf", "model.safetensors"], None),
    ],
)
def test_the_choice_among_gguf_files(names, chosen):
    assert choose_gguf(names) == chosen


@pytest.mark.parametrize(
    ("template", "name"),
    [
        (tiny_model.CHAT_TEMPLATE, "granite"),
        ("<|im_start|>system\nReasoning Mode: {{ mode }}", "smollm3"),
        ("<|im_start|>{{ role }}", "chatml"),
        ("", "chatml"),
        ("[INST]{{ content }}[/INST]", None),
    ],
)
def test_the_chat_format_follows_the_models_template(template, name):
    assert chat_format(template) == name


def test_every_installed_model_is_offered_and_the_named_one_wins_a_shared_name(tmp_path):
    library = "manifests/registry.ollama.ai/library"
    for entry, finished in [("a--new", True), ("b--new", True), ("c--new", True), ("d--old", True), ("e--half", False)]:
        store = tmp_path / "cache/models" / entry
        for name in (f"{library}/{entry[3:]}/latest", f"blobs/sha256-{entry}"):
            (store / name).parent.mkdir(parents=True)
            (store / name).write_text(entry)
        if finished:
            (store / ".installed").touch()
    server = ModelServer(tmp_path / "home", Cache(tmp_path / "cache", print), "b/new")
    server.program = tmp_path / "ollama"
    server.prepare([1])
    offered = {path.parent.name: path.read_text() for path in server.models.glob(f"{library}/*/latest")}
    assert offered == {"new": "b--new", "old": "d--old"}
    assert (server.models / "blobs/sha256-d--old").read_text() == "d--old"
