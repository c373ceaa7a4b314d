"""Static validation of a workflow, before it runs."""

import keyword
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct

from talaria.config import typed_yaml
from talaria.core.errors import TalariaError, UsageError
from talaria.core.i18n import Message, TextSource, join_messages, lazy_gettext, lazy_ngettext
from talaria.core.text import format_suggestion
from talaria.runtime.runtime import Runtime
from talaria.skills.manifest import ValueSpec
from talaria.skills.service import SkillService
from talaria.workflows import expressions, quoting
from talaria.workflows.conditions import ConditionError, find_condition_errors
from talaria.workflows.schema import STEP_KINDS, Workflow, WorkflowStep, walk_steps
from talaria.workflows.values import convert_values, normalize_text

MAX_CHARS = 1_000_000
MAX_STEPS = 1_000
MAX_DEPTH = 8
_MAX_REPORTED_ERRORS = 20
_ACTION_FIELDS = ("outputs", "expect", "check", "retries", "retry_delay", "timeout")
_MODEL_FIELDS = ("answer", "model", "provider", "tools", "max_steps")
_FIELDS_BY_KIND = {  # the fields that each kind allows, in addition to `_COMMON_FIELDS`
    "prompt": (*_ACTION_FIELDS, *_MODEL_FIELDS),
    "skill": (*_ACTION_FIELDS, *_MODEL_FIELDS, "prompt"),
    "code skill": (*_ACTION_FIELDS, "arguments"),
    "tool": (*_ACTION_FIELDS, "arguments"),
    "run": _ACTION_FIELDS,
    "approval": ("timeout",),
}
_COMMON_FIELDS = ("id", "description", "when", "for_each", "concurrency", "optional")
_STEP_RESULT_FIELDS = ("output", "ok", "status", "error")
_INTERNAL_TOOLS = ("run_workflow", "pursue_goal", "goal_notes")
VisibleSteps = Mapping[str, WorkflowStep]


class WorkflowIssue(Struct, frozen=True):
    """One validation error. `step` is empty for a top-level field, and `line` is 0 if it is unknown."""

    step: str
    line: int
    field: str
    reason: Message
    condition: ConditionError | None = None  # set if the issue is a type error in a condition

    def describe(self, source: str) -> Message:
        line, step = self.line, self.step
        subject = join_messages(", ", [t"step {step}" if step else "", self.field])
        return join_messages(": ", [t"{source}, line {line}" if line else source, subject, self.reason])


class InvalidWorkflowError(UsageError):
    """The workflow `source` was parsed, but has `issues`."""

    def __init__(self, source: str, issues: Sequence[WorkflowIssue]) -> None:
        lines = [issue.describe(source) for issue in issues[:_MAX_REPORTED_ERRORS]]
        if (count := len(issues) - len(lines)) > 0:
            lines.append(lazy_gettext(t"and {count} more."))
        super().__init__(join_messages("\n", lines))
        self.issues = issues


def validate_workflow(runtime: Runtime, text: str, source: str, workspace: Path, *, strict: bool = True) -> Workflow:
    """Parse and validate `text`. Raise `UsageError` with one line for each error, prefixed with `source`.

    Unless `strict`, accept the conditions that `ConditionError.is_runnable` marks, so that a stored file still runs.
    """
    if len(text) > MAX_CHARS:
        raise UsageError(t"{source} is longer than {MAX_CHARS:,} characters.")
    workflow = typed_yaml.parse_yaml(text, Workflow, source)
    step_count = sum(1 for _ in walk_steps(workflow.steps))
    if not 0 < step_count <= MAX_STEPS:
        raise UsageError(
            lazy_ngettext(
                t"{source} has {step_count:,} step. A workflow has 1 to {MAX_STEPS:,}.",
                t"{source} has {step_count:,} steps. A workflow has 1 to {MAX_STEPS:,}.",
                step_count,
            )
        )
    if issues := _WorkflowValidator(runtime, workflow, text, workspace).find_issues(strict):
        raise InvalidWorkflowError(source, issues)
    return workflow


