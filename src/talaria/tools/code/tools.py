"""The `execute_code` tool."""

import asyncio
import json
import shlex
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from talaria.core.errors import ToolError
from talaria.core.events import Need
from talaria.core.text import replace_surrogates, wrap_untrusted
from talaria.core.tools import Effects, Result, tool
from talaria.policy.grants import resolve_grants
from talaria.runtime.scope import Context
from talaria.sandbox.detection import is_sandboxed
from talaria.sandbox.launcher import LaunchSpec
from talaria.sandbox.process import Process
from talaria.tools.terminal.connections import ConnectionGate
from talaria.tools.terminal.output import OutputBuffer

HARNESS_PATH = Path(__file__).with_name("harness.py")
MAX_CALLS = 2_000
DEFAULT_TIMEOUT_SECONDS = 300
MAX_TIMEOUT_SECONDS = 86_400
_UNAVAILABLE_TOOLS = frozenset({"execute_code", "delegate_task", "subagents", "workflow"})  # they outlive a script


class _CallRequest(Struct):
    tool: str
    positional: list[Any]
    named: dict[str, Any]


def _get_effects(ctx: Context, code: str, timeout: float) -> Effects:
    """Return the effects that running `code` with the terminal tool would have."""
    from talaria.policy.shell_effects import infer_effects

    if not code.strip() or "\0" in code or not 0 < timeout <= MAX_TIMEOUT_SECONDS:
        raise ToolError(
            f"Give code without NUL characters, and a timeout of up to {MAX_TIMEOUT_SECONDS} s.", "arguments"
        )
    runtime = ctx.runtime
    inferred_effects = infer_effects(f"python3 -c {shlex.quote(code)}", ctx.workspace, runtime.home.environ)
    is_read_only = runtime.policy.is_read_only(ctx.scope.rights) and is_sandboxed(runtime.settings.terminal)
    return Effects(needs=tuple(inferred_effects.needs), read_only=is_read_only)


@tool(effects=_get_effects)
async def execute_code(ctx: Context, code: str, timeout: float = DEFAULT_TIMEOUT_SECONDS) -> Result:
    """Run Python in the sandbox, for many tool calls whose results you need not all see. You get what it prints.
    tools.NAME(...) calls any tool, such as tools.terminal(command="ls"): it returns the text that you would see,
    or raises ToolError. A call that needs approval is refused. For a file's raw text, use open()."""
    launcher = ctx.runtime.launcher
    needs = [need for need in ctx.needs if need != Need("network")]
    read_only = ctx.runtime.policy.is_read_only(ctx.scope.rights)
    gate = ConnectionGate(ctx, can_ask=False)
    launch_spec = LaunchSpec(
        [sys.executable, "-I", "-B", "-u", "-X", "utf8", str(HARNESS_PATH)],
        ctx.workspace,
        grants=resolve_grants(launcher.get_path_permissions(ctx.workspace), needs, read_only=read_only),
        readable_paths=(HARNESS_PATH,),
        stdin=True,
        stderr=True,
        network_access=gate.access,
    )
    script = _ScriptRun(
        ctx,
        await launcher.start(launch_spec),
        OutputBuffer(launcher.get_path_permissions(ctx.workspace).temp_directory, ()),
    )
    try:
        error_message = await script.run(code, timeout)
    except asyncio.CancelledError:
        text = script.format_result("interrupted")
        source = script.untrusted or await gate.find_untrusted_source(code)
        ctx.save_partial_output(wrap_untrusted(text, source) if source else text)
        raise
    refusal_notes, hint = gate.drain_refusals()
    return Result(
        script.format_result(error_message),
        bool(error_message),
        untrusted=script.untrusted or await gate.find_untrusted_source(code),
        hint=hint,
        refused=bool(error_message and refusal_notes),
    ).append_note("\n".join(f"[{note}]" for note in refusal_notes))


class _ScriptRun:
    def __init__(self, ctx: Context, process: Process, output: OutputBuffer) -> None:
        self._ctx = ctx
        self._process = process
        self._output = output
        self._call_counts: Counter[str] = Counter()
        self._failure_count = 0
        self.untrusted = ""

    async def run(self, code: str, timeout: float) -> str:
        """Run `code` for at most `timeout` seconds, then stop all its processes. Return an error message, or ""."""
        process = self._process
        reader_task = asyncio.create_task(self._read_output())
        try:
            async with asyncio.timeout(timeout):
                self._send_message(code)
                await self._serve_calls()
                exit_code = await process.wait()
            return process.exceeded_limit or (f"exit code {exit_code}" if exit_code else "")
        except TimeoutError:
            return f"stopped after {timeout:g} s; give a longer timeout"
        except ToolError as error:
            return f"stopped: {error}"
        finally:
            await process.stop()
            await asyncio.wait([reader_task], timeout=2)
            process.close()

    def format_result(self, error_message: str) -> str:
        """Return the script's output and the call counts, which expose failures that the script caught."""
        printed = self._output.drain_text(final=True).rstrip("\n") or "[it printed nothing]"
        self._output.close()
        calls = ", ".join(f"{name} ×{count}" for name, count in self._call_counts.most_common(20))
        if calls and self._failure_count:
            calls += f"; {self._failure_count} failed"
        notes = (calls and f"calls: {calls}", error_message)
        return "\n".join([printed, *(f"[{note}]" for note in notes if note)])

    async def _read_output(self) -> None:
        assert self._process.stderr
        while data := await self._process.stderr.read(2**18):
            self._output.append_bytes(data)

    async def _serve_calls(self) -> None:
        while True:
            try:
                if not (line := await self._process.stdout.readline()):
                    return
                request = msgspec.convert(
                    json.loads(replace_surrogates(json.dumps(json.loads(line), ensure_ascii=False))), _CallRequest
                )
            except ValueError, RecursionError:
                raise ToolError("a call was over 16 MiB, or could not be read") from None
            if self._call_counts.total() >= MAX_CALLS:
                raise ToolError(f"a script may make {MAX_CALLS:,} calls")
            failed, text = await self._call_tool(request)
            self._call_counts[request.tool[:64]] += 1
            self._failure_count += failed
            self._send_message((failed, text))

    async def _call_tool(self, request: _CallRequest) -> tuple[bool, str]:
        try:
            if request.tool in _UNAVAILABLE_TOOLS:
                raise ToolError(f"{request.tool} cannot be called from a script. Call it directly.")
            parameter_names = list(
                self._ctx.tool_executor.registry.get_tool(request.tool).spec.parameters.get("properties", ())
            )
            positional_arguments = dict(zip(parameter_names, request.positional, strict=False))
            if (
                len(positional_arguments) < len(request.positional)
                or positional_arguments.keys() & request.named.keys()
            ):
                raise ToolError(f"{request.tool} takes each of these once: {', '.join(parameter_names)}")
        except ToolError as error:
            return True, str(error)
        finished, text = await self._ctx.use(request.tool, positional_arguments | request.named)
        self.untrusted = self.untrusted or finished.untrusted
        return bool(finished.error), text

    def _send_message(self, value: object) -> None:
        stdin = self._process.stdin
        assert stdin
        if stdin.transport.get_write_buffer_size():
            raise ToolError("it made a call without reading the last result")
        stdin.write(json.dumps(value).encode() + b"\n")
