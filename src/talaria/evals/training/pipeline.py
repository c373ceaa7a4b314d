"""Takes a training run from its data to the decision: tokenize, train, compare, and adopt if it wins."""

import msgspec
from msgspec.structs import replace

from talaria.config.sections.models import ModelSettings
from talaria.core.errors import TalariaError, UsageError
from talaria.core.i18n import lazy_gettext
from talaria.evals.results import format_current_time
from talaria.evals.training.adoption import encode_adapter_reference, get_adapter_setting, set_adapter
from talaria.evals.training.comparison import AdapterComparison
from talaria.evals.training.dataset import MIN_EXAMPLES, TrainingDataset, collect_dataset
from talaria.evals.training.protocol import DATASET_FILE, TrainingRequest
from talaria.evals.training.records import TrainingOptions, TrainingRun
from talaria.evals.training.runs import TrainingRunStore, acquire_training_lock, list_training_runs
from talaria.evals.training.tokenization import build_server_request, open_tokenizer, tokenize_dataset
from talaria.evals.training.worker_process import run_training_process
from talaria.models.local.catalog import get_training_source, is_same_base_model
from talaria.models.local.hub import StatusCallback
from talaria.models.local.model_choice import resolve_model_name
from talaria.models.local.process import ServerProcess, prepare_model
from talaria.models.local.protocol import DEFAULT_WINDOW
from talaria.models.selection import select_model_settings
from talaria.runtime.runtime import Runtime
from talaria.store.conversations import ConversationOptions, generate_conversation_id
from talaria.util.extras import require_extra
from talaria.util.files import write_text

TRAINING_PACKAGES = ("torch", "transformers", "peft", "trl")


