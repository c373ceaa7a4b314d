"""Parses YAML strictly into typed structs, with line numbers in errors. All YAML files are read through it."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import msgspec
import yaml
from msgspec import inspect as types

from talaria.core.errors import UsageError
from talaria.core.i18n import Message, TextSource, join_messages, lazy_gettext
from talaria.core.text import format_suggestion
from talaria.util.confusables import INVISIBLE_CHARACTERS, SPECIAL_SPACES, describe_confusable, has_typographic_quotes

MAX_NODES = 200_000  # an alias is counted each time it is used
MAX_DEPTH = 40
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_UNSUPPORTED_VARIABLE = re.compile(r"\$\{(?:env:(\w+)\}|(\w+):?-)")
_ANY = types.AnyType()
_get_type_info: Callable[[Any], types.Type] = cache(types.type_info)
_NUMBER_TYPES = (types.IntType, types.FloatType)
_BOOLEAN_WORDS = {"yes": True, "on": True, "no": False, "off": False}
_DECLARED_TYPES = {"string": types.StrType(), "integer": types.IntType(), "number": types.FloatType()}
# Marks an untyped field, or a list of them, whose scalars are parsed as the type in the sibling key `type`.
AS_DECLARED = msgspec.Meta(extra={"as_declared": True})


class YamlValueError(UsageError):
    """An error at a line of a document. `reason` omits the location, for a document that was never saved."""

    def __init__(self, source: str, line: int, reason: Message) -> None:
        super().__init__(t"{source}, line {line}: {reason}")
        self.reason = reason


class DuplicateKeyError(YamlValueError):
    """A mapping has the same key twice."""


def parse_yaml[T](
    text: str,
    type_: type[T],
    source: str,
    variables: Callable[[str], str | None] | None = None,
    transform: Callable[[yaml.Node], object] | None = None,
) -> T:
    """Parse `text` as `type_`. With `variables`, each `${NAME}` in a value is substituted and must be set.

    The target type determines how a scalar is parsed, so `off` and `1.10` stay strings in a string field. `source`
    names the file in errors. `transform` may edit the document in place before it is converted.
    """
    reader = _Reader(source, variables, re.split(r"\r\n?|[\n\x85\u2028\u2029]", text))
    try:
        node = yaml.compose(text, _LOADER)
    except yaml.MarkedYAMLError as error:
        raise reader.build_syntax_error(error) from None
    except yaml.YAMLError, UnicodeEncodeError:
        invalid_match = yaml.reader.Reader.NON_PRINTABLE.search(text)
        line = text.count("\n", 0, invalid_match.start()) if invalid_match else 0
        code = ord(invalid_match[0]) if invalid_match else 0
        character = f"U+{code:04X}"
        raise YamlValueError(
            source, line + 1, lazy_gettext(t"YAML does not allow the character {character}.")
        ) from None
    if node and transform:
        _check_size(node, source)
        transform(node)
    try:
        return reader.convert_document(node, type_)
    except msgspec.ValidationError as error:
        raise reader.build_type_error(node, type_, error) from None


def _check_size(root: yaml.Node, source: str) -> None:
    """Raise if `root` has more than `MAX_NODES` values once its aliases are expanded."""
    pending = [root]
    for _ in range(MAX_NODES):
        if not pending:
            return
        node = pending.pop()
        if isinstance(node, yaml.CollectionNode):
            pending += (item[1] if isinstance(item, tuple) else item for item in node.value)
        if len(pending) > MAX_NODES:
            break
    raise UsageError(
        t"{source}, line {node.start_mark.line + 1}: more than {MAX_NODES:,} values or {MAX_DEPTH} levels."
    )


def parse_foreign_mapping(text: str, source: str) -> dict[str, Any]:
    """Parse a mapping that was written for another agent. As there, the last of duplicate keys is used."""
    try:
        return parse_yaml(text, dict[str, Any], source)
    except DuplicateKeyError as error:
        try:
            deduplicated_text = yaml.safe_dump(yaml.safe_load(text), sort_keys=False)
        except yaml.YAMLError, ValueError, RecursionError:
            raise error from None
    return parse_yaml(deduplicated_text, dict[str, Any], source)


class _Reader:
    def __init__(self, source: str, variables: Callable[[str], str | None] | None, lines: list[str]) -> None:
        self.source = source
        self.variables = variables
        self._lines = lines
        self._nodes_by_path: dict[str, tuple[yaml.Node, types.Type]] = {}
        self._scalar_loader = yaml.SafeLoader("")
        self._node_count = 0

    def convert_document[T](self, node: yaml.Node | None, type_: type[T]) -> T:
        self._node_count = 0
        value = self.read_node(node, _get_type_info(type_), "$") if node else None
        return msgspec.convert({} if value is None else value, type_, strict=False)

    def build_syntax_error(self, error: yaml.MarkedYAMLError) -> UsageError:
        from talaria.config.yaml_errors import describe_syntax_error

        problem = error.problem or ""
        mark = error.context_mark if problem.startswith("could not find") else error.problem_mark
        line = mark.line if mark else 0
        return YamlValueError(self.source, line + 1, describe_syntax_error(problem, self._lines, line))

    def build_type_error(self, root: yaml.Node | None, type_: type[Any], error: msgspec.ValidationError) -> UsageError:
        from talaria.config.yaml_errors import describe_validation_error, get_type_hint

        path = name = str(error).partition(" - at `")[2].rstrip("`") or "$"
        message = describe_validation_error(error)
        if root is None:
            return UsageError(t"{self.source} is empty: {message}")
        for wildcard in re.finditer(r"\[\.\.\.\]", path):  # msgspec reports a dict key as `[...]`
            mapping_node = self._nodes_by_path.get(path[: wildcard.start()], (root,))[0]
            name = name.replace("[...]", f".{self._find_invalid_key(root, type_, str(error), mapping_node)}", 1)
        node, type_info = self._nodes_by_path.get(path, (root, _ANY))
        name = name[1:].lstrip(".")
        return self.build_error(node, join_messages(": ", [name, message]), get_type_hint(node, type_info))

    def _find_invalid_key(self, root: yaml.Node, type_: type[Any], error: str, mapping_node: yaml.Node) -> str:
        """Bisect `mapping_node` in place to find the key whose value causes `error`."""

        def reproduces_error(entries: list[Any]) -> bool:
            mapping_node.value = entries
            try:
                self.convert_document(root, type_)
            except msgspec.ValidationError as new_error:
                return str(new_error) == error
            return False

        entries = mapping_node.value
        while len(entries) > 1:
            half = len(entries) // 2
            entries = entries[:half] if reproduces_error(entries[:half]) else entries[half:]
        reproduces_error(entries)
        return str(entries[0][0].value) if entries else ""

    def build_error(
        self, node: yaml.Node, *sentences: TextSource, error_type: type[YamlValueError] = YamlValueError
    ) -> UsageError:
        return error_type(self.source, node.start_mark.line + 1, join_messages(" ", sentences))

    def read_node(self, node: yaml.Node, type_info: types.Type, path: str, depth: int = 0) -> Any:
        self._node_count += 1
        if self._node_count > MAX_NODES or depth > MAX_DEPTH:
            raise self.build_error(node, t"more than {MAX_NODES:,} values or {MAX_DEPTH} levels.")
        if node.tag.startswith("!"):
            raise self.build_error(node, t"the tag {node.tag} is not supported. Put text that starts with ! in quotes.")
        type_info = _select_type(type_info, node)
        self._nodes_by_path[path] = (node, type_info)
        if isinstance(node, yaml.MappingNode):
            return self._read_mapping(node, type_info, path, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            item_type = getattr(type_info, "item_type", _ANY)
            return [
                self.read_node(item, item_type, f"{path}[{index}]", depth + 1) for index, item in enumerate(node.value)
            ]
        assert isinstance(node, yaml.ScalarNode)
        return self._read_scalar(node, type_info)

    def _read_mapping(self, node: yaml.MappingNode, type_info: types.Type, path: str, depth: int) -> dict[str, Any]:
        fields = (
            {field.encode_name: field.type for field in type_info.fields}
            if isinstance(type_info, types.StructType)
            else None
        )
        merged: dict[str, Any] = {}
        values: dict[str, Any] = {}
        unset_names: set[str] = set()
        for key, value in node.value:
            name = key.value
            if not isinstance(name, str):
                raise self.build_error(key, t"a key must be plain text. Put a value that starts with {{ in quotes.")
            if not key.style and name != name.strip(SPECIAL_SPACES + INVISIBLE_CHARACTERS):
                raise self.build_error(key, t"the key {name!r} has a hidden character.", describe_confusable(name))
            if name == "<<":
                for base in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(base, yaml.MappingNode):
                        raise self.build_error(key, t"<< takes a mapping.")
                    merged = self.read_node(base, type_info, path, depth) | merged
            elif name in values:
                raise self.build_error(key, t"the key {name!r} appears twice.", error_type=DuplicateKeyError)
            elif fields is None:
                values[name] = self.read_node(value, getattr(type_info, "value_type", _ANY), f"{path}[...]", depth)
            elif name in fields:
                values[name] = self.read_node(
                    value, _resolve_declared_type(fields[name], node), f"{path}.{name}", depth
                )
                # An empty value is usually a section whose lines were commented out, so it keeps its default.
                if values[name] is None and not (value.value and _is_nullable(fields[name])):
                    unset_names.add(name)
            else:
                location = path[2:]
                problem = t"unknown key {name!r} in {location}." if location else t"unknown key {name!r}."
                raise self.build_error(key, problem, describe_confusable(name) or format_suggestion(name, fields))
        return {key: value for key, value in (merged | values).items() if key not in unset_names}

    def _read_scalar(self, node: yaml.ScalarNode, type_info: types.Type) -> Any:
        if node.tag.endswith(":null"):
            return None
        text = self._read_setting_text(node) if self.variables else node.value
        if isinstance(type_info, types.LiteralType):
            return next((value for value in type_info.values if str(value).lower() == text.lower()), text)
        if isinstance(type_info, types.BoolType) and text.lower() in _BOOLEAN_WORDS:
            return _BOOLEAN_WORDS[text.lower()]
        if isinstance(type_info, _NUMBER_TYPES):
            self._check_number(node, type_info, text)
        if self.variables and type_info == _ANY and not node.style and re.fullmatch(r"-?\d+e-\d+", text):
            return float(text)  # as in JSON; YAML 1.1 requires a decimal point
        if isinstance(type_info, types.StrType) or not node.tag.endswith((":bool", ":int", ":float")):
            return text
        if ":" in text or re.fullmatch(r"0\d{1,99}", text):  # YAML 1.1 would read base 60 and octal
            return int(text) if isinstance(type_info, _NUMBER_TYPES) and text.isdecimal() else text
        try:
            return self._scalar_loader.construct_object(node)
        except ValueError, KeyError, IndexError, yaml.YAMLError:
            return text

    def _check_number(self, node: yaml.Node, type_info: types.Type, text: str) -> None:
        if isinstance(type_info, types.IntType) and re.fullmatch(r"[1-9]\d{0,2}\.000", text):
            small, large = text[:-4], text.replace(".", "")
            raise self.build_error(node, t"{text} may be {small} or {large}. Write it without the decimal point.")
        with suppress(ValueError):
            if not math.isfinite(float(text.lstrip("+-").removeprefix(".") if text[-1:].isalpha() else text)):
                excerpt = text[:20]
                raise self.build_error(node, t"{excerpt} is not a finite number.")

    def _read_setting_text(self, node: yaml.ScalarNode) -> str:
        """Return the text of `node` with variables substituted.

        Confusable characters are stripped or rejected, because in a name, path or key they cause obscure failures
        later.
        """
        text: str = node.value
        if not node.style:
            text = text.strip(f" {SPECIAL_SPACES}{INVISIBLE_CHARACTERS}")
            if has_typographic_quotes(text):
                raise self.build_error(node, t"the quotes would be part of the value.", describe_confusable(text[0]))
        invalid = _UNSUPPORTED_VARIABLE.search(text)
        unbraced = re.fullmatch(r"\$([A-Z]\w*)", text)
        if not invalid and unbraced and self.variables and self.variables(unbraced[1]):
            invalid = unbraced
        if invalid:
            name = invalid[invalid.lastindex or 0]
            raise self.build_error(node, t"a variable is written ${{{name}}}; no other syntax is supported.")
        return _VARIABLE.sub(lambda match: self._resolve_variable(node, match[1]), text)

    def _resolve_variable(self, node: yaml.Node, name: str) -> str:
        value = self.variables(name) if self.variables else None
        if value is None:
            raise self.build_error(node, t"${{{name}}} is set neither in the environment nor in .env.")
        return value


def _select_type(type_info: types.Type, node: yaml.Node) -> types.Type:
    """Strip annotations from `type_info`, and select the member of a union that matches the kind of `node`."""
    if isinstance(type_info, types.Metadata):
        return _select_type(type_info.type, node)
    if not isinstance(type_info, types.UnionType):
        return type_info
    members = [_select_type(member, node) for member in type_info.types if not isinstance(member, types.NoneType)]
    mappings = [member for member in members if isinstance(member, types.StructType | types.DictType)]
    lists = [member for member in members if isinstance(member, types.CollectionType)]
    scalars = [member for member in members if member not in mappings and member not in lists]
    candidates: list[Any] = scalars
    if isinstance(node, yaml.CollectionNode):
        candidates = mappings if isinstance(node, yaml.MappingNode) else lists
    elif len(scalars) == 2 and isinstance(scalars[0], _NUMBER_TYPES) and isinstance(scalars[1], types.LiteralType):
        candidates = [scalars[node.value.lower() in scalars[1].values]]  # a number, or a word such as auto
    return candidates[0] if len(candidates) == 1 else _ANY


def _is_nullable(type_info: types.Type) -> bool:
    if isinstance(type_info, types.Metadata):
        return _is_nullable(type_info.type)
    return isinstance(type_info, types.UnionType) and type_info.includes_none


def _resolve_declared_type(type_info: types.Type, parent: yaml.MappingNode) -> types.Type:
    if not (isinstance(type_info, types.Metadata) and type_info.extra == AS_DECLARED.extra):
        return type_info
    type_name = next((str(value.value).lower() for key, value in parent.value if key.value == "type"), "")
    scalar_type = _DECLARED_TYPES.get(type_name, _ANY)
    return types.ListType(scalar_type) if isinstance(type_info.type, types.CollectionType) else scalar_type
