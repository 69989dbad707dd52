"""What `fuse` tells its user."""

import collections
import dataclasses
import textwrap

import keras

from tf_where._padding import attention, modes
from tf_where._padding.heads import MANY_CLASSES
from tf_where.keras import _patches
from tf_where.keras._generation import tasks as _hub_tasks
from tf_where.keras._layers import experts, quantized
from tf_where.keras._layers.kind import Kind
from tf_where.keras._report.survey import Survey

# A reason that many layers share is printed with this many of them.
_NAMES_SHOWN = 3
_WIDTH = 100
_UNLISTED = "generation", "helper"
_NEED_NO_LOGITS = "acc", "accuracy", "sparsecategoricalaccuracy"

_NO_KERNELS = "The kernels do not run on a GPU or inside portable(), so layers run on stock ops."
_BINS = "fit, evaluate and predict pack the sequences of each batch into fewer rows."
_FOR_BINS = "There, it is skip_padding=True that saves time on padded batches."
_UNPACKED = (
    "it computes some of its padding: only what works on one token at a time can be packed here, "
    "and with jit_compile=True a known attention whose keys have a padding mask"
)


@dataclasses.dataclass
class Report:
    """What `fuse` did. It prints as a summary.

    Attributes:
        fused: The paths of the layers that now run on the kernels. An attention stands for the
            layers inside it.
        skipped: For the path of each that was left alone, the reason. With `skip_padding`, that
            includes layers that are fused, but still compute their padding.
        packed: The paths of the layers that now run on the valid tokens alone.
        summary: The sentences that the printed report opens with.
    """

    fused: list[str] = dataclasses.field(default_factory=list)
    skipped: dict[str, str] = dataclasses.field(default_factory=dict)
    packed: list[str] = dataclasses.field(default_factory=list)
    summary: list[str] = dataclasses.field(default_factory=list)

    def leave_out(self, path: str, reason: str) -> None:
        """Adds a reason to any that the layer has."""
        self.skipped[path] = f"{self.skipped[path]}; {reason}" if path in self.skipped else reason

    def __str__(self) -> str:
        by_reason = collections.defaultdict(list)
        for path, reason in self.skipped.items():
            by_reason[reason].append(path)
        lines = self.summary + (["Left out:"] if by_reason else [])
        for reason, paths in by_reason.items():
            more = len(paths) - _NAMES_SHOWN
            names = ", ".join(paths[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
            lines += [f"  {names}", textwrap.indent(textwrap.fill(f"{reason}.", _WIDTH), " " * 4)]
        return "\n".join(lines)

    __repr__ = __str__


def _why_whole(reader: str | None, op_type: str | None) -> str:
    if op_type is None:
        return "it computes its padding: no padding mask reaches it"
    if op_type == attention.KIND:
        return (
            f"it computes its padding: the attention {reader} has no padding mask. Pass it one, as "
            "attention_mask of the shape [batch, 1, S]"
        )
    return (
        f"it computes its padding: {op_type} in {reader} may read that. If it should not, multiply "
        "by the padding mask first"
    )


def _add_kernels(
    report: Report,
    paths: dict[keras.Layer, str],
    kinds: dict[keras.Layer, Kind],
    survey: Survey | None,
) -> collections.Counter[str]:
    """Returns how many layers of each role are fused."""
    counts: collections.Counter[str] = collections.Counter()
    for layer, path in paths.items():
        if (kind := kinds.get(layer)) is None or kind.role in _UNLISTED or path in report.skipped:
            continue
        if kind.role == "dropout":
            runs = layer.rate > 0 and (survey is None or layer in survey.called)
        else:
            runs = survey is None or survey.runs_a_kernel(layer, kind.role)
        if runs:
            report.fused.append(path)
            counts[kind.role] += 1
        elif survey and survey.matters(layer) and not kind.is_optional:
            report.leave_out(path, "the kernel does not take its arguments")
    return counts


def _add_experts(
    report: Report, paths: dict[keras.Layer, str], kinds: dict[keras.Layer, Kind]
) -> None:
    known = [layer for layer, kind in kinds.items() if kind.role == "experts"]
    if count := sum(paths[each] not in report.skipped for each in known):
        report.summary.append(f"Layers in which a token meets only its own experts: {count}.")
    covered = {inner for each in known for inner in _patches.layers_of(each)}
    for layer in filter(experts.has_experts, paths):
        if layer not in covered:
            reason = "its experts are of no known family, and are not routed. Use tw.routed_dense"
            report.leave_out(paths[layer], reason)


def _add_padding(report: Report, paths: dict[keras.Layer, str], survey: Survey) -> None:
    names = {inner: path for layer, path in paths.items() for inner in _patches.layers_of(layer)}
    for layer, path in paths.items():
        is_leaf = not any(each in paths for each in _patches.layers_of(layer)[1:])
        if survey.skips_padding(layer):
            report.packed.append(path)
        elif is_leaf and (found := survey.reader(layer)):
            report.leave_out(path, _why_whole(names.get(found[0], "the model"), found[1]))
        elif is_leaf and survey.cannot_pack(layer):
            report.leave_out(path, _UNPACKED)


def _add_head(report: Report, model: keras.Layer, classes: int) -> None:
    report.summary.append(
        f"Under a sparse cross-entropy, the head of {classes:,} classes computes only the scored "
        "tokens, and no logits."
    )
    compiled = getattr(model, "_compile_metrics", None)
    given = [getattr(compiled, each, None) for each in ("_user_metrics", "_user_weighted_metrics")]
    for metric in filter(None, keras.tree.flatten(given)):
        name = (
            metric
            if isinstance(metric, str)
            else getattr(metric, "__name__", type(metric).__name__)
        )
        if name.replace("_", "").lower() not in _NEED_NO_LOGITS:
            report.summary.append(
                f"The metric {name} still needs the logits. That costs one more product, and "
                f"{4 * classes / 1e3:.0f} kB for each token. A sparse accuracy does not."
            )


def _about_generation(task: keras.Layer, objection: str | None) -> str:
    if _patches.has(task, _hub_tasks.STEP):
        objection = _hub_tasks.obstacle(task)
        if objection is None:
            return "generate() computes only the tokens that exist, and writes its cache in place."
    reason = objection or f"{type(task).__name__} is of no family that fuse generates with"
    return f"generate() runs keras-hub's own loop on the fused layers: {reason}."


def outside_attention(
    paths: dict[keras.Layer, str], kinds: dict[keras.Layer, Kind]
) -> dict[keras.Layer, str]:
    """Without the parts of attention layers, which are named only if something is wrong."""
    attentions = [layer for layer, kind in kinds.items() if kind.role == "attention"]
    parts = {part for each in attentions for part in _patches.layers_of(each)[1:]}
    return {layer: path for layer, path in paths.items() if layer not in parts}


def describe(
    paths: dict[keras.Layer, str],
    kinds: dict[keras.Layer, Kind],
    objections: dict[keras.Layer, str],
    survey: Survey | None,
    skips_padding: bool,
    fuses_loss: bool,
) -> Report:
    """The report on a model, which is the first of `paths`. With no survey, it is the table's."""
    model, report = next(iter(paths)), Report()
    shown = outside_attention(paths, kinds)
    for layer, path in paths.items():
        if layer in objections and kinds[layer].role not in _UNLISTED:
            report.leave_out(path, objections[layer])
        elif reason := quantized.objection(layer):
            report.leave_out(path, reason)
    _add_experts(report, paths, kinds)
    if modes.has_kernels():
        counts = _add_kernels(report, shown, kinds, survey)
        found = ", ".join(f"{count} {role}" for role, count in sorted(counts.items()))
        report.summary.append(f"Layers on the kernels: {found or 'none'}.")
    else:
        report.summary.append(_NO_KERNELS if skips_padding else f"{_NO_KERNELS} {_FOR_BINS}")
    tasks = (each for each in paths if hasattr(each, _hub_tasks.STEP))
    report.summary += [_about_generation(each, objections.get(each)) for each in tasks]
    if survey is None:
        return report
    for layer in dict.fromkeys(survey.own_attentions()):
        if layer not in kinds and layer in paths:
            report.leave_out(
                paths[layer],
                "it attends with its own code, which stores all scores. For the kernel, use "
                "MultiHeadAttention or tw.dot_product_attention",
            )
    if skips_padding:
        _add_padding(
            report, {k: v for k, v in shown.items() if k is not model or len(shown) == 1}, survey
        )
    if report.packed and survey.mode.has_bins:
        report.summary.append(_BINS)
    if shares := survey.shares():
        skipping = f", and {shares[1]:.0%} skips the padding" if skips_padding else ""
        report.summary.append(
            f"Of the work with weights, {shares[0]:.0%} is on the kernels{skipping}."
        )
    if fuses_loss and survey.classes() >= MANY_CLASSES and hasattr(model, "compute_loss"):
        _add_head(report, model, survey.classes())
    return report
