"""The back end of `torch.compile`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import fx

from mlsysc.compiler.messages import refusal
from mlsysc.torch.rewriting import Rewriter

_CHOICES = {"rest": ("inductor", "eager"), "device": ("auto", "sim")}


def backend(
    module: fx.GraphModule,
    inputs: Sequence[Any],
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """Run a graph's products and attention with our kernels, and the rest with Inductor.

    The options are `rest="eager"`, to do without Inductor, and `device="sim"`, to simulate the kernels on
    tensors of the CPU. `mode` and any other option go to Inductor.
    """
    others = dict(options or {})
    chosen = {name: others.pop(name, choices[0]) for name, choices in _CHOICES.items()}
    for name, choices in _CHOICES.items():
        if chosen[name] not in choices:
            raise refusal(f"the option {name} is {' or '.join(map(repr, choices))}, not {chosen[name]!r}")
    Rewriter(module.graph, chosen["device"]).run()
    module.graph.lint()
    module.recompile()
    if chosen["rest"] == "eager":
        return module.forward
    from torch import _inductor

    return _inductor.compile(module, list(inputs), _inductor.list_mode_options(mode or "default") | others)
