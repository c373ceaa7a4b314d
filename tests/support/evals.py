"""Helpers that evaluate a suite, given as YAML text, with a scripted model."""

from support.scripted import ScriptedModel
from talaria.core.model import UserMessage
from talaria.evals.runner import Evaluation
from talaria.evals.suite import load_suite
from talaria.evals.trial import EvalOptions
from talaria.evals.variants import build_variants


def get_last_user_message(request):
    return [message.text for message in request.messages if isinstance(message, UserMessage)][-1]


def prepare_evaluation(harness, text, *steps, variant_options=None, **options):
    path = harness.workspace / "suite.yaml"
    path.write_text(text)
    harness.model = ScriptedModel(*steps)
    return Evaluation(
        load_suite(str(path)),
        build_variants(harness.home, **variant_options or {}),
        EvalOptions(**options),
        harness.model,
    )


async def run_evaluation(harness, text, *steps, resume=False, **options):
    evaluation = prepare_evaluation(harness, text, *steps, **options)
    results = evaluation.open_results(harness.home, resume=resume)
    await evaluation.run(results)
    return results


async def run_single_trial(harness, text, *steps, **options):
    (trial,) = (await run_evaluation(harness, text, *steps, **options)).list_trials()
    return trial
