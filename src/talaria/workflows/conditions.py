"""Finds the conditions of a workflow that do not fit the types of their operands, or that can never hold."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from talaria.core.i18n import Message, join_messages, lazy_gettext
from talaria.core.text import truncate_line
from talaria.workflows import expressions
from talaria.workflows.comparisons import ORDERINGS, compare_values
from talaria.workflows.schema import Workflow, WorkflowStep
from talaria.workflows.value_types import StaticType, infer_body_type, infer_root_types, infer_type
from talaria.workflows.values import find_boolean, format_choices, parse_number

_TYPE_LABELS = {
    "string": lazy_gettext(t"text"),
    "integer": lazy_gettext(t"a number"),
    "number": lazy_gettext(t"a number"),
    "boolean": lazy_gettext(t"yes or no"),
    "array": lazy_gettext(t"a list"),
    "object": lazy_gettext(t"a record"),
}
_BOOLEAN_ANSWER = "answer: {type: boolean}"
_NUMBER_ANSWER = "answer: {type: number}"
_CHOICE_ANSWER = "answer: {type: string, enum: [A, B]}"


@dataclass(frozen=True)
class ConditionError:
    reason: Message  # in terms that also apply to the editor's controls
    yaml_examples: tuple[str, ...] = ()  # alternative corrections
    is_runnable: bool = False  # at run time, `comparisons` either evaluates it as intended or fails the step

    def describe(self) -> Message:
        examples = " | ".join(f"`{example}`" for example in self.yaml_examples)
        return join_messages(" ", [self.reason, t"In YAML: {examples}." if examples else ""])


@dataclass(frozen=True)
class _Operand:
    node: ast.expr
    type: StaticType

    @property
    def source(self) -> str:
        """The operand's text, without an enclosing call of `lower`."""
        match self.node:
            case ast.Call(ast.Name("lower"), [argument]):
                return truncate_line(ast.unparse(argument), 200)
        return truncate_line(ast.unparse(self.node), 200)


def find_condition_errors(workflow: Workflow) -> Iterator[tuple[WorkflowStep | None, str, ConditionError]]:
    """Yield the step (None for `result`), the field and the error. Expressions that do not parse are skipped."""
    variables = infer_root_types(workflow)
    yield from _check_steps(workflow.steps, variables)
    for text in expressions.find_placeholders(workflow.result):
        yield from ((None, "result", error) for error in _check_expression(text, "result", variables))


def _check_steps(
    steps: Sequence[WorkflowStep], variables: Mapping[str, StaticType]
) -> Iterator[tuple[WorkflowStep, str, ConditionError]]:
    for step in steps:
        body_variables = dict(variables)
        if step.for_each:
            body_variables |= {"item": StaticType(), "index": StaticType("integer")}
            with suppress(ValueError):
                body_variables["item"] = infer_type(expressions.parse_expression(step.for_each), variables).item_type
        output_type = infer_body_type(step)
        # An `expect` that does not hold fails the step, so it may compare free text.
        output_variables = body_variables | {"output": StaticType() if step.has_free_text else output_type}
        templates = {"prompt": step.prompt, "run": step.run, "approval": step.approval, "with": step.arguments}
        checks = [
            ("when", step.when, variables),
            ("for_each", step.for_each, variables),
            ("expect", step.expect, output_variables),
            *(("check", text, output_variables) for text in expressions.find_placeholders(step.check)),
            *(
                (field, text, body_variables)
                for field, template in templates.items()
                for text in expressions.find_placeholders(template)
            ),
        ]
        for field, text, visible_variables in checks:
            if text:
                yield from ((step, field, error) for error in _check_expression(text, field, visible_variables))
        yield from _check_steps(step.parallel + step.steps, body_variables)


def _check_expression(text: str, field: str, variables: Mapping[str, StaticType]) -> Iterator[ConditionError]:
    def create_operand(node: ast.expr) -> _Operand:
        return _Operand(node, infer_type(node, variables))

    def check_condition(node: ast.expr) -> Iterator[ConditionError]:
        for operand in node.values if isinstance(node, ast.BoolOp) else ():
            yield from check_condition(operand)
        yield from _check_truth_value(create_operand(node))

    try:
        tree = expressions.parse_expression(text)
    except ValueError:
        return
    if field in ("when", "expect"):
        yield from check_condition(tree)
    elif field == "for_each" and (items := create_operand(tree)).type.name not in ("array", "null", "unknown"):
        source, label = items.source, _TYPE_LABELS[items.type.name]
        reason = lazy_gettext(t"{source} is {label}, and a step can repeat only for a list.")
        yield ConditionError(reason, (f"lines({source})",) if items.type.name == "string" else ())
    for node in ast.walk(tree):
        match node:
            case ast.UnaryOp(ast.Not(), test) | ast.IfExp(test):
                yield from check_condition(test)
            case ast.Call(ast.Name(function), [argument]):
                yield from _check_call(function, create_operand(argument))
            case ast.Compare(first, operators, others):
                operands = [create_operand(operand) for operand in (first, *others)]
                for index, comparison in enumerate(operators):
                    yield from _check_comparison(type(comparison), operands[index], operands[index + 1])


