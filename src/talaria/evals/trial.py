"""Runs and grades one trial: one task with one variant, in a new home."""

import logging
import shutil
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from talaria.config.sections.models import ModelSettings
from talaria.config.settings import Settings
from talaria.core.errors import LimitError, TalariaError
from talaria.core.events import Budget, Input, Rights
from talaria.core.sources import ConversationSource
from talaria.evals.checks import HarnessError
from talaria.evals.failures import is_rejected
from talaria.evals.isolation import open_trial_runtime
from talaria.evals.model_proxy import EvalBudget, ProxyModelFactory, SharedModels
from talaria.evals.records import TrialResult, TrialTrace
from talaria.evals.results import format_current_time
from talaria.evals.suite import SuiteCase
from talaria.evals.variants import Variant
from talaria.runtime.atif import AtifExporter, JsonObject
from talaria.runtime.outcome import Outcome
from talaria.runtime.runtime import Runtime
from talaria.sandbox.temp_directories import remove_tree
from talaria.store.ledger import UsageTotals

logger = logging.getLogger(__name__)

DEFAULT_TIMEOUT_SECONDS = 600


@dataclass(frozen=True)
class EvalOptions:
    repeats: int = 1
    seconds: float | None = None  # the timeout of one trial, instead of the task's own
    timeout_multiplier: float = 1
    max_cost: float | None = None
    parallel: int = 1
    allow: tuple[str, ...] = ()
    clean: bool = False  # without the home's persona, memory and skills
    check_links: bool = False
    retry_errors: bool = False
    account: str = ""  # lets several evaluations share one cap
    judge: str = ""  # [PROVIDER:]NAME of the model that grades rubrics
    grader_python: Path = Path(sys.executable)


@dataclass(frozen=True)
class PreparedVariant:
    """A variant with its isolated settings, template home and models."""

    variant: Variant
    settings: Settings
    template_home: Path
    shared_models: SharedModels
    trajectory_directory: Path
    judge: ModelSettings | None = None


class Trial[CaseT: SuiteCase](ABC):
    """One run of `case`.

    `home_directory` is emptied first. Its path is reused, because the prompt contains it and servers cache prompts.
    """

    def __init__(
        self,
        prepared: PreparedVariant,
        case: CaseT,
        repeat: int,
        home_directory: Path,
        budget: EvalBudget,
        options: EvalOptions,
    ) -> None:
        self._options = options
        self._prepared = prepared
        self._case = case
        self._home_directory = home_directory
        self._workspace = home_directory / "workspace"
        self._budget = budget
        self._account = budget.create_subaccount()
        variant = prepared.variant
        self._result = TrialResult(
            variant=variant.label, task=case.name, repeat=repeat, success=False, settings=variant.hash
        )
        self.trace = TrialTrace()
        self.trajectories: list[JsonObject] = []  # in ATIF, one for each conversation

    async def run(self) -> TrialResult:
        """Run and grade the trial. Raise `LimitError`, with no result, if an evaluation-wide cap interrupted it."""
        try:
            await self._run_in_new_home()
        except LimitError:
            raise
        except Exception as error:  # a plugin or task may raise anything; that fails only this trial
            if not isinstance(error, HarnessError):
                logger.exception("%s could not be run", self._case.name)
            reason = str(error) if isinstance(error, TalariaError | OSError) else f"Internal error: {error!r}"
            self._result = replace(
                self._result, failure="harness", reason=self._prepared.shared_models.secrets.mask_text(reason)
            )
        return self._build_result_with_metrics()

    def _prepare_home(self) -> None:
        remove_tree(self._home_directory)
        shutil.copytree(self._prepared.template_home, self._home_directory)
        self._workspace.mkdir(exist_ok=True)

    async def _run_in_new_home(self) -> None:
        prepared = self._prepared
        self._prepare_home()
        create_models = partial(ProxyModelFactory, shared_models=prepared.shared_models, budget=self._budget)
        async with open_trial_runtime(
            self._home_directory, prepared.variant, prepared.settings, prepared.shared_models.secrets, create_models
        ) as runtime:
            await self._run_task(runtime)

    @abstractmethod
    async def _run_task(self, runtime: Runtime) -> None:
        """Run the task's conversations, and record the verdict in `self._result`."""

    async def _run_conversations(
        self,
        runtime: Runtime,
        conversations: Sequence[Sequence[str]],
        task_timeout: float = DEFAULT_TIMEOUT_SECONDS,
        rules: Sequence[str] = (),
    ) -> Outcome:
        """Send the messages of `conversations` until a turn does not complete, and return the last outcome."""
        time_limit = (self._options.seconds or task_timeout) * self._options.timeout_multiplier
        rights = Rights(allow=(*self._options.allow, *rules, f"destroy:{self._workspace}"))
        started_at = time.monotonic()
        conversation_ids = []
        for messages in conversations:
            conversation_id = runtime.create_conversation(ConversationSource.CLI, workspace=self._workspace).id
            for text in messages:
                remaining_seconds = max(round(time_limit - (time.monotonic() - started_at), 3), 0.001)
                budget = Budget(seconds=remaining_seconds, account=self._account)
                outcome = await runtime.submit_and_wait(conversation_id, Input(text, rights=rights, budget=budget))
                if not outcome.ok:
                    break
            self.trace.conversations.append(list(runtime.log.read(conversation_id)))
            conversation_ids.append(conversation_id)
            if not outcome.ok:
                break
        self._result = replace(self._result, seconds=round(time.monotonic() - started_at, 2))
        self._export_trajectories(runtime, conversation_ids)
        models = runtime.models
        assert isinstance(models, ProxyModelFactory)
        self.trace = TrialTrace(self.trace.conversations, list(models.tool_specs.values()), models.initial_tool_names)
        if models.hit_shared_cap:
            raise LimitError(self._budget.stop_reason, "spending")
        if outcome.limit_kind == "seconds":
            return replace(outcome, reason=f"Stopped at the time limit of {time_limit:g} s.")
        return outcome

    def _export_trajectories(self, runtime: Runtime, conversation_ids: list[str]) -> None:
        # The ledger has one total for the trial, so each of several conversations sums its own log instead.
        totals = self._get_spending() if len(conversation_ids) == 1 else None
        directory = self._prepared.trajectory_directory
        exporter = AtifExporter(runtime.db, runtime.settings.spending, runtime.secrets.mask_text, directory)
        self.trajectories = [exporter.export_trajectory(id, totals) for id in conversation_ids]

    def _get_spending(self) -> UsageTotals:
        return self._prepared.shared_models.models.meter.ledger.get_totals("turn", self._account)

    def _build_result_with_metrics(self) -> TrialResult:
        calls = self.trace.list_calls()
        replies = self.trace.list_replies()
        spent = self._get_spending()
        return replace(
            self._result,
            steps=len(replies),
            calls=len(calls),
            good_calls=sum(not is_rejected(result) for _, result in calls),
            questions=self.trace.count_questions(),
            input_tokens=spent.prompt,
            cached_tokens=spent.cache_read,
            output_tokens=spent.output,
            cost=None if spent.unpriced else spent.cost,
            currency=spent.currency,
            model=replies[-1].model if replies else "",
            date=format_current_time(),
        )
