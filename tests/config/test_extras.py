import sys

import pytest

from talaria.core.errors import UsageError
from talaria.util.extras import require_extra


def test_missing_extra_error_has_install_command_for_this_interpreter():
    require_extra("Reading", "text", "json")
    with pytest.raises(UsageError, match=r"^Flying needs the extra `wings`.*'talaria-agent\[wings\]'$") as error:
        require_extra("Flying", "wings", "json", "no_such_package", "no_such_package.part")
    assert sys.executable in str(error.value)


@pytest.mark.parametrize("module", ["onnxruntime", "faster_whisper"])
@pytest.mark.parametrize(
    ("version", "expected"),
    [((3, 14, 8), "'talaria-agent[voice]'"), ((3, 15, 1), "onnxruntime, which has no build for Python 3.15")],
)
def test_extra_without_a_build_names_the_python_version(monkeypatch, module, version, expected):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setattr(sys, "version_info", version)
    with pytest.raises(UsageError) as error:
        require_extra("A voice note", "voice", module)
    assert expected in str(error.value)
