"""Validates and serializes the settings of a recipe, by the field types of its dataclass."""

from __future__ import annotations

import ast
import contextlib
import math
import os
from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from typing import TYPE_CHECKING, Any, get_type_hints

import msgspec

from padtf.errors import ConfigurationError

if TYPE_CHECKING:
    from padtf.recipes.base import Recipe


class RawSettingValue(str):
    """An unparsed value from the command line. It can be the literal of a number, a tuple or None."""


def get_setting_names(recipe: Recipe) -> list[str]:
    if not is_dataclass(recipe):
        raise ConfigurationError(f"the recipe {recipe.name} must be a dataclass, not a {type(recipe).__name__}")
    return [field.name for field in fields(recipe) if field.init and field.name != "name"]


def replace_settings(recipe: Recipe, options: Mapping[str, Any]) -> Recipe:
    """Return a copy with `options` applied. All fields are converted, so it equals the recipe loaded from its run."""
    names = get_setting_names(recipe)
    if unknown_names := options.keys() - set(names):
        raise ConfigurationError(
            f"the recipe {recipe.name} has no setting '{min(unknown_names)}': choose from {', '.join(names)}"
        )
    types = get_type_hints(type(recipe), include_extras=True)
    values = {name: options.get(name, getattr(recipe, name)) for name in names}
    return replace(recipe, **{name: _convert_setting(name, value, types[name]) for name, value in values.items()})


def serialize_settings(recipe: Recipe) -> dict[str, Any]:
    """Return the name and the settings of `recipe` as JSON-compatible values."""
    return {name: _convert_to_builtins(name, getattr(recipe, name)) for name in ("name", *get_setting_names(recipe))}


def require_in_range(recipe: object, low: float, high: float, *names: str) -> None:
    """Raise ConfigurationError unless each setting in `names` is None or from `low` to `high`."""
    for name in names:
        if (value := getattr(recipe, name)) is not None and not low <= value <= high:
            raise ConfigurationError(f"{name} must be at least {low} and at most {high}, not {value}")


def _convert_setting(name: str, input_value: Any, field_type: Any) -> Any:
    """Convert `input_value` to `field_type`, or raise a ConfigurationError that names the setting."""
    try:
        if isinstance(input_value, RawSettingValue):
            value = _parse_literal(input_value, field_type)
        else:
            value = _coerce_value(_convert_to_builtins(name, input_value), field_type)
    except msgspec.ValidationError as error:
        raise ConfigurationError(f"{name} cannot be {input_value!r}: {error}") from None
    if isinstance(value, float) and not math.isfinite(value):
        raise ConfigurationError(f"{name} must be a finite number, not {value}")
    return value


def _parse_literal(text: RawSettingValue, field_type: Any) -> Any:
    with contextlib.suppress(ValueError, TypeError, SyntaxError, msgspec.ValidationError):
        return _coerce_value(ast.literal_eval(text), field_type)
    return _coerce_value(str(text), field_type)


def _coerce_value(value: Any, field_type: Any) -> Any:
    return msgspec.convert(value, field_type, strict=False)  # so "false" is False, and 8.0 is 8


def _convert_to_builtins(name: str, value: Any) -> Any:
    def encode_object(item: Any) -> Any:
        if isinstance(item, os.PathLike):
            return os.fspath(item)
        if hasattr(item, "tolist"):  # NumPy scalars and arrays
            return item.tolist()
        raise ConfigurationError(f"{name} cannot be a {type(item).__name__}: a run stores its settings as JSON")

    return msgspec.to_builtins(value, enc_hook=encode_object)
