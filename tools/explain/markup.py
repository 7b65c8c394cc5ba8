"""Builds the page as a tree, so that no name from the input can ever become markup."""

from collections.abc import Iterable, Sequence
from typing import Any
from xml.etree.ElementTree import Element

Content = Element | str | None | Iterable["Content"]
KIB = 1024
COLOURS = 8
"""The style sheet has the classes `c0` to `c7`."""


def tag(name: str, *content: Content, **attributes: Any) -> Element:
    """`tag("p.note", "text", data_line=3)` is `<p class="note" data-line="3">text</p>`."""
    name, *classes = name.split(".")
    element = Element(name, {"class": " ".join(classes)} if classes else {})
    for key, value in attributes.items():
        element.set(key.replace("_", "-"), f"{value:.1f}" if isinstance(value, float) else str(value))
    _append(element, content)
    return element


def _append(element: Element, content: Content) -> None:
    if isinstance(content, Element):
        element.append(content)
    elif isinstance(content, str):
        if len(element):
            element[-1].tail = (element[-1].tail or "") + content
        else:
            element.text = (element.text or "") + content
    elif content is not None:
        for part in content:
            _append(element, part)


def table(heading: Sequence[str], rows: Iterable[Sequence[Any]]) -> Element:
    body = (tag("tr", (tag("td", cell) for cell in row)) for row in rows)
    return tag("div.scroll", tag("table", tag("tr", (tag("th", cell) for cell in heading)), body))


def picture(label: str, width: float, height: float, *content: Content) -> Element:
    size = {"width": width, "height": height, "viewBox": f"0 0 {width} {height}"}
    return tag("div.scroll", tag("svg", content, role="img", aria_label=label, **size))


def box(kind: str, x: float, y: float, width: float, height: float, hint: str | None = None) -> Element:
    return tag(f"rect.{kind}", hint and tag("title", hint), x=x, y=y, width=width, height=height)


def label(kind: str, x: float, y: float, text: str, most: int = 200) -> Element:
    return tag(f"text.{kind}", text if len(text) <= most else text[: most - 1] + "…", x=x, y=y)


def size_text(size: float) -> str:
    for unit, scale in (("GiB", KIB**3), ("MiB", KIB**2), ("KiB", KIB)):
        if size >= scale:
            return f"{size / scale:.4g} {unit}"
    return f"{size:g} B"
