from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from talaria.core.events import Need
from talaria.policy.shell_effects import infer_effects


def infer_targets(line, kind, cwd=Path("/w"), **environ):
    effects = infer_effects(line, cwd, {"HOME": "/nobody", **environ})
    return [need.target for need in effects.needs if need.kind == kind]


READ_ONLY_COMMANDS = r"""
sleep 1; echo woke-$((100 + 1))
cat log3.txt
grep -rn "a b" . 2>/dev/null | sort | uniq -c | head -n 5
git -C lib --no-pager log -3 && git status --short
for f in *.py; do wc -l "$f"; done
find . -name '*.py' -exec grep -l x {} +
sed -n '10,20p' a.txt
[ -f a ] && echo "${HOME:-none}" || true
timeout 5 sh -c 'ls 2>&1'
cat файл.txt 文件.txt < x
"""
MUTATING_COMMANDS = r"""
echo a > b
cat a >| b
ls &> out
cat a >& b
cat <> a
sort a -o b
sort a > /dev/null -o b
ls | sort > /dev/null -o b
sort --out=b a
sort $X
uniq a b
sed -i s/a/b/ f
sed -n 'w out' f
sed s/a/b/e f
find . -delete
find . -exec touch {} \;
git diff --output=x
git -c core.pager=x log
git branch new
echo $(touch x)
echo `touch x`
echo "${x:-$(touch y)}"
cat <(touch x)
x='a[$(touch y)]'; echo $((x))
x='a[$(touch y)]'; (( x ))
x='a[$(touch y)]'; test -v "$x"
x='$(touch y)'; echo "${x@P}"
PATH=. ls
LD_PRELOAD=./x.so cat a
env PATH=. ls
./ls
$CMD a
ls() { touch x; }; ls
printf -v PATH .; ls
rg --pre ./x y
time -o out ls
xargs sort
ls 'open
python3 -c 'print(1)'
bash script.sh
bash -c "$X"
"""


@pytest.mark.parametrize("line", READ_ONLY_COMMANDS.strip().splitlines())
def test_read_only_command_is_recognized(line):
    assert infer_effects(line, Path("/w")).read_only


@pytest.mark.parametrize(
    "line", [*MUTATING_COMMANDS.strip().splitlines(), "cat <<E\n`touch x`\nE", "cat <<E\n$(touch x)\nE"]
)
def test_possibly_mutating_command_is_not_read_only(line):
    assert not infer_effects(line, Path("/w")).read_only


@pytest.mark.parametrize(
    "line",
    [
        "rm -rf build", "rm build -R", "/bin/rm --recursive -- build", "\\rm -r 'build'", 'r"m" -fr ./build/',
        "cd sub && rm -r ../build", "sudo -u x env A=1 nice -n 5 rm -r build", "bash -lc 'true; rm -r build'",
        "eval rm -r build", "echo $(rm -r build)", "sh <<E\nrm -r build\nE", "if true; then rm -r build; fi",
        "rm 2>/dev/null -r build", "rm \\\n  -r build",
    ],
)  # fmt: skip
def test_recursive_delete_is_detected_in_any_form(line):
    assert infer_targets(line, "destroy") == ["/w/build"]


@pytest.mark.parametrize(
    "line",
    [
        "git reset --hard HEAD~1", "git -C x clean -fdx", "git checkout -- .", "git restore .", "git push -uf",
        "git push --force", "git push origin +main", "git push origin :old", "git branch -D x", "git stash drop",
        "rm *", "rm -rf $DIR", "ls | xargs rm -r", "find . -delete", "find . -exec rm -r {} +",
        "rsync -a --delete a/ b/", "rm -rf $TMPDIR/../x", "TMPDIR=.; rm -rf $TMPDIR/src",
    ],
)  # fmt: skip
def test_destructive_command_has_a_destroy_need(line):
    assert infer_targets(line, "destroy")


@pytest.mark.parametrize(
    "line", ["rm a.txt", "rm -- -r", "git reset HEAD a", "git clean -n", "git restore --staged .", "echo rm -rf x"]
)
def test_harmless_lookalike_has_no_destroy_need(line):
    assert not infer_targets(line, "destroy")


def test_git_needs_the_credentials_for_its_remote(tmp_path):
    for name in (".ssh", ".git"):
        (tmp_path / name).mkdir()
    (tmp_path / ".git-credentials").touch()
    remotes = {"a": "git@example.invalid:r.git", "b": "https://me:pw@example.invalid/r.git", "c": "/srv/r.git"}
    (tmp_path / ".git/config").write_text(
        "".join(f'[remote "{name}"]\r\n\tURL = {url}\r\n' for name, url in remotes.items())
    )
    needs_by_remote = {
        name: set(
            infer_effects(f"git push {name} main", tmp_path, {"HOME": str(tmp_path), "SSH_AUTH_SOCK": "s"}).needs[1:]
        )
        for name in remotes
    }
    assert needs_by_remote == {
        "a": {
            Need("host", "example.invalid:22"),
            Need("send", f"{remotes['a']} from {tmp_path}"),
            Need("read", f"{tmp_path}/.ssh"),
            Need("secret", "SSH_AUTH_SOCK"),
        },
        "b": {
            Need("host", "example.invalid"),
            Need("send", f"https://example.invalid/r.git from {tmp_path}"),
            Need("read", f"{tmp_path}/.git-credentials"),
        },
        "c": {Need("write", "/srv/r.git")},
    }


SHELL_TOKENS = (
    "rm -r git push -C cd sh -c env find -exec ; | && > < $( ) ` ' \" \\ \n <<E E * ~ {} xargs curl timeout я \0 \ud800"
    " ssh scp rsync -e -p -o -J a@b:c http://a:99999 http://[ a..b clone commit -m sudo make"
    " npx docker compose systemctl psql -h redis-cli -s journalctl"
)


@given(
    st.lists(st.sampled_from([*SHELL_TOKENS.split(" "), "''", "x" * 300]), max_size=12).map(" ".join)
    | st.text(max_size=40)
)
def test_any_text_yields_a_run_need(line):
    assert infer_effects(line, Path("/w")).needs[0] == Need("run", line)


def test_huge_or_deeply_nested_line_cannot_hide_a_delete():
    for line in ("echo " + "$(" * 3_000 + ")" * 3_000, "true && " * 5_000 + "true"):
        assert infer_targets(f"rm -r build; {line}", "destroy") == ["/w/build"]
    for line in ("env " * 2_000 + "rm -r build", "rm -r build #" + "x" * 3_000_000):
        assert infer_targets(line, "destroy")
