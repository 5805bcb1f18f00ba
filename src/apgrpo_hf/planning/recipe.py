"""Reads a recipe and its command-line overrides into checked settings."""

import difflib
import json
import re
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NoReturn

import yaml
from transformers import HfArgumentParser

from apgrpo_hf.errors import InputError
from apgrpo_hf.files.reading import read_text
from apgrpo_hf.files.shipped import shipped_folder
from apgrpo_hf.planning.arguments import Recipe
from apgrpo_hf.planning.methods import METHODS


class _Parser(HfArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message)


class _RecipeLoader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        keys = [key.value for key, _ in node.value]
        if twice := [key for key in keys if keys.count(key) > 1]:
            raise yaml.YAMLError(f"the key `{twice[0]}` is given twice")
        return super().construct_mapping(node, deep)


def shipped_recipes() -> dict[str, Path]:
    root = shipped_folder("recipes")
    paths = (path for path in sorted(root.rglob("*.yaml")) if path.parent.name != "accelerate_configs")
    return {path.relative_to(root).with_suffix("").as_posix(): path for path in paths}


def _find(name: str, beside: Path | None) -> Path:
    """A path, or a shipped recipe's name. What a recipe extends is first sought in a copy of recipes/."""
    shipped = shipped_recipes()
    own = [Path(name)] if beside is None else [beside.parent / name, beside.parent.parent / f"{name}.yaml"]
    if path := next(
        filter(Path.is_file, own), shipped.get(name.removeprefix("recipes/").removesuffix(".yaml"))
    ):
        return path.resolve()
    raise InputError(
        f"{beside or '--config'}: {name} is neither a file nor one of the recipes {', '.join(shipped)}."
    )


def read_recipe(name: str, extended_by: tuple[Path, ...] = ()) -> dict[str, Any]:
    path = _find(name, extended_by[-1] if extended_by else None)
    if path in extended_by:
        raise InputError(f"{path} extends itself.")
    try:
        values = yaml.load(read_text(path), _RecipeLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{path}: not valid YAML: {error}") from error
    if not isinstance(values, dict):
        raise InputError(f"{path}: a recipe is lines of `key: value`.")
    inherited: dict[str, Any] = {}
    for base in _words(values.pop("extends")) if "extends" in values else []:
        inherited |= read_recipe(base, (*extended_by, path))
    return inherited | values


def parse_overrides(arguments: Sequence[str]) -> dict[str, Any]:
    """`--key value…`, `--key=value`, or a bare `--key` for true."""
    overrides: dict[str, list[str]] = {}
    values: list[str] | None = None
    for argument in arguments:
        if flag := re.fullmatch(r"--([\w-]+)(?:=(.*))?", argument, re.DOTALL):
            values = overrides[flag[1].replace("-", "_")] = [] if flag[2] is None else [flag[2]]
        elif values is None:
            raise InputError(f"Expected --key before {argument!r}.")
        else:
            values.append(argument)
    return {key: values or True for key, values in overrides.items()}


def load_recipe(names: str | Sequence[str], overrides: dict[str, Any]) -> Recipe:
    """Of several recipes, each overrides those before it."""
    names = [names] if isinstance(names, str) else names
    name = " + ".join(names)
    values = {key: value for each in names for key, value in read_recipe(each).items()} | overrides
    method = _words(values.get("method", "grpo"))[0]
    if method not in METHODS:
        raise InputError(f"{name}: method must be {' or '.join(METHODS)}, not {method!r}.")
    known = [each.name for kind in METHODS[method][:2] for each in fields(kind) if each.init]
    for key in values:
        if key not in known:
            close = difflib.get_close_matches(str(key).lower(), known, n=1)
            hint = f" Did you mean `{close[0]}`?" if close else ""
            origin = "The command line" if key in overrides else name
            raise InputError(f"{origin}: unknown key `{key}` for the method {method}.{hint}")
    if values.get("output_dir") is None:
        raise InputError(f"{name}: output_dir is not set.")
    dataset = Path(_words(values.get("dataset_name", ""))[0]).resolve().name
    for key in values.keys() & {"output_dir", "model_name_or_path"}:
        values[key] = values[key] and [word.replace("{dataset}", dataset) for word in _words(values[key])]

    # Passed as arguments, the recipe's values get the same type checks as the command line's.
    values = {key: value for key, value in values.items() if value is not None}
    arguments = [word for key, value in values.items() for word in _as_arguments(key, value)]
    parser = _Parser(METHODS[method][:2], allow_abbrev=False)
    try:
        run, training = parser.parse_args_into_dataclasses(arguments, look_for_args_file=False)
    except ValueError as error:
        raise InputError(f"{name}: {error}") from error
    checked = vars(parser.parse_args(arguments))
    return Recipe(run, training, {key: checked[key] for key in values})


def _words(value: Any) -> list[str]:
    if isinstance(value, dict):
        return [json.dumps(value)]
    return [str(item) for item in value] if isinstance(value, list) and value else [str(value)]


def _as_arguments(key: str, value: Any) -> list[str]:
    words = _words(value)
    # Joined by "=", a value that starts with a dash is not taken for a key.
    return [f"--{key}={words[0]}"] if len(words) == 1 else [f"--{key}", *words]
