import subprocess
import sys

import pytest

CODE = """
from typing import assert_type
from talaria.core.tools import Tool, tool

@tool
def add(a: int, b: int = 0) -> int:
    return a + b

class Shop:
    @tool(read_only=True)
    async def price(self, item: str) -> float:
        return 1.0

async def use() -> None:
    assert_type(add(1, b=2), int)
    assert_type(await Shop().price(item="tea"), float)
    assert_type(await Shop.price(Shop(), "tea"), float)
    assert_type(add.name, str)
    tools: list[Tool] = [add, Shop().price]
    add("1")  # type: ignore[arg-type]
    await Shop().price()  # type: ignore[call-arg]
"""


def test_tool_keeps_its_signature_for_type_checker(tmp_path):
    """With --strict, an unused `type: ignore` is an error, so the ignored lines must fail to type-check."""
    pytest.importorskip("mypy")
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "-c", CODE]
    completed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert completed.returncode == 0, completed.stdout
