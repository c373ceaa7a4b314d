"""The schema of manifest.yaml, which declares a code skill's inputs, outputs and permissions."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, field

from talaria.config.section import Section
from talaria.config.typed_yaml import AS_DECLARED
from talaria.core.text import format_suggestion

_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool, "array": list, "object": dict}


class ValueSpec(Section, frozen=True, omit_defaults=True):
    """One input or output. It is required unless it has a `default` or `required` is false."""

    type: Literal["string", "integer", "number", "boolean", "array", "object"]
    description: str = ""
    enum: Annotated[tuple[Any, ...], AS_DECLARED] = ()
    default: Annotated[Any, AS_DECLARED] = None
    required: bool = True


class SkillPermissions(Section, frozen=True):
    network: bool = False  # unrestricted
    hosts: tuple[Annotated[str, Meta(pattern=r"^[\w-]+(\.[\w-]+)*(:[0-9]{1,5})?$")], ...] = ()  # each NAME[:PORT]
    read: tuple[str, ...] = ()  # paths outside the workspace
    write: tuple[str, ...] = ()  # relative paths start at the workspace
    changes: bool = False  # it has external side effects, such as writing through an API


class SkillManifest(Section, frozen=True):
    name: str
    version: str
    description: str
    module: Annotated[str, Meta(pattern=r"^\w+\.py$")] = "skill.py"
    inputs: dict[str, ValueSpec] = field(default_factory=dict)
    outputs: dict[str, ValueSpec] = field(default_factory=dict)
    secrets: tuple[str, ...] = ()
    permissions: SkillPermissions = SkillPermissions()
    timeout: Annotated[float, Meta(gt=0, le=3600)] = 60


def validate_values(values: Any, declared: dict[str, ValueSpec], *, strict: bool) -> dict[str, Any]:
    """Return `values` converted to the `declared` types, with defaults. Raise `ValueError` if they are invalid."""
    if not isinstance(values, dict):
        raise ValueError(f"expected an object with {', '.join(declared)}")
    if unknown := [name for name in values if name not in declared]:
        raise ValueError(f"there is no {unknown[0]!r}. {format_suggestion(unknown[0], declared)}")
    typed: dict[str, Any] = {}
    for name, spec in declared.items():
        value = spec.default if values.get(name) is None else values[name]
        if value is None:
            if spec.required:
                raise ValueError(f"{name!r} ({spec.type}) is missing")
            continue
        if spec.type == "string" and type(value) is int and not strict:  # such as an order number or a year
            value = str(value)
        try:
            typed[name] = msgspec.convert(value, _TYPES[spec.type], strict=strict)
        except msgspec.ValidationError as error:
            raise ValueError(f"{name}: {error}") from None
        if spec.enum and typed[name] not in spec.enum:
            raise ValueError(f"{name}: {value!r} is not valid; these exist: {', '.join(map(str, spec.enum))}")
    return typed
