"""The steps of `talaria setup` after the model."""

import re
import subprocess
import sys

import pytest

from support.messengers.telegram import FakeTelegram
from support.polling import wait_until
from support.provider import FakeProvider, Reply
from talaria.config.secrets import Secrets
from talaria.config.settings import load_settings

RUSSIAN = {"LANG": "ru_RU.UTF-8"}


@pytest.fixture
def telegram(harness):
    telegram = FakeTelegram()
    harness.environ["TELEGRAM_API_URL"] = telegram.get_environ()["TELEGRAM_API_URL"]
    yield telegram
    telegram.close()


def read_settings(harness):
    return load_settings(harness.home, Secrets(harness.home))


def test_whole_wizard_in_russian(harness, telegram):
    token = telegram.get_environ()["TELEGRAM_BOT_TOKEN"]
    with FakeProvider() as provider:
        provider.set_responses(Reply("OK"))
        model_answers = ["custom", provider.base_url, "", "1", ""]
        answers = [
            *model_answers,
            "",
            "Марс",
            "Питер",
            "руб",
            "много",
            "92,5",
            "300",
            "да",
            "1:wrong",
            f"Token: {token}",
            "нет",
        ]
        completed = harness.run_cli("setup", input="\n".join(answers) + "\n", env=RUSSIAN)
    settings = read_settings(harness)
    assert completed.returncode == 0, completed.stderr
    assert (settings.language, settings.timezone) == ("ru", "Europe/Moscow")
    assert (settings.spending.currency, settings.spending.rates, settings.spending.day_cost) == (
        "RUB",
        {"RUB": 92.5},
        300,
    )
    assert "`/price INPUT OUTPUT`" in completed.stdout
    assert Secrets(harness.home).stored == {"TELEGRAM_BOT_TOKEN": token}
    assert re.search(r"https://t\.me/\w+\?start=\w{10}\n", completed.stdout)
    prose = re.sub(r"`[^`]*`|^ +\d+  .*", "", completed.stdout + completed.stderr, flags=re.MULTILINE)
    assert re.findall(r"\b[A-Za-z]+ [a-z]+ [a-z]+\b", prose) == []


def test_unreachable_telegram_offers_a_proxy_and_saves_nothing(harness, telegram):
    telegram.close()
    completed = harness.run_cli("setup", "telegram", input="y\n123:abc\n\n")
    assert (completed.returncode, harness.home.env.exists()) == (0, False)
    assert "Proxy for Telegram" in completed.stdout


def test_defaults_change_nothing(harness):
    config = "timezone: Asia/Almaty\nspending: {currency: CNY, rates: {CNY: 7}, day_cost: 70}\n"
    harness.home.config.write_text(config)
    before = read_settings(harness)
    for step in ("language", "timezone", "currency"):
        assert harness.run_cli("setup", step, input="\n\n\n").returncode == 0
    assert read_settings(harness) == before


async def test_link_pairs_the_owner_with_a_running_gateway(harness, telegram):
    harness.environ["TELEGRAM_BOT_TOKEN"] = telegram.get_environ()["TELEGRAM_BOT_TOKEN"]
    argv = [sys.executable, "-u", "-m", "talaria"]
    gateway = subprocess.Popen([*argv, "gateway", "run"], env=harness.environ, stderr=subprocess.DEVNULL)
    try:
        await wait_until(lambda: telegram.get_calls("getUpdates"))
        options = {"env": harness.environ, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([*argv, "setup", "telegram"], **options) as wizard:
            wizard.stdin.write("y\n\n")
            wizard.stdin.close()
            link = next(line for line in wizard.stdout if "?start=" in line)
            telegram.send_user_message("77", f"/start {link.strip().partition('=')[2]}")
            assert "(telegram:77) is now the owner" in wizard.stdout.read()
    finally:
        gateway.terminate()
        gateway.wait()