class TrainingPipeline:
    def __init__(self, runtime: Runtime, on_status: StatusCallback) -> None:
        self._runtime = runtime
        self._home = runtime.home
        self._settings = runtime.settings
        self._on_status = on_status
        self._model = _select_local_model(runtime)

    async def start_run(self, options: TrainingOptions) -> TrainingRunStore:
        with acquire_training_lock(self._home):
            unfinished = self._find_unfinished_run()
            if unfinished and unfinished.has_progress:
                raise UsageError(
                    t"The training run {unfinished.id} is unfinished. Continue it with `talaria train --resume`, "
                    t"or discard it with `talaria train delete {unfinished.id}`."
                )
            _select_weights(self._model.name, options)  # fails before the user collects data or installs anything
            dataset = self._collect_dataset(options)
            require_extra(t"Training", "train", *TRAINING_PACKAGES)  # after the data, since it is a large download
            # The hub may refuse the intended model, and then another one takes its place.
            model_name = (await prepare_model(self._home, self._settings.local, self._model.name, self._on_status)).name
            self._model = replace(self._model, name=model_name)
            if unfinished:
                unfinished.delete_files()
            store = TrainingRunStore(self._home, generate_conversation_id())
            options = replace(options, weights=_select_weights(model_name, options))
            store.save_run(TrainingRun(id=store.id, date=format_current_time(), model=model_name, options=options))
            await self._complete_run(store, dataset)
            return store

    async def resume_run(self, **option_changes: object) -> TrainingRunStore:
        with acquire_training_lock(self._home):
            if not (store := self._find_unfinished_run()):
                raise UsageError(t"There is no unfinished training run. `talaria train` starts one.")
            if not is_same_base_model(store.run.model, self._model.name):
                raise UsageError(
                    t"The training run {store.id} is for {store.run.model}, but the local model is now "
                    t"{self._model.name}. Change it back, or discard the run with `talaria train delete {store.id}`."
                )
            store.save_run(replace(store.run, options=replace(store.run.options, **option_changes)))
            if not store.adapter_path.exists():
                require_extra(t"Training", "train", *TRAINING_PACKAGES)
            self._on_status(lazy_gettext(t"Resuming the training run {store.id}."))
            await self._complete_run(store, self._collect_dataset(store.run.options))
            return store

    def _find_unfinished_run(self) -> TrainingRunStore | None:
        return next((store for store in reversed(list_training_runs(self._home)) if not store.run.gate), None)

    def _collect_dataset(self, options: TrainingOptions) -> TrainingDataset:
        dataset = collect_dataset(self._runtime, options)
        for notice in dataset.notices:
            self._on_status(notice)
        dataset.require_enough_data()
        return dataset

    async def _complete_run(self, store: TrainingRunStore, dataset: TrainingDataset) -> None:
        comparison = AdapterComparison(self._home, self._settings, self._model, store, dataset, self._on_status)
        comparison.validate_tasks()
        if not store.adapter_path.exists():
            await self._train_adapter(store, dataset)
        store.delete_work_directory()
        await self._verify_adapter_loads(store)
        compared_adapter = self._settings.local.adapter
        gate = await comparison.run()
        if get_adapter_setting(self._home) != compared_adapter:
            raise TalariaError(t"`local.adapter` was changed during the comparison, so the result is outdated.")
        # The user may have selected this run's own adapter by hand, and a rollback must not return to it.
        previous_adapter = "" if store.is_selected_by(compared_adapter) else compared_adapter
        # The verdict is saved first: a crash in between must not leave an adapter in use that no verdict supports.
        store.save_run(
            replace(store.run, gate=gate, previous_adapter=encode_adapter_reference(self._home, previous_adapter))
        )
        if gate.verdict == "better" and (warning := set_adapter(self._home, store.adapter_path)):
            self._on_status(warning)

    async def _train_adapter(self, store: TrainingRunStore, dataset: TrainingDataset) -> None:
        if not (store.work_directory / DATASET_FILE).exists():
            await self._save_tokenized_dataset(store, dataset)
        counts = store.run.dataset
        held_out_count = dataset.checked_task_count + len(dataset.held_out_examples)
        self._on_status(
            lazy_gettext(
                t"Training {store.run.model}. Examples: {counts.examples} ({counts.tokens:,} tokens). "
                t"Pairs: {counts.pairs}. Held-out tasks: {held_out_count}."
            )
        )
        request = TrainingRequest(
            model=store.run.model,
            options=store.run.options,
            work_directory=str(store.work_directory),
            adapter_path=str(store.adapter_path),
        )
        await run_training_process(self._home, request, self._settings.local.threads, self._on_status)

    async def _save_tokenized_dataset(self, store: TrainingRunStore, dataset: TrainingDataset) -> None:
        request = build_server_request(self._model.name, self._settings.local, self._window)
        has_thoughts = self._model.reasoning != "none"
        async with open_tokenizer(self._home, request, self._on_status, has_thoughts=has_thoughts) as tokenizer:
            tokenized, counts = await tokenize_dataset(
                tokenizer, dataset, store.run.options.max_tokens, self._on_status
            )
        if counts.long_examples or counts.long_pairs:
            self._on_status(
                lazy_gettext(
                    t"Left out as longer than {counts.max_tokens:,} tokens: examples {counts.long_examples}, pairs "
                    t"{counts.long_pairs}. The limit is the lower of --max-tokens and `model.context_length`."
                )
            )
        if counts.examples < MIN_EXAMPLES:
            raise UsageError(t"Fewer than {MIN_EXAMPLES} examples are within the limit of tokens.")
        store.save_run(replace(store.run, dataset=counts))
        store.delete_work_directory()  # its checkpoints would belong to another dataset
        store.work_directory.mkdir(mode=0o700, parents=True)
        write_text(store.work_directory / DATASET_FILE, msgspec.json.encode(tokenized).decode())

    async def _verify_adapter_loads(self, store: TrainingRunStore) -> None:
        """Raise the server's own error, which the comparison would report only as failed tasks."""
        settings = replace(self._settings.local, adapter=str(store.adapter_path))
        request = build_server_request(self._model.name, settings, self._window)
        server, _ = await ServerProcess.start(request, self._home, self._on_status)
        await server.stop()

    @property
    def _window(self) -> int:
        return self._model.context_length or DEFAULT_WINDOW


def _select_local_model(runtime: Runtime) -> ModelSettings:
    """Return the settings of the model that `--provider local` selects, with its name resolved."""
    model = select_model_settings(runtime.settings, ConversationOptions(provider="local"))
    if model.tool_mode == "native":
        raise UsageError(t"Training teaches planner mode, but the local model has `tool_mode: native`. Remove that.")
    return replace(model, name=resolve_model_name(runtime.home, model.name))


def _select_weights(model_name: str, options: TrainingOptions) -> str:
    if weights := options.weights or get_training_source(model_name):
        return weights
    raise UsageError(
        t"{model_name} is a GGUF build, which cannot be trained. Pass --weights with the hub repository or the "
        t"directory of the safetensors from which it was built."
    )
