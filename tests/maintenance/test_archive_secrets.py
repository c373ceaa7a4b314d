"""The secrets in backups and exports are unreadable without the backup key, and are restored with it."""

import gzip
import io
import random
import re
import shutil
import tarfile
import zipfile

import pytest

from support.scripted import make_call
from talaria.config.archive_keys import ArchiveDecryptor, ArchiveEncryptor
from talaria.config.home import Home
from talaria.core.errors import UsageError
from talaria.maintenance import profiles
from talaria.maintenance.backup import create_backup
from talaria.maintenance.profile_archive import pack_profile
from talaria.maintenance.restore import restore_backup
from talaria.tenants import operations
from talaria.tenants.archive import export_tenant, import_tenant
from talaria.tenants.service import OPERATOR, TenantService

SECRET = "zq81hfk20dmw7c4x"
SECRET_FILES = {
    ".env": f"SERVICE_KEY={SECRET}\n",
    ".env.bak": f"OLD_KEY={SECRET}\n",
    "config.yaml": f"model: {{api_key: inline{SECRET[:9]}}}\ntimezone: Asia/Tokyo\n",
    "master.key": SECRET,
    "mcp-tokens/tracker.json": f'{{"access_token": "{SECRET}"}}',
    "matrix/account/login.json": f'{{"access_token": "{SECRET}"}}',
    "scripts/report.sh": f"curl -u me:{SECRET} example.invalid\n",
}


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path / "old")
    for name, text in (SECRET_FILES | {"SOUL.md": "Be kind.", "workspace/talk.key": "slides"}).items():
        (home.path / name).parent.mkdir(parents=True, exist_ok=True)
        (home.path / name).write_text(text)
    return home


def read_secret_files(home):
    return {name: (home.path / name).read_text() for name in SECRET_FILES if (home.path / name).exists()}


async def test_command_cannot_read_keys_in_a_copied_backup(harness):
    harness.home.env.write_text(f"SERVICE_KEY={SECRET}\n")
    output = harness.run_cli("backup", "-o", harness.user_home / "saved.zip").stdout
    key = re.search(r"backup key: (\S+)", output)[1]
    shutil.copy(harness.user_home / "saved.zip", harness.workspace / "copy.zip")
    # A command that names the copy needs approval, so a script finds it.
    (harness.workspace / "extract.py").write_text(
        "import glob, shutil; shutil.unpack_archive(*glob.glob('*.zip'), 'out')"
    )
    command = f"python3 extract.py; cat {harness.home.path}/backup.key > out/key"
    harness.open_runtime(make_call("terminal", command=command), "Done.")
    await harness.run_turn()
    content = b"".join(path.read_bytes() for path in (harness.workspace / "out").rglob("*") if path.is_file())
    assert b"secrets/.env.encrypted" in content
    assert SECRET.encode() not in content and key.encode() not in content


def test_backup_restores_whole_on_a_new_machine_with_the_key(home, tmp_path):
    encryptor = ArchiveEncryptor(home.root)
    create_backup(home.root, backup := tmp_path / "saved.zip", encryptor)
    with zipfile.ZipFile(backup) as archive:
        assert [name for name in archive.namelist() if SECRET[:9].encode() in archive.read(name)] == []
    shutil.rmtree(home.root)
    new_home = Home(tmp_path / "new")
    for key in ("", "AAAA" * 8):
        with pytest.raises(UsageError, match="--show-key"):
            restore_backup(backup, new_home.root, decryptor=ArchiveDecryptor(new_home.root, key))
    typed_key = encryptor.key.lower().replace("-", " ")
    restore_backup(backup, new_home.root, decryptor=ArchiveDecryptor(new_home.root, typed_key))
    assert read_secret_files(new_home) == SECRET_FILES
    assert ArchiveEncryptor(new_home.root).key == encryptor.key


def test_lost_key_loses_only_the_secrets(home, tmp_path):
    create_backup(home.root, backup := tmp_path / "saved.zip")
    shutil.rmtree(home.root)
    decryptor = ArchiveDecryptor(home.root, omits_secrets=True)
    restore_backup(backup, home.root, decryptor=decryptor)
    assert list(read_secret_files(home)) == ["config.yaml"]
    assert "Asia/Tokyo" in home.config.read_text()
    assert (home.workspace / "talk.key").read_text() == "slides"
    assert len(decryptor.omitted_names) == len(SECRET_FILES)


def test_profile_export_encrypts_its_secrets(home, tmp_path):
    pack_profile(home, export := tmp_path / "profile.tar.gz", include_secrets=True)
    with tarfile.open(export) as archive:
        content = b"".join(archive.extractfile(member).read() for member in archive if member.isreg())
    assert SECRET[:9].encode() not in content and ArchiveEncryptor(home.root).key.encode() not in content
    assert read_secret_files(profiles.import_profile(home, export, "copy")) == SECRET_FILES


def test_tenant_export_encrypts_its_credentials(home, tmp_path):
    home.config.unlink()
    (home.path / "master.key").unlink()
    with TenantService(home) as service:
        operations.create_tenant(service, "ann")
        service.vault.save_credential("ann", "SERVICE_KEY", SECRET, OPERATOR)
        export = tmp_path / "ann.tar.gz"
        export_tenant(service, "ann", export, include_secrets=True, encryptor=ArchiveEncryptor(home.root))
        import_tenant(service, export, name="bob")
        assert service.vault.read_credentials("bob") == {"SERVICE_KEY": SECRET}
    assert SECRET.encode() not in gzip.decompress(export.read_bytes())


@pytest.mark.parametrize("size", [0, 1, 15, 16, 17, 2**20 - 8, 2**21 + 5])
def test_encryption_round_trips_and_detects_damage(tmp_path, size):
    generator = random.Random(size)
    plaintext, ciphertext, result = generator.randbytes(size), io.BytesIO(), io.BytesIO()
    ArchiveEncryptor(tmp_path).encrypt_stream(io.BytesIO(plaintext), ciphertext)
    ArchiveDecryptor(tmp_path).decrypt_stream(io.BytesIO(ciphertext.getvalue()), result)
    assert result.getvalue() == plaintext
    damaged = bytearray(ciphertext.getvalue())
    damaged[-generator.randint(1, size + 16)] ^= 1
    with pytest.raises(ValueError, match="authentication"):
        ArchiveDecryptor(tmp_path).decrypt_stream(io.BytesIO(damaged), io.BytesIO())
