import base64
import random

import pytest

from talaria.config.secrets import Secrets


def build_key(seed):
    """Return a PEM block whose first line is the same for every `seed`, as in OpenSSH's Ed25519 keys."""
    lines = [base64.b64encode(random.Random(line_seed).randbytes(48)).decode() for line_seed in (0, seed, seed + 100)]
    return "\n".join(["-----BEGIN OPENSSH " + "PRIVATE KEY-----", *lines, "-----END OPENSSH PRIVATE KEY-----"])


KEY = build_key(1)


@pytest.mark.parametrize(
    "second_key",
    [build_key(2), KEY.replace("\n", "\\n"), KEY.replace("\n", "\n    ")],
    ids=["another key", "escaped", "indented"],
)
def test_each_private_key_in_a_file_is_restored_exactly(harness, second_key):
    secrets = Secrets(harness.home)
    original = f"{KEY}\nnext: {second_key}\n"
    masked = secrets.mask_text(original)
    assert len(set(secrets.find_masks(masked))) == 2
    assert secrets.restore_secrets(masked, original) == original


@pytest.mark.parametrize("line_break", ["\r\n", "\n     7\t"], ids=["CRLF", "line numbers"])
def test_mask_does_not_depend_on_how_the_file_is_displayed(harness, line_break):
    secrets = Secrets(harness.home)
    displayed = secrets.mask_text(KEY.replace("\n", line_break))
    assert secrets.find_masks(displayed) == secrets.find_masks(secrets.mask_text(KEY))
