"""Renders docs/reference.md from the docstrings. To update it, run `python -m tests.language.reference`."""

import enum
import inspect
import re
from pathlib import Path

import cutile as ct
from cutile import language

PAGE = Path(__file__).parents[2] / "docs" / "reference.md"
TOPICS = [getattr(language, name) for name in language.__all__]

INTRODUCTION = """\
# Language reference

Everything that a kernel can call, as `ct.NAME` after `import cutile as ct`. Shapes, axes, dtypes and flags must be
compile-time constants. A plain number is accepted wherever a tile is, and an enum member may be given by its name.

The examples are lines of a kernel, each followed by what printing it shows. In them `vector` is an array argument that
holds the int32 numbers 0 to 7, and `matrix` a 4 x 4 one that holds 0 to 15.

This page is generated from the docstrings by `python -m tests.language.reference`.
"""


def entries(topic):
    """The public functions and classes of a topic, in source order."""
    return [
        member
        for name, member in vars(topic).items()
        if getattr(member, "__module__", None) == topic.__name__
        and member.__name__ == name  # and not another name for it
        and (getattr(ct, name, None) is member or name == "RawArrayMemory")
    ]


def plain_signature(function):
    """Without annotations or `self`, as in api.json."""
    parameters = [
        parameter.replace(annotation=inspect.Parameter.empty)
        for name, parameter in inspect.signature(function).parameters.items()
        if name != "self"
    ]
    text = str(inspect.Signature(parameters))
    for default in (parameter.default for parameter in parameters):
        if isinstance(default, enum.Enum | ct.DType):
            text = text.replace(repr(default), str(default))
    return text


def _prose(docstring):
    return re.sub(r"^>>> .*(\n.+)*", lambda example: f"```python\n{example[0]}\n```", docstring, flags=re.MULTILINE)


def _members(cls):
    yield "| Member | Notes |\n|---|---|"
    for name in vars(cls):
        member = getattr(cls, name)
        if not name.startswith("_"):
            call = "" if isinstance(member, property) else plain_signature(member)
            yield f"| `{name}{call}` | {inspect.getdoc(member) or ''} |"


def _section(topic):
    title, _, overview = inspect.getdoc(topic).partition("\n\n")
    yield f"## {title.rstrip('.')}"
    yield overview
    for entry in entries(topic):
        has_members = inspect.isclass(entry) and any(not name.startswith("_") for name in vars(entry))
        if has_members and topic is not language.multicast:
            yield from (f"### `{entry.__name__}`", _prose(inspect.getdoc(entry)), "\n".join(_members(entry)))
        elif entry.__doc__ and not has_members:
            yield from (f"### `{entry.__name__}{plain_signature(entry)}`", _prose(inspect.getdoc(entry)))
    if topic is language.multicast:
        yield ", ".join(f"`{entry.__name__}`" for entry in entries(topic))


def render():
    sections = [[part for part in _section(topic) if part] for topic in TOPICS]
    titles = [section[0].removeprefix("## ") for section in sections]
    links = (f"[{title}](#{re.sub('[^a-z -]', '', title.lower()).replace(' ', '-')})" for title in titles)
    contents = "\n".join(f"- {link}" for link in links)
    return INTRODUCTION + "\n" + "\n\n".join([contents, *(part for section in sections for part in section)]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render())