class _WorkflowValidator:
    def __init__(self, runtime: Runtime, workflow: Workflow, text: str, workspace: Path) -> None:
        self._runtime = runtime
        self._workflow = workflow
        self._text = text
        self._workspace = workspace
        self._toolsets = {
            name: toolset
            for toolset in runtime.list_toolsets()
            for name in toolset.tools
            if name not in _INTERNAL_TOOLS
        }
        self._id_counts = Counter(step.id for step in walk_steps(workflow.steps))
        self._issues: dict[tuple[str, str, str], WorkflowIssue] = {}  # the key removes duplicates

    def find_issues(self, strict: bool) -> list[WorkflowIssue]:
        with self._collect_error("inputs"):
            _check_values(self._workflow.inputs, is_input=True)
        visible_steps = self._check_sequence(self._workflow.steps, {}, (), 1)
        with self._collect_error("result"):
            self._check_template(self._workflow.result, visible_steps, ())
        for step, field, error in find_condition_errors(self._workflow):
            if strict or not error.is_runnable:
                self._add_issue(field, step, error.describe(), error)
        return list(self._issues.values())

    @contextmanager
    def _collect_error(self, field: str, step: WorkflowStep | None = None) -> Iterator[None]:
        """Record an error that the block raises, with the line number of `step` or of the top-level `field`."""
        try:
            yield
        except (ValueError, TalariaError) as error:
            self._add_issue(field, step, join_messages("", [error, "" if str(error)[-1:] in ".?" else "."]))

    def _add_issue(
        self, field: str, step: WorkflowStep | None, reason: Message, condition: ConditionError | None = None
    ) -> None:
        pattern = rf"""\bid["']?:\s*["']?{re.escape(step.id)}(?![\w-])""" if step else rf"(?m)^{field}:"
        match = re.search(pattern, self._text)
        line = self._text.count("\n", 0, match.start()) + 1 if match else 0
        issue = WorkflowIssue(step.id if step else "", line, field, reason, condition)
        self._issues[issue.step, field, str(reason)] = issue

    def _check_sequence(
        self, steps: Sequence[WorkflowStep], visible_steps: VisibleSteps, local_names: tuple[str, ...], depth: int
    ) -> VisibleSteps:
        for step in steps:
            visible_steps = self._check_step(step, visible_steps, local_names, depth)
        return visible_steps

    def _check_step(
        self, step: WorkflowStep, visible_steps: VisibleSteps, local_names: tuple[str, ...], depth: int
    ) -> VisibleSteps:
        """Check `step`, and return the steps whose results are visible after it."""
        with self._collect_error("", step):
            self._check_structure(step, depth)
        for field in ("when", "for_each"):
            if getattr(step, field):
                with self._collect_error(field, step):
                    self._check_expression(getattr(step, field), visible_steps, local_names)
        local_names = (*local_names, "item", "index") if step.for_each else local_names
        result_names = (*local_names, "output")
        checks: dict[str, Callable[[], object]] = {
            "prompt": lambda: self._check_template(step.prompt, visible_steps, local_names),
            "approval": lambda: self._check_template(step.approval, visible_steps, local_names),
            "model": lambda: self._check_template([step.model, step.provider], visible_steps, local_names),
            "with": lambda: self._check_template(step.arguments, visible_steps, local_names),
            "run": lambda: self._check_command(step.run, visible_steps, local_names),
            "check": lambda: self._check_command(step.check, visible_steps, result_names, step),
            "expect": lambda: self._check_expression(step.expect, visible_steps, result_names, step),
            "outputs": lambda: _check_values(step.outputs),
            "answer": lambda: _check_answer(step),
            "tool": lambda: self._check_tool_step(step),
            "tools": lambda: self._check_tool_names(step.tools or ()),
            "skill": lambda: self._check_skill_step(step),
        }
        special_values = {"with": step.arguments, "model": step.model or step.provider}
        for field, check in checks.items():
            if special_values[field] if field in special_values else getattr(step, field):
                with self._collect_error(field, step):
                    check()
        visible_with_nested = dict(self._check_sequence(step.steps, visible_steps, local_names, depth + 1))
        for branch in step.parallel:
            visible_with_nested |= self._check_step(branch, visible_steps, local_names, depth + 1)
        return {**(visible_steps if step.for_each else visible_with_nested), step.id: step}

    def _check_structure(self, step: WorkflowStep, depth: int) -> None:
        _check_name(step.id)
        if self._id_counts[step.id] > 1:
            raise ValueError(lazy_gettext(t"two steps have this id"))
        if depth > MAX_DEPTH:
            raise ValueError(lazy_gettext(t"steps nest at most {MAX_DEPTH} deep"))
        kinds = [kind for kind in STEP_KINDS if getattr(step, kind) and not (kind == "prompt" and step.skill)]
        if len(kinds) != 1:
            valid = ", ".join(STEP_KINDS)
            if not kinds:
                raise ValueError(lazy_gettext(t"it needs exactly one of {valid}; it has none"))
            others, last = ", ".join(kinds[:-1]), kinds[-1]
            raise ValueError(lazy_gettext(t"it needs exactly one of {valid}; it has {others} and {last}"))
        kind = "code skill" if step.skill and not step.prompt else step.kind
        default_step = WorkflowStep("")
        allowed = (*_COMMON_FIELDS, step.kind, *_FIELDS_BY_KIND.get(kind, ()))
        for name in step.__struct_fields__:
            if name not in allowed and getattr(step, name) != getattr(default_step, name):
                field = name.replace("arguments", "with")
                if kind == "code skill":
                    raise ValueError(lazy_gettext(t"`{field}` does nothing for a skill without a prompt"))
                raise ValueError(lazy_gettext(t"`{field}` does nothing for `{kind}`"))
        if step.concurrency > 1 and not step.for_each:
            raise ValueError(lazy_gettext(t"`concurrency` needs `for_each`"))
        if step.retry_delay and not step.retries:
            raise ValueError(lazy_gettext(t"`retry_delay` needs `retries`"))

    def _check_tool_names(self, names: Sequence[str]) -> None:
        valid = [*self._toolsets, *(toolset.name for toolset in self._toolsets.values())]
        if unknown := [name for name in names if name not in valid]:
            raise ValueError(
                lazy_gettext(t"there is no tool or toolset {unknown[0]!r}. {format_suggestion(unknown[0], valid)}")
            )

    def _check_tool_step(self, step: WorkflowStep) -> None:
        if step.tool not in self._toolsets:
            raise ValueError(
                lazy_gettext(t"there is no tool {step.tool!r}. {format_suggestion(step.tool, self._toolsets)}")
            )
        tool = self._toolsets[step.tool].load(step.tool)
        schema = tool.spec.parameters
        parameters = schema.get("properties", {})
        if tool.schema is None and (unknown := [name for name in step.arguments if name not in parameters]):
            raise ValueError(
                lazy_gettext(t"{step.tool} has no argument {unknown[0]!r}. {format_suggestion(unknown[0], parameters)}")
            )
        if missing := [name for name in schema.get("required", ()) if name not in step.arguments]:
            raise ValueError(lazy_gettext(t"{step.tool} needs {missing[0]!r} under `with`"))
        quoting.check_arguments(step.tool, step.arguments)

    def _check_skill_step(self, step: WorkflowStep) -> None:
        if not SkillService.of(self._runtime).library.get(step.skill, self._workspace).code and not step.prompt:
            raise ValueError(lazy_gettext(t"{step.skill} is instructions for a model, so the step needs a `prompt`"))

    def _check_command(
        self,
        command: str,
        visible_steps: VisibleSteps,
        local_names: tuple[str, ...],
        current_step: WorkflowStep | None = None,
    ) -> None:
        self._check_template(command, visible_steps, local_names, current_step)
        quoting.check_command(command)

    def _check_template(
        self,
        value: object,
        visible_steps: VisibleSteps,
        local_names: tuple[str, ...],
        current_step: WorkflowStep | None = None,
    ) -> None:
        if isinstance(value, str) and "{{" in expressions.PLACEHOLDER.sub("", re.sub(r"""(["'])\{\{\1""", "", value)):
            braces, example = "{{", '{{ "{" }}{'
            raise ValueError(lazy_gettext(t"a {braces} is not closed. For the braces themselves, write {example}"))
        for expression in expressions.find_placeholders(value):
            self._check_expression(expression, visible_steps, local_names, current_step)

    def _check_expression(
        self,
        text: str,
        visible_steps: VisibleSteps,
        local_names: tuple[str, ...],
        current_step: WorkflowStep | None = None,
    ) -> None:
        for root, *path in expressions.find_references(expressions.parse_expression(text)):
            _check_choice(root, ("inputs", "steps", *local_names), t"there is no name {root!r}.")
            if root == "inputs" and path:
                _check_choice(path[0], tuple(self._workflow.inputs), t"there is no input {path[0]!r}.")
            elif root == "output" and path and current_step:
                _check_output_name(current_step, path[0])
            elif root == "steps":
                self._check_step_reference(path, visible_steps)

    def _check_step_reference(self, path: list[str], visible_steps: VisibleSteps) -> None:
        if len(path) < 2:
            raise ValueError(
                lazy_gettext(t"write steps.ID.PART, where the part is one of {', '.join(_STEP_RESULT_FIELDS)}")
            )
        if path[0] in self._id_counts and path[0] not in visible_steps:
            raise ValueError(
                lazy_gettext(t"{path[0]} has no result here: it runs later, beside this step, or inside a for_each")
            )
        _check_choice(path[0], tuple(visible_steps), t"there is no step {path[0]!r}.")
        _check_choice(path[1], _STEP_RESULT_FIELDS, t"there is no part {path[1]!r}.")
        if path[1] == "output" and path[2:]:
            _check_output_name(visible_steps[path[0]], path[2])


