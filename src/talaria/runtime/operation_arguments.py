"""Derives click parameters from an operation's signature, so that the CLI and slash commands parse alike."""

from collections.abc import Callable
from typing import Any

import click
import msgspec
from msgspec import inspect as types

from talaria.runtime.operations import AnyOperation, OperationParameter


def build_click_parameters(operation: AnyOperation) -> list[click.Parameter]:
    return [_build_click_parameter(parameter) for parameter in operation.parameters if not parameter.hint.omit]


def _build_click_parameter(parameter: OperationParameter) -> click.Parameter:
    hint = parameter.hint
    value_type = _unwrap_type(types.type_info(parameter.annotation))
    is_multiple = False
    if isinstance(value_type, types.VarTupleType | types.ListType):
        is_multiple = True
        value_type = _unwrap_type(value_type.item_type)
    settings: dict[str, Any] = {
        "type": _get_click_type(value_type, parameter.name),
        "required": parameter.required,
        "metavar": hint.metavar,
        "callback": _build_validator(parameter),
    }
    if not parameter.required and not is_multiple:
        settings["default"] = parameter.default
    if not parameter.keyword_only:
        return click.Argument([parameter.name], nargs=-1 if is_multiple else 1, **settings)
    flag = parameter.name.replace("_", "-")
    flags = hint.flags or (f"--{flag}",)
    if isinstance(value_type, types.BoolType):
        settings["is_flag"] = True
        if parameter.default is not False:
            flags = hint.flags or (f"--{flag}/--no-{flag}",)
    return click.Option([*flags, parameter.name], multiple=is_multiple, help=hint.help, **settings)


def _unwrap_type(value_type: types.Type) -> types.Type:
    """Remove metadata and `| None`."""
    if isinstance(value_type, types.Metadata):
        return _unwrap_type(value_type.type)
    if isinstance(value_type, types.UnionType):
        members = [member for member in value_type.types if not isinstance(member, types.NoneType)]
        if len(members) == 1:
            return _unwrap_type(members[0])
    return value_type


def _get_click_type(value_type: types.Type, parameter_name: str) -> Any:
    match value_type:
        case types.StrType():
            return str
        case types.IntType():
            return int
        case types.FloatType():
            return float
        case types.BoolType():
            return bool
        case types.LiteralType(values=values):
            return click.Choice(values)
    raise TypeError(f"The parameter {parameter_name!r} has a type that a command line cannot express: {value_type}.")


def _build_validator(parameter: OperationParameter) -> Callable[[click.Context, click.Parameter, Any], Any]:
    """Apply the annotation's `msgspec.Meta` constraints, as REST does."""

    def validate_value(_context: click.Context, _parameter: click.Parameter, value: Any) -> Any:
        if not parameter.required and value in (None, (), parameter.default):
            return parameter.default
        try:
            return msgspec.convert(value, parameter.annotation)
        except msgspec.ValidationError as error:
            raise click.BadParameter(str(error)) from None

    return validate_value
