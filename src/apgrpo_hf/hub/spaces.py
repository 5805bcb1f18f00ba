"""Makes a metric's folder stand alone, as a Space must: it gets its own copy of the modules that it uses."""

import re
import sys
from importlib.metadata import requires
from pathlib import Path

from apgrpo_hf import metrics
from apgrpo_hf.hub.pushing import Parcel

_PACKAGE = Path(__file__).parents[1]
_OWN_IMPORT = re.compile(r"^from apgrpo_hf\.([\w.]+) import", re.MULTILINE)
_ANY_IMPORT = re.compile(r"^\s*(?:from|import) ([a-z]\w*)", re.MULTILINE)
# `evaluate.load` only fetches a Space's files, and a static Space is free.
_PAGE = "<!doctype html><title>{name}</title><p>A metric for <code>evaluate.load</code>. See README.md.</p>\n"


def metric_parcel(name: str) -> Parcel:
    folder = Path(metrics.path(name))
    script = (folder / f"{name}.py").read_text(encoding="utf-8")
    modules: dict[str, str] = {}
    waiting = _OWN_IMPORT.findall(script)
    while waiting:
        if (module := waiting.pop()) not in modules:
            modules[module] = (
                _PACKAGE.joinpath(*module.split(".")).with_suffix(".py").read_text(encoding="utf-8")
            )
            waiting += _OWN_IMPORT.findall(modules[module])
    # `evaluate` fetches only the files that the script itself imports.
    script += "\n" + "".join(f"from .{_flat(module)} import __doc__ as _\n" for module in sorted(modules))
    sources = {name: script} | {_flat(module): source for module, source in modules.items()}

    imported = set(_ANY_IMPORT.findall("".join(sources.values()))) - sys.stdlib_module_names
    if "models.weights" in modules:
        # transformers loads no model without it.
        imported.add("torch")
    needed = [
        line
        for line in requires("apgrpo-hf") or []
        if re.split(r"[^\w-]", line)[0].replace("-", "_") in imported and ";" not in line
    ]
    texts = {
        f"{module}.py": _OWN_IMPORT.sub(lambda found: f"from .{_flat(found[1])} import", source)
        for module, source in sources.items()
    }
    texts |= {"index.html": _PAGE.format(name=name), "requirements.txt": "\n".join(needed) + "\n"}
    return Parcel(
        "space", {"README.md": folder / "README.md"} | {file: text.encode() for file, text in texts.items()}
    )


def _flat(module: str) -> str:
    return module.replace(".", "_")
