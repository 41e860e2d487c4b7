import hashlib
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from s2s_handlers.qwen3 import loading
from s2s_handlers.qwen3.config import CONTEXT, Config, Qwen3Error, Sampling
from s2s_handlers.qwen3.model import Model
from s2s_handlers.qwen3.ops import Ops
from s2s_handlers.qwen3.orders import DRAWS, Stage
from s2s_handlers.qwen3.policy import shapes_for
from s2s_handlers.qwen3.rehearsal import made_up
from s2s_handlers.qwen3.runners import PlainRunner
from s2s_handlers.qwen3.sizing import GB, Card, default_dtype, default_model, default_slots
from s2s_handlers.qwen3.voice import Clone
from scripts.qwen3.random_checkpoint import invent, invent_encoders, write_configs

# Of the sorted (name, shape) pairs in the published 1.7B file, and of each half of the Codec's file.
PUBLISHED = [
    (404, "bff4050f957850babd30d4a15c38fbefe5e271795c039a2c0d6c1769d7ef3a67"),
    (271, "34534cc212b3db66c58abea1f3ee93632e1d7d808b3452c36895e786580d65c2"),
    (225, "08db5e6172a76ffb204098934d85d3eb73b6c49bc22512cd781d3f5e56cd5e92"),
]


CLONE = Clone(np.ones(128, np.float32), np.random.default_rng(0).integers(2048, size=(9, 16)), (1, 2))


def load(folder, *clones):
    return Model.load(folder, Config.read(folder), torch.device("cpu"), torch.float32, 2, clones)


def full_size(folder, size):
    write_configs(folder, size, small=False)
    return Config.read(folder)


def test_the_full_size_tensors_are_the_published_ones(tmp_path):
    files = invent(full_size(tmp_path, "1.7B"), torch.device("meta"))
    files += invent_encoders(tmp_path, torch.device("meta"))[1:]
    listings = [sorted((name, tuple(tensor.shape)) for name, tensor in file.items()) for file in files]
    assert [(len(pairs), hashlib.sha256(repr(pairs).encode()).hexdigest()) for pairs in listings] == PUBLISHED


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda tensors: tensors.pop("talker.model.norm.weight"),
            "lacks the tensor talker.model.norm.weight",
        ),
        (lambda tensors: tensors.update(extra=torch.zeros(1)), "1 unexpected tensors, such as extra"),
        (lambda tensors: tensors.update({"talker.model.norm.weight": torch.zeros(3)}), r"shape \(3,\), not"),
    ],
)
def test_loading_is_strict(checkpoint, tmp_path, change, message):
    folder, tensors = (
        shutil.copytree(checkpoint, tmp_path / "copy"),
        load_file(checkpoint / "model.safetensors"),
    )
    change(tensors)
    save_file(tensors, folder / "model.safetensors")
    with pytest.raises(Qwen3Error, match=message):
        load(folder)


@pytest.mark.parametrize(
    ("stage", "width"),
    [(Stage.TALKER, 1), (Stage.TALKER, 10), (Stage.PREDICTOR, 1), (Stage.CODEC, 2), (Stage.RECALL, 1)],
)
def test_a_step_is_one_graph_with_static_shapes_and_no_read_back(checkpoint, monkeypatch, stage, width):
    monkeypatch.setattr("s2s_handlers.qwen3.model.can_pack", lambda *_: False)  # as on CUDA
    model, graphs = load(checkpoint, CLONE, CLONE), []

    def keep(graph, _inputs):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    traced = torch.compile(model.step, backend=keep, fullgraph=True, dynamic=False)
    for start, slots in ((0, range(2)), (1, range(1, 2))):  # other positions, slots and padding
        table = model.table(stage, made_up(model, stage, slots, start, width), 2, width)
        traced(stage, Ops(), table, width, CONTEXT)
    (graph,) = graphs
    assert not {"item", "tolist", "nonzero", "cpu", "numpy"} & {
        str(node.target) for node in graph.graph.nodes
    }
    values = [node.meta.get("example_value") for node in graph.graph.nodes]
    assert all(type(size) is int for value in values if torch.is_tensor(value) for size in value.shape)


