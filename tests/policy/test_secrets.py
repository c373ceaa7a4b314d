import base64
import json
import random
import string
from pathlib import Path
from urllib.parse import quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.fake_services import run_attended_turn
from support.scripted import make_call
from talaria.config.home import Home
from talaria.config.secret_detection import VariableOrigin, list_secret_values
from talaria.config.secrets import Secrets
from talaria.core.errors import ToolError
from talaria.core.events import ToolFinished
from talaria.core.tools import tool

VALUE = "made/up+value 9f3a7c1d"


def generate_token(size, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(size).choices(alphabet, k=size))


def create_secrets(**environ):
    return Secrets(Home(Path("/nonexistent"), environ))


PEM = "\n".join(
    [
        "-----BEGIN " + "PRIVATE KEY-----",
        generate_token(64),
        generate_token(65)[1:],
        generate_token(12),
        "-----END PRIVATE KEY-----",
    ]
)
SECRET_SAMPLES = [
    "sk-" + generate_token(48),
    "sk-ant-api03-" + generate_token(90),
    "ghp_" + generate_token(36),
    "xoxb-1" + generate_token(40),
    "AKIA" + generate_token(16, string.ascii_uppercase),
    "AIza" + generate_token(35),
    "123456789:AA" + generate_token(33),
    f"postgres://app:7{generate_token(20)}@db/app",
    PEM,
    json.dumps(PEM),
]


async def test_secret_is_usable_but_never_shown_or_stored(harness):
    assert harness.run_cli("secrets", "set", "ACME", input=f"\ufeff{VALUE}\r\n").returncode == 0

    @tool
    def crash() -> str:
        """Fail with the key in the traceback."""
        raise RuntimeError(f"bad key {VALUE}")

    command = 'printf %s "$ACME" | wc -c; echo "$ACME"; echo "x$ACME" | base64'
    steps = (
        make_call("terminal", command="env"),
        make_call("terminal", command=command, needs=["secret:ACME"]),
        make_call("crash"),
    )
    harness.open_runtime(*steps, make_call("terminal", command='echo "[$ACME]"'), f"It was {VALUE}", tools=[crash])
    (asked,) = await run_attended_turn(harness, "once", text=f"My key is {VALUE}")

    env, used, crashed, later = harness.model.results
    assert "use the secret ACME" in asked.text and "ACME" not in env and later.strip() == "[]"
    assert used.split()[:2] == [str(len(VALUE)), "[secret:ACME]"] and "[secret:ACME:base64" in used
    assert "[secret:ACME]" in crashed and VALUE not in repr(harness.model.requests)
    await harness.close()
    containing_files = [
        path.name for path in harness.home.path.rglob("*") if path.is_file() and VALUE.encode() in path.read_bytes()
    ]
    assert containing_files == [".env"]


async def test_secret_in_a_new_title_is_not_stored(harness):
    harness.open_runtime("Hello.")
    await harness.run_turn()
    (conversation,) = harness.runtime.conversations.list_recent(1)
    assert harness.run_cli("sessions", "rename", conversation.id, "key", SECRET_SAMPLES[0]).returncode == 0
    title = harness.runtime.conversations.get(conversation.id).title
    assert title.startswith("key ") and SECRET_SAMPLES[0] not in title


async def test_masked_file_is_written_back_with_its_secrets(harness):
    harness.home.env.write_text(f"ACME='{VALUE}'\n")
    text = f"debug = false\nkey = {VALUE}\nother = {SECRET_SAMPLES[0]}\n"
    (file := harness.workspace / "app.ini").write_text(text)
    masked = Secrets(harness.home).mask_text(text).replace("false", "true")
    writes = [make_call("write_file", path=name, content=masked) for name in ("app.ini", "copy.ini")]
    shell = make_call("terminal", command=f"cat > app.ini <<'E'\n{masked}E")
    harness.open_runtime(make_call("read_file", path="app.ini"), *writes, shell, "Done.")
    await harness.run_turn()
    assert [bool(result.error) for result in harness.get_events(ToolFinished)] == [False, False, True, True]
    assert SECRET_SAMPLES[0] not in harness.model.results[0]
    assert file.read_text() == text.replace("false", "true")
    assert not (harness.workspace / "copy.ini").exists()


