"""Measures the model in use and the candidate through the local server, one after the other."""

import hashlib
from fractions import Fraction
from pathlib import Path

import msgspec
from msgspec.structs import replace

from talaria.config.home import Home
from talaria.config.sections.models import AuxiliarySettings, ModelSettings
from talaria.config.settings import Settings
from talaria.core.errors import TalariaError
from talaria.core.i18n import Text, lazy_gettext, use_language
from talaria.evals.model_proxy import SharedModels
from talaria.evals.records import TrialResult
from talaria.evals.results import decode_json
from talaria.evals.runner import Evaluation
from talaria.evals.suite import load_suite
from talaria.evals.training.dataset import HeldOutSuite, TrainingDataset, allows_network
from talaria.evals.training.gate import PairedScores, TaskScores, judge_general, judge_held_out
from talaria.evals.training.progress import StageProgress
from talaria.evals.training.records import GateResult
from talaria.evals.training.runs import TrainingRunStore
from talaria.evals.training.step_scoring import MODEL_FAULTS, score_example
from talaria.evals.trial import EvalOptions
from talaria.evals.variants import Variant
from talaria.models.local.hub import StatusCallback
from talaria.store.conversations import ConversationOptions
from talaria.util.files import write_text

GENERAL_SUITE = Path(__file__).with_name("general.yaml")


class AdapterComparison:
    """Compares the adapter of `store` with `settings.local`. Each result is saved at once, so it can be resumed."""

    def __init__(
        self,
        home: Home,
        settings: Settings,
        model: ModelSettings,
        store: TrainingRunStore,
        dataset: TrainingDataset,
        on_status: StatusCallback,
    ) -> None:
        self._store = store
        self._dataset = dataset
        self._on_status = on_status
        # No other model may see the tasks or help with them.
        settings = replace(settings, model=model, fallback=(), auxiliary=AuxiliarySettings())
        if not allows_network(store.run.options):
            settings = replace(settings, mcp_servers={})
        candidate_settings = replace(settings, local=replace(settings.local, adapter=str(store.adapter_path)))
        self._current = Variant("current", home, settings)
        self._candidate = Variant("candidate", home, candidate_settings)

    def validate_tasks(self) -> None:
        """Raise `UsageError` if a held-out task cannot run, such as for lack of a sandbox."""
        for held_out in self._dataset.held_out_suites:
            self._create_evaluation(self._current, held_out)

    async def run(self) -> GateResult:
        checked = await self._run_suites(self._dataset.held_out_suites, lazy_gettext(t"Held-out tasks"))
        predicted = (await self._predict_steps(self._current), await self._predict_steps(self._candidate))
        result = judge_held_out(checked, predicted)
        if result.verdict != "better":
            return result
        general_suite = HeldOutSuite(load_suite(str(GENERAL_SUITE)), clean=True)
        return judge_general(result, await self._run_suites([general_suite], lazy_gettext(t"General tasks")))

    def _create_evaluation(self, variant: Variant, held_out: HeldOutSuite) -> Evaluation:
        options = EvalOptions(allow=self._store.run.options.allow, clean=held_out.clean, retry_errors=True)
        return Evaluation(held_out.suite, [variant], options)

    def _create_progress(self, variant: Variant, title: Text) -> StageProgress:
        text = t"{title}, model in use" if variant is self._current else t"{title}, new adapter"
        return StageProgress(lazy_gettext(text), self._on_status)

    def _get_output_path(self, variant: Variant, name: str, contents: list[str]) -> Path:
        """The name depends on the settings and `contents`, so that a resumed run never mixes in outdated results."""
        digest = hashlib.sha256(msgspec.json.encode([variant.hash, self._store.run.options.allow, contents]))
        return self._store.path / f"{name}-{variant.label}-{digest.hexdigest()[:8]}"

    async def _run_suites(self, suites: list[HeldOutSuite], title: Text) -> PairedScores:
        current_scores: dict[str, Fraction | None] = {}
        candidate_scores: dict[str, Fraction | None] = {}
        for held_out in suites:
            current_scores |= await self._run_suite(self._current, held_out, title)
            candidate_scores |= await self._run_suite(self._candidate, held_out, title)
        return current_scores, candidate_scores

    async def _run_suite(self, variant: Variant, held_out: HeldOutSuite, title: Text) -> TaskScores:
        evaluation = self._create_evaluation(variant, held_out)
        digests = {case.name: case.digest for case in held_out.suite.cases}
        output_directory = self._get_output_path(variant, held_out.suite.name, [*digests.values(), str(held_out.clean)])
        results = evaluation.open_results(variant.home, output_directory, resume=True)
        progress = self._create_progress(variant, title)
        with use_language("en"):  # the results are stored
            await evaluation.run(results, lambda finished_count, total, _: progress.update(finished_count, total))
        trials = results.list_trials()
        scores = {digests[trial.task]: _score_trial(trial, is_current=variant is self._current) for trial in trials}
        if len(scores) > 1 and all(score is None for score in scores.values()):
            raise TalariaError(t"Every task of {held_out.suite.name} ended in an error: {trials[0].reason}")
        return scores

    async def _predict_steps(self, variant: Variant) -> TaskScores:
        examples = self._dataset.held_out_examples
        if not examples:
            return {}
        path = self._get_output_path(variant, "steps", [example.source for example in examples.values()])
        path = path.with_suffix(".json")
        scores = decode_json(path.read_bytes(), dict[str, tuple[int, int]], str(path)) if path.exists() else {}
        progress = self._create_progress(variant, lazy_gettext(t"Held-out examples"))
        progress.update(len(scores), len(examples))
        shared_models = SharedModels(variant)
        try:
            model = await shared_models.models.get_model(ConversationOptions())
            for task_key, example in examples.items():
                if task_key not in scores:
                    score = await score_example(model, example, variant.settings.model.reasoning)
                    scores[task_key] = score.as_integer_ratio()
                    write_text(path, msgspec.json.encode(scores).decode())
                    progress.update(len(scores), len(examples))
        finally:
            await shared_models.close()
        return {task_key: Fraction(*ratio) for task_key, ratio in scores.items()}


def _score_trial(trial: TrialResult, *, is_current: bool) -> Fraction | None:
    """Return None if `trial` says nothing about the model. A server error never counts in the candidate's favor."""
    is_server_error = trial.failure == "provider_error" and trial.fault not in MODEL_FAULTS
    return None if trial.failure == "harness" or (is_server_error and is_current) else Fraction(trial.success)
