"""Write api.md from the docstrings of every public name. `make docs` runs this."""

import inspect
import re
from functools import cached_property
from importlib import import_module
from pathlib import Path

PAGE = Path(__file__).with_name("api.md")
PACKAGES = ("slidemeter", "slidemeter.study", "slidemeter_client", "slidemeter_kernels")
INTRODUCTION = """\
# Python reference

Every public name of the four packages. Whatever is not listed here may change in any release.
[The tutorial](tutorial.md) and [Outputs](outputs.md#python) show the main ones in use.

<!-- `make docs` writes this page from the docstrings. Edit those, and not this. -->
"""
LINE_WIDTH = 100


def public_names(package):
    """Each name in `__all__` with its object, and after a class its own public members."""
    module = import_module(package)
    for name in module.__all__:
        yield name, (value := getattr(module, name))
        kinds = reversed(value.__mro__) if inspect.isclass(value) else ()
        owners = [kind for kind in kinds if kind.__module__.startswith("slidemeter")]
        for member, own in {k: v for kind in owners for k, v in vars(kind).items()}.items():
            is_code = isinstance(own, classmethod | property | cached_property)
            if not member.startswith("_") and (is_code or inspect.isfunction(own)):
                yield f"{name}.{member}", getattr(value, member)


def parameters_of(value):
    """None for what is not called by a user: a constant, a property or an error."""
    if not callable(value) or (inspect.isclass(value) and issubclass(value, Exception)):
        return None
    return [each for each in inspect.signature(value).parameters.values() if each.name != "self"]


def signature(name, parameters):
    """The call, with its defaults and without its types."""
    words = []
    for each in parameters:
        if each.kind == each.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        bare = str(each.replace(annotation=each.empty))
        words.append(f"{each.name}=..." if "<" in bare else bare)
    if len(line := f"{name}({', '.join(words)})") <= LINE_WIDTH:
        return line
    return "".join([f"{name}(\n", *(f"    {word},\n" for word in words), ")"])


def markdown(docstring):
    """A term with an indented definition under it becomes an item of a list."""
    text = re.sub(r"^(\S.*)\n    (?=\S)", r"- `\1`: ", docstring, flags=re.MULTILINE)
    return text.replace("\n    ", "\n  ")


def section(name, value):
    yield f"{'####' if '.' in name else '###'} `{name}`\n"
    if isinstance(value, tuple):
        yield "A tuple of " + ", ".join(f"`{each}`" for each in value) + ".\n"
        return
    if (parameters := parameters_of(value)) is not None:
        yield f"```text\n{signature(name, parameters)}\n```\n"
    elif inspect.isclass(value):
        yield f"Derives from `{value.__base__.__name__}`.\n"
    yield f"{markdown(inspect.cleandoc(value.__doc__ or ''))}\n"


def page():
    parts = [INTRODUCTION]
    for package in PACKAGES:
        parts += [f"## `{package}`\n", f"{inspect.getdoc(import_module(package))}\n"]
        for name, value in public_names(package):
            parts += section(name, value)
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