@pytest.mark.parametrize(
    "step", [make_call("read_file", path="id.pem"), make_call("terminal", command="cat -n id.pem")]
)
async def test_private_key_in_the_workspace_is_masked(harness, step):
    (harness.workspace / "id.pem").write_text(PEM + "\n")
    harness.open_runtime(step, "Done.")
    await harness.run_turn()
    assert "[secret:private-key." in harness.model.results[0]
    assert not any(line in harness.model.results[0] for line in PEM.splitlines()[1:-1])


@given(st.binary(max_size=8), st.binary(max_size=8))
def test_base64_is_masked_at_any_offset(before, after):
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        assert "[secret:A_KEY:base64" in create_secrets(A_KEY=VALUE).mask_text(
            encode(before + VALUE.encode() + after).decode()
        )


def test_other_encodings_are_masked():
    for text in (quote_plus(VALUE), VALUE.encode().hex(), VALUE[::-1]):
        assert create_secrets(A_KEY=VALUE).mask_text(text).startswith("[secret:A_KEY:")


@given(
    st.lists(
        st.sampled_from([*SECRET_SAMPLES, VALUE, VALUE + "-longer", "привет", "[secret:OTHER]", "B_KEY_NAME"]),
        max_size=6,
    )
)
def test_masking_is_complete_stable_and_reversible(parts):
    secret_store = create_secrets(A_KEY=VALUE, B_KEY_NAME_KEY=VALUE + "-longer", C_KEY="B_KEY_NAME")
    text = " ".join(parts)
    masked = secret_store.mask_text(text)
    assert not any(part in masked for part in (*SECRET_SAMPLES, VALUE, "-longer", generate_token(12)))
    assert secret_store.mask_text(masked) == masked
    assert secret_store.restore_secrets(masked, text) == text


def test_mask_is_not_restored_into_a_file_without_the_secret():
    with pytest.raises(ToolError):
        create_secrets(A_KEY=VALUE).restore_secrets("[secret:A_KEY]", "")


def test_ordinary_text_is_not_masked():
    environ = {
        "MAX_TOKENS": "10000000",
        "SSH_ASKPASS": "/usr/bin/askpass",
        "KEY_FILE": "keys/id.pem",
        "DB_PASSWORD": "password",
    }
    text = (
        "10000000 /usr/bin/askpass keys/id.pem the password, task-runner-configuration-for-the-second-build-step "
        "sk-your-key-goes-here-0000000000000000 AKIAIOSFODNN7EXAMPLE postgres://app:password@db "
        "3f786850e387550fdab836ed7e6dc881de23001b hf_hub_download -----BEGIN PRIVATE KEY----- is how it starts"
    )
    assert create_secrets(**environ).mask_text(text) == text


