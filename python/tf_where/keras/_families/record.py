"""The record of one family of keras-hub."""

import dataclasses
from typing import Any

from tf_where.keras._families.decoder import Decoder
from tf_where.keras._generation.rotary import ROTARY
from tf_where.keras._layers.kind import Kind


@dataclasses.dataclass(frozen=True)
class Family:
    """All that is particular to a family. Each field that is a `Kind` joins the table of `fuse`.

    Attributes:
        task: The name of its class that generates.
        block: Its decoder block, with the method that builds the causal mask.
        attention: Its attention layer. None if that is Keras's own.
        decoder: How the task gets from tokens to logits. None if only its own loop can.
        rotary: The layer, if the model has one, that tells attention the positions.
        experts: Its layer that sends tokens through experts, if any.
        router: The layer that chooses them, if that is not inside the other.
        settings: What its backbone needs for a trial, besides `SMALL`.
    """

    task: str
    block: Kind | None = None
    attention: Kind | None = None
    decoder: type[Decoder] | None = Decoder
    rotary: Kind = ROTARY
    _: dataclasses.KW_ONLY
    experts: Kind | None = None
    router: Kind | None = None
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def kinds(self) -> list[Kind]:
        """Those of its layers."""
        return [each for each in vars(self).values() if isinstance(each, Kind)]
