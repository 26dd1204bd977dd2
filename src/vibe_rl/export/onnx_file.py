"""Any policy as an ONNX model, from raw observations to actions in the environment's space."""

import functools
import importlib.util
import json
import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from onnx import helper

from vibe_rl.accel.switch import plain_jax
from vibe_rl.algorithms.base import Agent
from vibe_rl.errors import UsageError
from vibe_rl.export.graph import Graph, Tensor
from vibe_rl.export.inputs import NEXT_MEMORY, Inputs, action_names
from vibe_rl.export.operators import UnsupportedError
from vibe_rl.export.parameters import distribution_kind, parameter_names, parameters
from vibe_rl.export.translate import translate
from vibe_rl.export.trial import Batch, check_export
from vibe_rl.policy.policy import Policy, parts_of
from vibe_rl.spaces.layout import Part, at_path, device_dtype, leaves
from vibe_rl.spaces.records import layout_to_json, space_to_json
from vibe_rl.types import PyTree

FORMAT_VERSION = 1
# Both are fixed, or the newest onnx would write files that no released runtime reads.
_OPSET, _IR_VERSION = 18, 8
_ADVICE = "If the encoder or the algorithm is your own, write that part with simpler operations."


def onnx_file(policy: Policy, stochastic: bool = False) -> bytes:
    agent, weights, _ = parts_of(policy)
    kind = distribution_kind(agent, weights) if stochastic else None
    names = parameter_names(kind)
    task, inputs = agent.task, Inputs(agent, names)
    try:
        graph = _graph(policy, inputs, names)
    except UnsupportedError as error:
        raise UsageError(f"The policy uses {error}, which cannot be exported. {_ADVICE}") from None
    model = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="vibe-rl",
    )
    metadata = {
        "format_version": FORMAT_VERSION,
        "observation_space": layout_to_json(task.layout),
        "action_space": space_to_json(task.action_space),
        "observation_paths": inputs.paths,
        **({"distribution": kind} if kind else {}),
    }
    helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    data = model.SerializeToString()
    onnx.checker.check_model(data, full_check=True)
    check_export(policy, inputs, _runner(data), _ADVICE, stochastic=stochastic)
    return data


def _graph(policy: Policy, inputs: Inputs, names: tuple[str, ...]) -> onnx.GraphProto:
    agent, weights, _ = parts_of(policy)
    space = policy.action_space
    given = [Tensor(x.name, x.space.shape, np.dtype(x.space.dtype)) for x in inputs.all]
    graph = Graph(given)
    pairs = zip(inputs.all, given, strict=True)
    row = {x.name: graph.cast(tensor, device_dtype(x.space)) for x, tensor in pairs}

    def act(weights: PyTree, row: dict[str, jax.Array]) -> PyTree:
        arguments = weights, *inputs.for_agent(row)
        return *agent.act(*arguments, None), parameters(agent, *arguments) if names else []

    with plain_jax():
        action, memory, found = translate(graph, act, jax.tree.map(np.asarray, weights), row)
    # A policy scales its actions in 64 bits. Not every runtime has them, and float32 needs none.
    outputs = {}
    for name, part in zip(action_names(space), leaves(space), strict=True):
        with jax.enable_x64(part.space.dtype != np.float32):
            members = translate(graph, functools.partial(_decoded, agent, part), action)
        outputs[name] = graph.reshape(members, part.space.shape)
    if inputs.memory:
        outputs[NEXT_MEMORY] = graph.reshape(memory, inputs.memory.space.shape)
    outputs |= {name: graph.reshape(x, x.shape[1:]) for name, x in zip(names, found, strict=True)}
    return graph.finish(outputs)


def _decoded(agent: Agent, part: Part, action: jax.Array) -> jax.Array:
    return at_path(agent.action_decoder(action), part.path)


def _runner(data: bytes) -> Callable[[Batch], Sequence[np.ndarray]]:
    """By onnxruntime where it is installed, and otherwise by ONNX's own slow interpreter."""
    session: Any
    if importlib.util.find_spec("onnxruntime") is None:
        from onnx.reference import ReferenceEvaluator

        session = ReferenceEvaluator(data)
    else:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # An export should contact nobody.
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        try:
            session = onnxruntime.InferenceSession(data, options, ["CPUExecutionProvider"])
        except Exception as error:  # Its own errors have no other base class.
            raise UsageError(f"onnxruntime cannot load the export: {error}. {_ADVICE}") from None
    return lambda batch: session.run(None, batch)
