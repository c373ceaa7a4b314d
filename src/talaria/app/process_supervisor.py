"""The entry point of a kept process's supervisor. It reads a `SupervisorSpec` from stdin, and detaches."""

import asyncio
import os
import pickle
import sys
from dataclasses import replace

from msgspec import structs

from talaria.app.factory import DEFAULT_PARTS
from talaria.core.errors import TalariaError
from talaria.runtime.runtime import Runtime
from talaria.tools.terminal.kept.startup import READY_MESSAGE, SupervisorSpec
from talaria.tools.terminal.kept.supervisor import KeptProcessSupervisor


async def _run_supervisor(spec: SupervisorSpec, stop_fifo_fd: int) -> None:
    agent_settings = structs.replace(spec.settings.agent, disabled_tools=(), loaded_tools=())
    settings = structs.replace(spec.settings, plugins=(), agent=agent_settings)
    async with Runtime(spec.home, replace(DEFAULT_PARTS, built_in_features=()), settings=settings) as runtime:
        supervisor = KeptProcessSupervisor(runtime, spec)
        process = await supervisor.start_process(stop_fifo_fd)
        os.write(sys.stdout.fileno(), READY_MESSAGE)
        null_fd = os.open(os.devnull, os.O_RDWR)
        for standard_fd in range(3):
            os.dup2(null_fd, standard_fd)
        await supervisor.supervise_process(process)


def main() -> None:
    spec = pickle.load(sys.stdin.buffer)  # only the Talaria process that started this one can write the pipe
    if os.fork():  # the parent exits at once, so Talaria has no child left to reap
        os._exit(0)
    try:
        asyncio.run(_run_supervisor(spec, int(sys.argv[1])))
    except TalariaError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
