"""What the compiler and ptxas gave up in a program, from the notes in its manifest."""

from collections.abc import Iterator, Mapping
from typing import Any

from mlsysc.runtime.validation import Node

_FALLBACK = "general"
"""This variant gives up the fast paths on purpose."""


def remarks_in(manifest: Mapping[str, Any]) -> list[str]:
    """Each as `file:line:col: remark: ...`, and each once."""
    root = Node(manifest)
    launches = [
        launch
        for variant in root.get("variants").items()
        if variant.get("name").text() != _FALLBACK
        for launch in variant.get("launches").items()
    ]
    said = [pair for launch in launches for pair in _of_launch(launch, root.get("ptxas", {}))]
    return list(dict.fromkeys(f"{place or manifest['name']}: remark: {message}" for place, message in said))


def _of_launch(launch: Node, ptxas: Node) -> Iterator[tuple[str, str]]:
    kernel, place = launch.get("kernel").text(), launch.get("place", "").text()
    for remark in launch.get("remarks", []).items():
        yield remark.get("place").text() or place, remark.get("message").text()
    if spilled := ptxas.get("kernels", {}).get(kernel, {}).get("spill_bytes", 0).data:
        yield (
            place,
            f"this kernel spills {spilled} bytes of registers; a smaller tile or more consumers may help",
        )
    for message in (each.text() for each in ptxas.get("messages", []).items()):
        if f"'{kernel}'" in message or "function '" not in message:
            yield place, f"ptxas: {message}"
