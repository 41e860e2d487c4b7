import numpy as np
import pytest
import torch

from s2s_handlers.onnx_graph import Graph
from s2s_handlers.onnx_session import open_session


def summed(graph, product, folder, **options):
    graph.output("sums", product(graph.input("x", np.float32, 8, 256)))
    graph.save(folder / "sum.onnx")
    return open_session(folder / "sum.onnx", 1, **options).run(None, {"x": np.ones((8, 256), np.float32)})[0]


def test_the_largest_int8_products_do_not_overflow(tmp_path):
    graph, weights = Graph(), (np.full((256, 16), 127, np.int8), np.full(16, 1 / 127, np.float32))
    sums = summed(graph, lambda x: graph.op("com.microsoft.DynamicQuantizeMatMul", x, *weights), tmp_path)
    assert sums == pytest.approx(256, rel=0.01)


@pytest.mark.parametrize("blockwise", [False, True])
def test_our_own_graphs_need_no_guard_against_overflow(tmp_path, blockwise):
    layer, graph = torch.nn.Linear(256, 16, bias=False), Graph(blockwise)
    torch.nn.init.ones_(layer.weight)
    sums = summed(graph, lambda x: graph.linear(x, layer), tmp_path, may_overflow=False)
    assert sums == pytest.approx(256, rel=0.01)
