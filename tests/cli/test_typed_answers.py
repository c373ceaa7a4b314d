import click
import pytest
from click.testing import CliRunner

from talaria.cli.typed_answers import confirm_or_abort


@pytest.mark.parametrize(
    ("answer", "is_confirmed"),
    [("y", True), ("Да", True), ("是", True), ("lf", True), ("", False), ("н", False), ("always", False)],
)
def test_deletion_is_confirmed_only_by_a_yes_in_any_language(answer, is_confirmed):
    command = click.command()(lambda: confirm_or_abort("Delete?"))
    assert (CliRunner().invoke(command, input=f"{answer}\n").exit_code == 0) == is_confirmed
