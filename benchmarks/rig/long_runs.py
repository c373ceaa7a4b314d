"""Scenarios for Talaria alone: whether the request stays small as a job or a conversation grows."""

import random
from statistics import mean

import tokens
from agents import Agent, Talaria
from model import MODEL_1M, Script
from scenarios import PING, WORDS, Harness, Metrics, build_dig_script


def set_script(harness: Harness, agent: Agent, script: Script, *flags: str) -> list[int]:
    """Run one turn, and return the size of each request that it made, summaries included."""
    agent.configure(harness.model.base_url, MODEL_1M)
    harness.model.set_script(script)
    harness.run_command(agent, *flags, *agent.build_one_shot_args(script.prompt))
    harness.verify_script(script)
    return [tokens.count_request_tokens(request.body) for request in harness.model.requests]


def after_dig(harness: Harness, agent: Agent) -> Metrics:
    if not isinstance(agent, Talaria):
        return {}
    set_script(harness, agent, build_dig_script(agent.workdir))
    return {"small talk after the dig, tokens": sum(set_script(harness, agent, PING, "-c"))}


def dig_400(harness: Harness, agent: Agent) -> Metrics:
    if not isinstance(agent, Talaria):
        return {}
    sizes = set_script(harness, agent, build_dig_script(agent.workdir, 400), "--max-steps", "401")
    quarter = len(sizes) // 4
    metrics = {f"mean request in quarter {n + 1}, tokens": mean(sizes[n * quarter :][:quarter]) for n in range(4)}
    return metrics | {"largest request, tokens": max(sizes), "summaries": len(harness.model.auxiliary_requests)}


def _measure_conversation(harness: Harness, agent: Agent, turns: list[tuple[Script, str]]) -> Metrics:
    """Run `turns`, and compare the tokens sent with a baseline that resends the full history in every request."""
    sent_tokens = baseline_tokens = history_tokens = 0
    for number, (script, output) in enumerate(turns):
        sizes = set_script(harness, agent, script, *(["-c"] if number else []))
        sent_tokens += sum(sizes)
        history_tokens = (history_tokens + tokens.count_tokens(script.prompt)) if number else sizes[0]
        baseline_tokens += history_tokens
        if script.steps:
            history_tokens += tokens.count_tokens(script.steps[0][0].argument + output)
            baseline_tokens += history_tokens
        history_tokens += tokens.count_tokens(script.answer)
    return {
        "sent, tokens": sent_tokens,
        "everything, tokens": baseline_tokens,
        "saved, %": 100 * (1 - sent_tokens / baseline_tokens),
    }


def _generate_text(rng: random.Random, min_count: int, max_count: int) -> str:
    return " ".join(rng.choices(WORDS, k=rng.randint(min_count, max_count)))


def chat_500(harness: Harness, agent: Agent) -> Metrics:
    """125 turns of four messages: a request, a call, a result of 2 to 15 KB, and an answer."""
    if not isinstance(agent, Talaria):
        return {}
    rng = random.Random(5)
    turns = []
    for index, (action,) in enumerate(build_dig_script(agent.workdir, 125).steps):
        script = Script(f"question {index}: {_generate_text(rng, 10, 60)}", ((action,),), _generate_text(rng, 50, 300))
        turns.append((script, (agent.workdir / f"log{index}.txt").read_text()))
    return _measure_conversation(harness, agent, turns)


def talk_500(harness: Harness, agent: Agent) -> Metrics:
    """250 turns without tool calls, where pruning the history saves the least."""
    if not isinstance(agent, Talaria):
        return {}
    rng = random.Random(5)
    scripts = [
        Script(f"question {n}: {_generate_text(rng, 10, 150)}", (), _generate_text(rng, 100, 800)) for n in range(250)
    ]
    return _measure_conversation(harness, agent, [(script, "") for script in scripts])


LONG_RUNS = {scenario.__name__: scenario for scenario in (after_dig, dig_400, chat_500, talk_500)}