def _build_type_error(operand: _Operand, *yaml_examples: str, is_runnable: bool = False) -> ConditionError:
    source, label = operand.source, _TYPE_LABELS[operand.type.name]
    reason = lazy_gettext(t"{source} is {label}, and this test does not fit it. Choose another test.")
    return ConditionError(reason, yaml_examples, is_runnable)


def _build_boolean_text_error(operand: _Operand) -> ConditionError:
    source = operand.source
    if operand.type.choices:
        choices = format_choices(operand.type.choices)
        reason = lazy_gettext(t"{source} is a choice, not yes or no. Compare it with one of: {choices}.")
        return ConditionError(reason, (f"{source} == {operand.type.choices[0]!r}",), is_runnable=True)
    reason = lazy_gettext(
        t"{source} is free text, not yes or no. Change its type to yes or no, or test whether it is empty."
    )
    declaration = _BOOLEAN_ANSWER if operand.type.is_free_text else "type: boolean"
    declarations = (declaration,) if operand.type.is_free_text or source.startswith("inputs.") else ()
    return ConditionError(reason, (*declarations, f"len({source}) > 0"), is_runnable=True)


def _check_truth_value(operand: _Operand) -> Iterator[ConditionError]:
    type_ = operand.type
    if type_.name == "string":
        yield _build_type_error(operand) if type_.is_literal else _build_boolean_text_error(operand)
    elif type_.item_type.name == "boolean" or type_.item_type.is_free_text:  # a list of "no" would be true
        yield _build_type_error(operand, f"true in {operand.source}", f"len({operand.source}) > 0")
    elif names := [name for name, field_type in type_.fields.items() if field_type.name == "boolean"]:
        yield _build_type_error(operand, f"{operand.source}.{names[0]} == true")


def _check_call(function: str, argument: _Operand) -> Iterator[ConditionError]:
    type_ = argument.type
    if function == "number" and type_.name == "string" and type_.choices:
        yield from _check_numbers(argument)
    elif function == "number" and type_.name in ("array", "object"):
        yield _build_type_error(argument, f"len({argument.source})")
    elif function == "len" and (type_.is_numeric or type_.name == "boolean"):
        yield _build_type_error(argument)
    elif (function, type_.name) in (("number", "boolean"), ("lines", "array")) or (
        function == "lower" and type_.is_numeric
    ):
        yield _build_type_error(argument, is_runnable=True)


def _check_numbers(operand: _Operand) -> Iterator[ConditionError]:
    """Check that each possible value of the string `operand` spells a number."""
    try:
        for choice in operand.type.choices:
            parse_number(str(choice))
    except ValueError as error:
        if not operand.type.is_literal:
            yield _build_type_error(operand)
        else:
            yield ConditionError(join_messages("", [error if choice else t"Enter the number to compare with."]))


def _check_comparison(comparison: type[ast.AST], left: _Operand, right: _Operand) -> Iterator[ConditionError]:
    if comparison in (ast.In, ast.NotIn):
        yield from _check_membership(left, right)
        return
    subject, value = (right, left) if left.type.is_literal else (left, right)
    is_ordering = comparison in ORDERINGS
    names = {subject.type.name, value.type.name}
    if "null" in names:
        if is_ordering:
            yield ConditionError(lazy_gettext(t"Enter the number to compare with."))
    elif "unknown" in names:
        if is_ordering and value.type.is_literal:
            yield from _check_amount(value)
    elif is_ordering and names & {"boolean", "array", "object"}:
        operand = value if subject.type.is_numeric else subject
        yield _build_type_error(operand, *([f"len({operand.source})"] if operand.type.name == "array" else []))
    elif subject.type.is_numeric and value.type.name == "string" and value.type.is_literal:
        yield from list(_check_numbers(value)) or _check_possible(comparison, left, right)
    elif len(names) > 1 and names != {"integer", "number"}:
        yield _build_mismatch_error(subject, value)
    elif subject.type.name == "string" and is_ordering:
        if value.type.is_literal:  # as text, "10" is less than "9"
            is_number = not any(_check_numbers(value))
            yield from [_build_type_error(subject, f"number({subject.source})")] if is_number else _check_amount(value)
    elif subject.type.is_free_text and value.type.is_literal and value.type.choices != ("",):
        if find_boolean(value.type.choices[0]) is not None:
            yield _build_boolean_text_error(subject)
        else:
            source = subject.source
            reason = lazy_gettext(t"{source} is free text, whose wording varies. Change its type to a choice.")
            yield ConditionError(reason, (_CHOICE_ANSWER,), is_runnable=True)
    else:
        yield from _check_possible(comparison, left, right)


