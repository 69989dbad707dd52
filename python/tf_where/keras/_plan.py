"""Proves which nodes of a functional model may leave out the padding.

A region starts at a self-attention that has a padding mask, and goes on through per-token nodes and
self-attentions with the same mask. A node of it skips the padding if nothing later reads that.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

import keras

from tf_where.keras import _graphs, _nodes
from tf_where.keras._graphs import Trace

# Which padded positions of a tensor are read: some fixed ones, or else the reason that all may be.
Need = frozenset[int] | str
NONE: Need = frozenset()


def _joined(a: Need, b: Need) -> Need:
    return a if isinstance(a, str) else b if isinstance(b, str) else a | b


@dataclasses.dataclass(eq=False)
class Region:
    """Nodes that share one padding.

    Attributes:
        start: The index of its first node, whose masks say what is valid.
        origins: Those of the masks that this node is passed.
        keras_mask: The name of the Keras mask on its input, if that has one.
        positions: Those that something reads even if they are padding.
    """

    start: int
    origins: set[object]
    keras_mask: str | None
    positions: set[int] = dataclasses.field(default_factory=set)


class Plan:
    """For one graph and one trace.

    Attributes:
        nodes: In their order.
        trace: The Keras masks of a stock run.
        attentions: By index, the self-attentions of regions.
        tokenwise: The indices of the nodes that work on each token alone.
        regions: By index, the region of each node that has one.
        packed: The indices of those that skip the padding.
        inner: By index, the plans of the graphs inside.
    """

    def __init__(self, graph: keras.Model, trace: Trace, needs: list[Need]) -> None:
        self.graph, self.nodes, self.trace = graph, _graphs.nodes_of(graph), trace
        self.attentions: dict[int, _nodes.SelfAttention] = {}
        self.tokenwise = {i for i, node in enumerate(self.nodes) if _nodes.is_tokenwise(node)}
        self.regions: dict[int, Region] = {}
        self.packed: set[int] = set()
        self.inner: dict[int, Plan] = {}
        self._reasons: dict[int, str] = {}
        self._of_tensor: dict[int, Region] = {}
        self._find_regions()
        self._find_needs(needs)

    def _find_regions(self) -> None:
        for index, node in enumerate(self.nodes):
            region = None
            if index in self.tokenwise:
                region = self._shared_region(index)
            elif _nodes.is_attention(node.operation) and index not in self.trace.inner:
                found = self._attention_region(index)
                if isinstance(found, str):
                    self._reasons[index] = found
                else:
                    region = found
            if region is not None:
                self.regions[index] = self._of_tensor[id(node.outputs[0])] = region

    def _shared_region(self, index: int) -> Region | None:
        masks = self.trace.masks[index]
        regions = {self._of_tensor[key] for key in masks if key in self._of_tensor}
        if len(regions) != 1:
            return None
        (region,) = regions
        outside = {mask for key, mask in masks.items() if key not in self._of_tensor}
        return region if outside <= {None, region.keras_mask} else None

    def _attention_region(self, index: int) -> Region | str:
        found = _nodes.self_attention(self.nodes[index])
        if isinstance(found, str):
            return found
        keras_mask = self.trace.masks[index][id(found.tokens)]
        if keras_mask is None and not found.masks:
            return "it gets no padding mask when it runs. Pass attention_mask=mask[:, None, :]"
        if keras_mask is not None and any(len(each.shape) == 4 for each in found.masks.values()):
            return "it has a Keras mask, and an attention_mask of rank 4"
        origins = set(map(_nodes.origin, found.masks.values()))
        region = self._of_tensor.get(id(found.tokens)) or Region(index, origins, keras_mask)
        if not origins <= region.origins:
            return "its mask is not that of the attention before it"
        self.attentions[index] = found
        return region

    def _find_needs(self, of_outputs: list[Need]) -> None:
        needs: dict[int, Need] = {}

        def add(tensor: keras.KerasTensor, need: Need) -> None:
            needs[id(tensor)] = _joined(needs.get(id(tensor), NONE), need)

        for tensor, need in zip(self.graph.outputs, of_outputs, strict=True):
            add(tensor, need)
        for index, node in reversed(list(enumerate(self.nodes))):
            later = [needs.get(id(each), NONE) for each in node.outputs]
            own = self._need_of(index, later)
            region = self.regions.get(index)
            for tensor in node.input_tensors:
                # What comes from outside a region may have another padding than the region's.
                is_foreign = region is not None and self._of_tensor.get(id(tensor)) is not region
                add(tensor, f"{node.operation.name} may read that" if is_foreign else own)

    def _need_of(self, index: int, later: list[Need]) -> Need:
        """What the node needs of its inputs, given what is needed of its outputs."""
        node = self.nodes[index]
        if index in self.regions:
            if isinstance(later[0], str):
                self._reasons[index] = later[0]
            else:
                self.packed.add(index)
                self.regions[index].positions |= later[0]
            return later[0]
        if index in self.tokenwise and len(node.input_tensors) == 1:
            return later[0]
        if index in self.trace.inner:
            self.inner[index] = Plan(
                _graphs.graph_of(node.operation), self.trace.inner[index], later
            )
        read = _nodes.positions_read(node, None not in self.trace.masks[index].values())
        return f"{node.operation.name} may read that" if read is None else read

    def all_plans(self) -> Iterator["Plan"]:
        """This one, and those inside it."""
        yield self
        for each in self.inner.values():
            yield from each.all_plans()

    def outcomes(self) -> Iterator[tuple[Any, str | None]]:
        """Each layer that skips its padding, and each attention that does not with the reason."""
        for plan in self.all_plans():
            for index, node in enumerate(plan.nodes):
                if index in plan.packed:
                    yield node.operation, None
                elif index in plan._reasons and _nodes.is_attention(node.operation):
                    yield node.operation, plan._reasons[index]