PLAIN_SETTINGS = """WEATHER_CITY=Rotterdam
WEATHER_CITY='Rotterdam'
HOMETOWN="New York"
GOROD=Санкт-Петербург
PLACE=内蒙古自治区呼和浩特市
CITIES=Rotterdam, Saint Petersburg
ANSWER_IN=Portuguese
REPLY_LANGUAGE=brazilian portuguese
CUISINE=japanese
ZONE=America/Argentina/Buenos_Aires
NOTES=~/Documents/My Notes
REPORT=reports/weekly summary.md
OBSIDIAN=C:\\Users\\Anna\\Notes
SUMMARIZER=claude-sonnet-4-5-20250929
MODEL_FAST=meta-llama/Llama-3.3-70B-Instruct
LOCAL=qwen3:30b-a3b
BLOG=https://blog.example.org/posts/2027/hello-world?page=2
BUDGET_URL=https://docs.google.com/spreadsheets/d/1Bx7MVs0XRA5nFMdKvBdBZjgm4Uqptlbs74Ogv/edit
REPORT_TO=anna.k@example.org,boss@example.org
NAS=nas.example.org:5001
FAMILY=-1001234567890
ALERTS=telegram:123456789
COORDINATES=51.9244,4.4777
YANDEX_FOLDER_ID=b1g8f3k2m9q7r5t1v4x6""".splitlines()
SECRET_SETTINGS = [
    "WEATHER_KEY=Rotterdam",
    "DB_PWD=sunshine",
    "DOOR_PIN=20270108",
    "WIFI=hunter2hunter2",
    "WIFI=Tr0ub4dor&3",
    "WIFI=Summer2027",
    "WIFI=correct horse battery staple",
    "WIFI=correct-horse-battery-staple",
    "WIFI=correcthorsebatterystaple",
    "MAIL=qwhz kxmv plrt nbsd",
    "VISA=4000123412341234",
    "OLD='sunshine'",
    "WEATHER=3f786850e387550fdab836ed7e6dc881",
    "WEATHER_CITY=3f786850e387550fdab836ed7e6dc881",
    "ACME=0b9e3f5c-7d21-4c8a-9e6f-2a1b3c4d5e6f",
    f"ACME_PROJECT={generate_token(32)}",
    f"ACME=/{generate_token(20)}/{generate_token(19)}",
    f"ALERTS=https://hooks.example.org/services/{generate_token(24)}",
    f"RPC_URL=https://rpc.example.org/v2/{generate_token(32)}",
    "FEED=https://example.org/feed?api_key=letmein-now",
    "DATABASE_URL=postgres://app:letmein-now@db/app",
    "NOTIFY_WEBHOOK_URL=https://example.org/hook/plain",
]


@pytest.mark.parametrize("line", PLAIN_SETTINGS + SECRET_SETTINGS)
def test_dotenv_value_is_masked_unless_it_is_a_plain_setting(tmp_path, line):
    home = Home(tmp_path, {})
    home.env.write_text(line + "\n")
    secret_store = Secrets(home)
    (value,) = secret_store.stored.values()
    assert (secret_store.mask_text(value) != value) == (line in SECRET_SETTINGS)


@given(st.integers(0, 10_000), st.integers(20, 64), st.sampled_from([bytes.hex, base64.urlsafe_b64encode]))
def test_generated_token_is_masked_under_any_name(seed, size, encode):
    token = encode(random.Random(seed).randbytes(size))
    token = token if isinstance(token, str) else token.decode()
    assert list_secret_values("ACME", token, VariableOrigin.DOTENV) == [token]


def test_declared_secret_is_masked_whatever_its_form(tmp_path):
    home = Home(tmp_path, {})
    for name, value in (("HOME_CITY", "Rotterdam"), ("TELEGRAM_ALLOWED_USERS", "123456789")):
        Secrets(home).save(name, value, is_declared_secret=True)
    assert Secrets(home).mask_text("Rotterdam 123456789") == "[secret:HOME_CITY] 123456789"
    Secrets(home).remove("HOME_CITY")
    assert "HOME_CITY" not in home.env.read_text()


def test_secrets_command_sets_lists_and_removes(harness):
    harness.home.env.write_text("# mine\nAPI_SERVER_PORT=8642\nA=old-value")
    value = 'it\'s \\n a ${long} "one"\nof two lines\\'
    assert harness.run_cli("secrets", "set", "A", input=value).returncode == 0
    assert Secrets(harness.home).get("A") == value
    assert harness.home.env.stat().st_mode & 0o777 == 0o600
    listed = json.loads(harness.run_cli("secrets", "list", "--json").stdout)
    assert listed == [{"name": "A", "masked": True}, {"name": "API_SERVER_PORT", "masked": False}]
    for arguments, exit_code in ((("set", "B", "x"), 2), (("set", "B"), 2), (("remove", "B"), 1)):
        assert harness.run_cli("secrets", *arguments).returncode == exit_code
    assert harness.run_cli("secrets", "remove", "A").returncode == 0
    assert harness.home.env.read_text() == "# mine\nAPI_SERVER_PORT=8642\n"
