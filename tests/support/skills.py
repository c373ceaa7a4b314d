"""Writes skills for tests, including a large generated collection."""

from itertools import product

_NOUNS = """invoice calendar mailbox database photo podcast recipe ticket newsletter contract spreadsheet server
router playlist budget survey warehouse timesheet garden backup"""
_VERBS = "archive audit export import merge monitor rename schedule summarise translate"


def build_skill_text(name, description, body="Do it.\n\n## Check\n\nThe command exits with 0.", extra=""):
    return f"---\nname: {name}\ndescription: {description}\n{extra}---\n\n{body}\n"


def write_skill(root, name, description="Brew tea.", *args, **kwargs):
    (root / name).mkdir(parents=True, exist_ok=True)
    (root / name / "SKILL.md").write_text(build_skill_text(name.rpartition("/")[2], description, *args, **kwargs))
    return root / name


def write_many_skills(root, count):
    for number, (batch, noun, verb) in zip(
        range(count), product(range(99), _NOUNS.split(), _VERBS.split()), strict=False
    ):
        description = (
            f"Use this to {verb} a {noun}, following the house conventions of team {number} from start to end."
        )
        suffix = f"-{batch}" if batch else ""
        write_skill(root, f"{noun}/{verb}-{noun}{suffix}", description, "Step by step.\n" * 300)
