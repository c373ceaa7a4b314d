"""`Runtime`, the API through which front ends create conversations, submit messages and read events."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Coroutine, Iterable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from msgspec.structs import replace

from talaria.config.home import Home
from talaria.config.secrets import Secrets
from talaria.config.settings import Settings, load_settings
from talaria.config.snapshot import SourceSnapshot, get_file_signature
from talaria.core.errors import TalariaError, UsageError
from talaria.core.events import Actor, Answered, Asked, Delta, Input, Logged, Stop, Submission, TurnEnded
from talaria.core.i18n import create_english_context
from talaria.core.sources import FOREGROUND_SOURCES
from talaria.models.factory import ModelFactory
from talaria.policy.engine import Policy
from talaria.runtime.clock import StableClock
from talaria.runtime.conversation_scheduler import ConversationScheduler, ExclusiveTask
from talaria.runtime.crash_recovery import CrashLoopGuard
from talaria.runtime.delivery import Delivery
from talaria.runtime.event_bus import EventBus
from talaria.runtime.feature import Feature, Toolset
from talaria.runtime.log_writer import redact_value
from talaria.runtime.outcome import Outcome, read_outcome
from talaria.runtime.plugins import load_tool_plugins
from talaria.runtime.scope import Scope
from talaria.runtime.service import RuntimeService
from talaria.runtime.state_cache import StateCache
from talaria.store.activity import ActivityStore, ApiHistoryStore
from talaria.store.conversations import Conversation, ConversationOptions, ConversationStore, generate_conversation_id
from talaria.store.database import Database
from talaria.store.event_log import EventLog
from talaria.store.inbox import Inbox, Receipt
from talaria.store.key_value import KeyValueStore
from talaria.store.process_lock import ProcessLock

if TYPE_CHECKING:
    from talaria.sandbox.launcher import Launcher

logger = logging.getLogger(__name__)
MAX_INPUT_CHARS = 4_000_000


@dataclass(frozen=True, kw_only=True)
class RuntimeParts:
    """The collaborators of a runtime. Each factory receives the runtime once its settings, secrets and store are open.

    `talaria.app.factory` has the defaults. Tenants and evaluations replace some of them.
    """

    built_in_features: Sequence[Callable[[Runtime], Feature]]
    create_models: Callable[[Runtime], ModelFactory]
    create_policy: Callable[[Runtime], Policy]
    create_launcher: Callable[[Runtime], Launcher]
    create_delivery: Callable[[Runtime], Delivery]


class Runtime:
    """An open home: its settings, store, features and conversations. Use it from one event loop, and close it."""

    def __init__(
        self,
        home: Home,
        parts: RuntimeParts,
        *,
        settings: Settings | None = None,
        secrets: Secrets | None = None,
        features: Iterable[Callable[[Runtime], Feature]] = (),
        crash_loop_guard: CrashLoopGuard | None = None,
    ) -> None:
        self.home = home
        self.parts = parts
        signature = get_file_signature(home)  # before reading, so that a concurrent edit is noticed later
        self.secrets = secrets or Secrets(home)
        self.settings = settings or load_settings(home, self.secrets)
        # None if the caller supplied the settings, which then cannot be reloaded.
        self.settings_snapshot = None if settings else SourceSnapshot(signature, dict(self.secrets.stored))
        home.create_directories()
        self.db = Database(home.database)
        self.conversations = ConversationStore(self.db)
        self.log = EventLog(self.db)
        self.state_cache = StateCache(self.db)
        self.inbox = Inbox(self.db)
        self.values = KeyValueStore(self.db)
        self.activity = ActivityStore(self.db)
        self.histories = ApiHistoryStore(self.db)
        self.process_lock = ProcessLock(home.path / "run")
        self.event_bus = EventBus()
        self.clock = StableClock()
        self.crash_loop_guard = crash_loop_guard or CrashLoopGuard()  # shared by the runtimes of one daemon
        self.models = parts.create_models(self)
        self.dependent_runtimes: set[Runtime] = set()  # the open runtimes whose models use the clients of `models`
        self.policy = parts.create_policy(self)
        self.delivery = parts.create_delivery(self)
        self.services: dict[type[RuntimeService], RuntimeService] = {}
        # Set by a pool: closes its idle runtime for another key, and returns whether it did.
        self.release_peer: Callable[[str], Awaitable[bool]] | None = None
        self._launcher: Launcher | None = None
        self._scheduler = ConversationScheduler(self)
        self._tasks: set[asyncio.Task[Any]] = set()
        self._is_closed = False
        factories = [*parts.built_in_features, *load_tool_plugins(self.settings.plugins), *features]
        self.features = [create_feature(self) for create_feature in factories]
        if configured_tools := self.settings.agent.disabled_tools + self.settings.agent.loaded_tools:
            from talaria.runtime.tool_registry import validate_tool_names

            validate_tool_names(configured_tools, self.list_toolsets(), f"{home.config}, agent")

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def is_busy(self) -> bool:
        return bool(self._tasks)

    @property
    def launcher(self) -> Launcher:
        """The launcher of all child processes. It is created on first use, because its imports slow down startup."""
        if self._launcher is None:
            self._launcher = self.parts.create_launcher(self)
        return self._launcher

    @property
    def has_processes(self) -> bool:
        return self._launcher is not None and bool(self._launcher.running_processes)

    def apply_settings(self, settings: Settings) -> None:
        """Use `settings` from now on. A running turn keeps the models that it started with."""
        self.settings = settings
        self.policy = self.parts.create_policy(self)
        self.models = self.parts.create_models(self)
        if self._launcher is not None:
            self._launcher.settings = settings.terminal

    def list_toolsets(self) -> list[Toolset]:
        return [toolset for feature in self.features for toolset in feature.toolsets()]

    def describe_tool_error(self, error: Exception) -> str:
        """Return the English text of the tool result for a call that raised `error`."""
        return str(error) if isinstance(error, TalariaError) else f"{type(error).__name__}: {error}"

    def create_conversation(
        self,
        source: str,
        *,
        id: str | None = None,
        workspace: Path | None = None,
        title: str = "",
        audience: str = "owner",
        address: str = "",
        parent: str | None = None,
        options: ConversationOptions | None = None,
    ) -> Conversation:
        """Create and return a conversation. If `id` already exists, return the existing conversation."""
        id = id or generate_conversation_id()
        now = time.time()
        workspace_path = str((workspace or self.home.workspace).resolve())
        self.conversations.add(
            Conversation(
                id,
                source,
                title,
                workspace_path,
                now,
                now,
                audience,
                address,
                parent,
                "idle",
                options or ConversationOptions(),
            )
        )
        return self.conversations.get(id)

    def get_scope(self, conversation: str) -> Scope:
        """Return a scope with the current state of `conversation`. The caller must not modify the state."""
        return Scope(self, self.conversations.get(conversation), self.state_cache.peek_state(conversation))

    def submit(self, conversation: str, submission: Submission, key: str | None = None) -> Receipt:
        """Store `submission` in the inbox of `conversation`, and schedule the conversation.

        `key` is an idempotency key: a repeated key returns the first receipt. The write joins an open transaction.
        """
        if isinstance(submission, Input):
            if not submission.text.strip() and not submission.images:
                raise UsageError(t"The message is empty.")
            if len(submission.text) > MAX_INPUT_CHARS:
                raise UsageError(t"The message is over {MAX_INPUT_CHARS:,} characters. Give a file's path instead.")
            submission = replace(submission, budget=self.settings.spending.convert_budget(submission.budget))
        key = key or os.urandom(12).hex()
        is_in_turn = self.conversations.get(conversation).phase != "idle"
        if not (existing_receipt := self.inbox.get_receipt(key)):  # a duplicate needs no disk write
            with self.db.transaction(durable=True):
                self.inbox.enqueue(conversation, key, redact_value(submission, self.secrets.mask_text))
                if is_in_turn and isinstance(submission, Input):  # it may stay in the inbox for long
                    self.activity.record_change(conversation)
        receipt = existing_receipt or self.inbox.get_receipt(key)
        assert receipt
        self.db.after_commit(lambda: self.schedule_conversation(receipt.conversation))
        return receipt

    def stop_turn(self, conversation: str, actor: Actor | None = None) -> None:
        self.submit(conversation, Stop(actor or Actor()))

    def get_pending_question(self, conversation: str) -> Asked | None:
        """Return the question that `conversation` is waiting on, or None."""
        if self.conversations.get(conversation).phase != "waiting":
            return None
        logged = self.log.find_latest(conversation, "asked")
        return logged.event if logged and isinstance(logged.event, Asked) else None

    def is_answered(self, asked: Asked) -> bool:
        """Return whether an answer to `asked` has been submitted, even if it is not in the log yet."""
        return self.inbox.get_receipt(f"answer:{asked.nonce}") is not None

    def submit_answer(self, conversation: str, answer: Answered, key: str | None = None) -> None:
        """Submit `answer`. Raise if its question is closed or expired, or if its actor may not answer.

        `key` is the idempotency key of a message that was typed as the answer. Its receipt refers to `answer`.
        """
        from talaria.runtime.admission import validate_answer

        validate_answer(self, conversation, answer)
        with self.db.transaction(durable=True):
            if key:  # the first row is logged, and the second only marks the question as answered
                self.submit(conversation, answer, key)
            self.submit(conversation, answer, f"answer:{answer.nonce}")

    def subscribe(self, conversation: str, after: int = 0) -> AsyncGenerator[Logged | Delta]:
        """Yield every event with a sequence number above `after`, indefinitely, and the deltas produced in this
        process.
        """
        return self.event_bus.follow_log(self.log, self.conversations, conversation, after)

    async def submit_and_stream(
        self, conversation: str, message: Input, key: str | None = None
    ) -> AsyncGenerator[Logged | Delta | Outcome]:
        """Submit `message`, and yield events and deltas until the turn that handles it ends. The last item is the
        outcome.
        """
        last_seq = self.log.get_last_seq(conversation)
        receipt = self.submit(conversation, message, key)
        conversation = receipt.conversation
        scheduler_task = asyncio.create_task(self._scheduler.schedule_periodically(conversation))
        try:
            async with aclosing(self.subscribe(conversation, receipt.seq - 1 if receipt.seq else last_seq)) as items:
                async for item in items:
                    yield item
                    if isinstance(item, Logged) and isinstance(item.event, TurnEnded):
                        current_receipt = self.inbox.get_receipt(receipt.key)
                        if current_receipt and current_receipt.seq and current_receipt.seq < item.seq:
                            outcome = read_outcome(self.log, conversation, item)
                            await self._scheduler.wait_for_release(conversation)
                            yield outcome
                            return
        finally:
            scheduler_task.cancel()

    async def wait_for[T](
        self, conversations: Collection[str], check: Callable[[], T], timeout: float | None = None
    ) -> T:
        """Return the first truthy result of `check`, or its last result once `timeout` seconds have passed.

        `check` runs when this process releases one of `conversations`, and periodically for other processes' writes.
        Meanwhile each conversation is resumed here if its process dies. An error that interrupts one is raised.
        """
        return await self.event_bus.wait_until(conversations, check, timeout, on_poll=self.schedule_conversation)

    def is_idle(self, conversation: str) -> bool:
        """Return whether `conversation` has no open turn and no pending submission."""
        return not self.inbox.list_pending(conversation) and self.conversations.get(conversation).phase == "idle"

    async def submit_and_wait(self, conversation: str, message: Input, key: str | None = None) -> Outcome:
        """Submit `message` and return its turn's outcome. A repeated `key` waits for the same turn, even after a
        restart.
        """
        async with aclosing(self.submit_and_stream(conversation, message, key)) as items:
            async for item in items:
                if isinstance(item, Outcome):
                    return item
        raise AssertionError("a stream ends with an outcome")

    def schedule_conversation(self, conversation: str, *, take_over: bool = False) -> None:
        """Start running `conversation` if it has work and no other live process has claimed it.

        With `take_over`, claim it even from a live process, whose later writes then fail.
        """
        self._scheduler.schedule_conversation(conversation, take_over=take_over)

    async def run_exclusive(self, conversation: str, exclusive_task: ExclusiveTask) -> None:
        """Run `exclusive_task` as the only writer of `conversation`. Raise `UsageError` if a turn is in progress."""
        await self._scheduler.run_exclusive(conversation, exclusive_task)

    async def recover_work(self) -> None:
        """Resume unfinished conversations and feature work. A daemon calls this when it opens the runtime."""
        self.inbox.delete_expired_keys()
        self.resume_unfinished()
        for feature in self.features:
            await feature.recover()

    def resume_unfinished(self) -> None:
        """Schedule each root conversation that has work, except those that a CLI or Python process runs itself."""
        for conversation in self.conversations.list_unfinished():
            if conversation.parent is None and (conversation.address or conversation.source not in FOREGROUND_SOURCES):
                self.schedule_conversation(conversation.id)

    def spawn_task(self, coroutine: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """Run `coroutine` in a background task that is canceled when the runtime closes. Its error is logged.

        The task does not inherit the front end's language, because its text goes to models and logs.
        """
        task = asyncio.create_task(coroutine, context=create_english_context())
        self._tasks.add(task)
        task.add_done_callback(self._handle_task_done)
        return task

    def list_tasks(self) -> list[asyncio.Task[Any]]:
        """Return the running turns and background tasks."""
        return list(self._tasks)

    def _handle_task_done(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and task.exception():
            logger.error("background work failed", exc_info=task.exception())

    async def close(self) -> None:
        """Cancel all tasks and release all resources. Running turns stay open in the log, as after a crash."""
        if self._is_closed:
            return
        self._is_closed = True
        self._scheduler.close()
        while tasks := list(self._tasks):
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        for feature in reversed(self.features):
            await feature.close()
        for service in reversed(list(self.services.values())):
            await service.close()
        if self._launcher is not None:
            await self._launcher.close()
        await self.models.close()
        self.process_lock.close()
        self.db.close()