def _check_output_name(step: WorkflowStep, name: str) -> None:
    nested_ids = (nested_step.id for nested_step in step.parallel + step.steps)
    _check_choice(name, (*step.outputs, *nested_ids), t"there is no output of {step.id} named {name!r}.")


def _check_choice(name: str, choices: tuple[str, ...], reason: TextSource) -> None:
    if name not in choices:
        raise ValueError(join_messages(" ", [reason, format_suggestion(name, choices)]))


def _check_name(name: str) -> None:
    if keyword.iskeyword(name):
        raise ValueError(lazy_gettext(t"{name!r} is a reserved word; choose another name"))
    if not name.isidentifier() or len(name) > 64:
        raise ValueError(lazy_gettext(t"{name!r} must be up to 64 letters, digits and _, and not start with a digit"))


def _check_values(values: Mapping[str, ValueSpec], *, is_input: bool = False) -> None:
    for name, value in values.items():
        _check_name(name)
        if value.default is not None:
            convert_values({}, {name: value}, multiline=is_input)


def _check_answer(step: WorkflowStep) -> None:
    if not (spec := step.answer):
        return
    if step.outputs or spec.type == "object":
        raise ValueError(lazy_gettext(t"use `answer` for one value or `outputs` for several named ones, not both"))
    if spec.default is not None or not spec.required:
        raise ValueError(lazy_gettext(t"an answer is always required, and has no default"))
    if spec.enum and spec.type in ("boolean", "array"):
        raise ValueError(lazy_gettext(t"only text and numbers can have choices"))
    choices = {normalize_text(str(choice)) for choice in spec.enum}
    if (spec.enum or spec.type == "string") and (len(choices) < max(len(spec.enum), 2) or "" in choices):
        raise ValueError(lazy_gettext(t"list at least two choices, each of them once"))
    for choice in spec.enum:
        convert_values({"enum": choice}, {"enum": spec}, multiline=False)