def _check_amount(literal: _Operand) -> Iterator[ConditionError]:
    """Reject an amount such as "$100" or "1,000" in an ordering. Other text, such as a date, is ordered as text."""
    text = literal.type.choices[0] if literal.type.choices else None
    if isinstance(text, str) and expressions.AMOUNT_PATTERN.fullmatch(text):
        yield from _check_numbers(literal)


def _build_mismatch_error(subject: _Operand, value: _Operand) -> ConditionError:
    """Return the error for the comparison of two operands of different types."""
    if value.type.name == "string" and not value.type.is_literal:
        subject, value = value, subject
    source = subject.source
    if subject.type.name == "boolean":
        literal = value.type.choices[0] if value.type.is_literal and value.type.choices else ""
        boolean = find_boolean(str(literal))
        reason = lazy_gettext(t"{source} is yes or no, so it cannot equal {value.source}. Use “is yes” or “is no”.")
        return ConditionError(reason, (f"{source} == {'false' if boolean is False else 'true'}",), boolean is not None)
    if subject.type.name == "string" and value.type.name == "boolean":
        return _build_boolean_text_error(subject)
    if subject.type.name == "string" and value.type.is_numeric:
        reason = lazy_gettext(t"{source} is text, not a number. Change its type to a number, or choose another test.")
        examples = (*([_NUMBER_ANSWER] if subject.type.is_free_text else []), f"number({source})")
        return ConditionError(reason, examples, is_runnable=True)
    return _build_type_error(subject)


def _check_membership(item: _Operand, container: _Operand) -> Iterator[ConditionError]:
    type_ = container.type
    if type_.is_numeric or type_.name == "boolean":
        yield _build_type_error(container)
    elif isinstance(container.node, ast.List):
        for node, element_type in zip(container.node.elts, type_.items, strict=True):
            yield from _check_comparison(ast.Eq, item, _Operand(node, element_type))
    elif not item.type.is_literal or not item.type.choices:
        return
    elif item.type.choices == ("",) and type_.name == "string":
        yield ConditionError(lazy_gettext(t"Enter the text to look for."), is_runnable=True)
    elif type_.name == "array":
        yield from _check_comparison(ast.Eq, _Operand(container.node, type_.item_type), item)
    elif type_.name == "object" and type_.fields and item.type.choices[0] not in type_.fields:
        yield _build_type_error(container)
    elif type_.name == "string":
        if item.type.name != "string":
            yield _build_type_error(container)
        else:
            yield from _check_possible(ast.In, item, container)


def _check_possible(comparison: type[ast.AST], left: _Operand, right: _Operand) -> Iterator[ConditionError]:
    """Check that some value of one operand satisfies `comparison` with the other, if the other is a literal."""
    subject, value = (right, left) if left.type.is_literal else (left, right)
    if subject.type.is_literal or not value.type.is_literal or not value.type.choices:
        return
    source, literal = subject.source, value.type.choices[0]
    comparison = ast.Eq if comparison is ast.NotEq else comparison
    if subject.type.choices:
        with suppress(ValueError, TypeError):  # choices of the wrong type are reported for their declaration
            pairs = [(first, second) for first in left.type.choices for second in right.type.choices]
            if not any(compare_values(comparison, *pair) for pair in pairs):
                choices = format_choices(subject.type.choices)
                yield ConditionError(
                    lazy_gettext(t"{value.source} matches none of the choices of {source}. Choose from: {choices}.")
                )
    elif comparison is ast.Eq and subject.type.name == "integer":
        number = parse_number(literal) if isinstance(literal, str) else literal
        if not number.is_integer():
            yield ConditionError(lazy_gettext(t"{source} is a whole number, so it never equals {value.source}."))
