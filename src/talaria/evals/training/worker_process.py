"""Runs the training process, and reports its progress."""

from contextlib import AsyncExitStack
from pathlib import Path

import msgspec

from talaria.config.home import Home
from talaria.config.secrets import Secrets
from talaria.config.sections.terminal import TerminalSettings
from talaria.core.errors import TalariaError, UsageError
from talaria.core.i18n import join_messages, lazy_gettext
from talaria.evals.training.progress import StageProgress
from talaria.evals.training.protocol import (
    TrainingFailure,
    TrainingFinished,
    TrainingMessage,
    TrainingRequest,
    TrainingStatus,
    TrainingStep,
)
from talaria.models.local.hub import StatusCallback
from talaria.sandbox.child_process import ChildProcess
from talaria.sandbox.environment import build_module_command
from talaria.sandbox.launcher import Launcher, LaunchSpec

_DEFAULT_ENVIRON = {
    "OMP_WAIT_POLICY": "PASSIVE",  # spinning threads starve each other on a busy machine
    "THP_MEM_ALLOC_ENABLE": "1",  # without huge pages, page faults take a fifth of a step on a CPU
}
# The user's own variables must not override these.
_PRIVACY_ENVIRON = {"HF_HUB_DISABLE_TELEMETRY": "1", "USE_HUB_KERNELS": "NO"}


async def run_training_process(
    home: Home, request: TrainingRequest, thread_count: int, on_status: StatusCallback
) -> None:
    """Train, and write the adapter to `request.adapter_path`. A `thread_count` of 0 uses every core."""
    argv, env = build_module_command("talaria.evals.training.worker")
    secrets = Secrets(home)
    env |= _DEFAULT_ENVIRON | dict(home.environ) | secrets.download_environ | _PRIVACY_ENVIRON
    env["CUDA_VISIBLE_DEVICES"] = env.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]  # TRL drives one GPU
    if thread_count:
        env["OMP_NUM_THREADS"] = env["MKL_NUM_THREADS"] = str(thread_count)
    async with AsyncExitStack() as stack:
        launcher = Launcher(home, TerminalSettings(), secrets)
        stack.push_async_callback(launcher.close)
        child = await ChildProcess.start(launcher, LaunchSpec(argv, home.cache, Path(), env=env, trusted=True))
        stack.push_async_callback(child.stop)
        child.send_message(request)
        await _relay_messages(child, on_status)


async def _relay_messages(child: ChildProcess, on_status: StatusCallback) -> None:
    progress_by_stage = {
        "sft": StageProgress(lazy_gettext(t"Training on the examples"), on_status),
        "dpo": StageProgress(lazy_gettext(t"Training on the pairs"), on_status),
    }
    decoder: msgspec.json.Decoder[TrainingMessage] = msgspec.json.Decoder(TrainingMessage)
    while message := await child.receive_message(decoder):
        match message:
            case TrainingStatus():
                on_status(message.text)
            case TrainingStep():
                progress_by_stage[message.stage].update(message.finished_count, message.total, message.loss)
            case TrainingFailure():
                raise (UsageError if message.is_usage_error else TalariaError)(message.text)
            case TrainingFinished():
                return
    status = await child.wait_for_exit()
    if status == -9:
        raise TalariaError(t"The training process was killed; the machine may be out of memory.")
    lines = child.stderr_tail.splitlines()[-6:]
    raise TalariaError(join_messages("\n", [t"The training process exited with status {status}.", *lines]))