def test_sampling_follows_the_top_k_odds():
    logits = torch.tensor([0.0, 2.0, -1.0, 1.0]).expand(1024, 1, 4)
    draws = torch.arange(0, DRAWS, DRAWS // 1024)
    codes, _ = Ops().sample(logits, draws, Sampling(temperature=0.5, top_k=2), torch.zeros(4, 1))
    best = torch.tensor(2.0).sigmoid()
    assert torch.allclose(codes.bincount() / 1024, torch.tensor([0, best, 0, 1 - best]), atol=2e-3)


def test_where_compiling_fails_graphs_alone_serve(checkpoint, monkeypatch, caplog):
    monkeypatch.setattr(torch, "compile", lambda *_, **__: 1 / 0)
    monkeypatch.setattr(loading, "GraphRunner", PlainRunner)
    assert type(loading.checked_runner(load(checkpoint), shapes_for(1, [2])).ops) is Ops
    assert [record.args[0] for record in caplog.records if record.args] == ["compiled graphs"]


class WrongAttention(Ops):
    def attend(self, *arguments):
        return super().attend(*arguments).flip(-1)


class WrongSampling(Ops):
    def sample(self, logits, *arguments):
        return super().sample(logits.roll(1, -1).nan_to_num(neginf=-99), *arguments)


@pytest.mark.parametrize(
    ("ops", "reason"), [(Ops(), None), (WrongAttention(), "talker"), (WrongSampling(), "unlikely codes")]
)
def test_a_fast_path_serves_only_if_it_agrees_with_the_plain_one(
    checkpoint, monkeypatch, caplog, ops, reason
):
    model, shapes = load(checkpoint), shapes_for(2, [2])
    fast = PlainRunner(model, shapes, ops)
    monkeypatch.setattr(loading, "GraphRunner", lambda *_: fast)
    assert (loading.checked_runner(model, shapes) is fast) == (reason is None)
    assert (f"disagrees with the plain path ({reason}" in caplog.text) == (reason is not None)


@pytest.mark.parametrize("recalls", [True, False])
def test_a_fast_path_must_also_recall_references(checkpoint, monkeypatch, recalls):
    class Fast(PlainRunner):
        def launch(self, stage, orders):
            skipped = [order._replace(slot=self.model.slots) for order in orders]
            return super().launch(stage, orders if recalls or stage is not Stage.RECALL else skipped)

    model, shapes = load(checkpoint, CLONE), shapes_for(1, [2], references=True)
    monkeypatch.setattr(loading, "GraphRunner", Fast)
    monkeypatch.setattr(loading, "CompiledOps", Ops)
    assert isinstance(loading.checked_runner(model, shapes), Fast) == recalls


@pytest.mark.parametrize(
    ("card", "size", "dtype", "slots"),
    [
        (Card(78 * GB, 79 * GB, (9, 0)), "1.7B", "bfloat16", 64),
        (Card(23 * GB, 24 * GB, (8, 9)), "1.7B", "bfloat16", 34),
        (Card(15 * GB, 16 * GB, (8, 9)), "1.7B", "bfloat16", 16),
        (Card(11 * GB, 16 * GB, (8, 9)), "1.7B", "bfloat16", 16),  # the other models are loaded
        (Card(7 * GB, 8 * GB, (7, 5)), "0.6B", "bfloat16", 2),
        (Card(7 * GB, 8 * GB, (8, 6)), "0.6B", "bfloat16", 2),
        (Card(15 * GB, 15 * GB, (7, 5)), "0.6B", "float32", 6),
    ],
)
def test_defaults_follow_the_card(tmp_path, card, size, dtype, slots):
    item_size = getattr(torch, dtype).itemsize
    weights = {"0.6B": 0.9e9, "1.7B": 1.9e9}[size] * item_size
    assert (size in default_model(card, "Base"), default_dtype(card)) == (True, dtype)
    assert default_slots(card, full_size(tmp_path, size), weights, item_size) == slots
