"""Read permissions for the files of a chat, and shutdown during a send."""

import time
from unicodedata import normalize

from support.polling import wait_until
from support.scripted import make_call


async def test_member_can_read_only_files_of_current_chat(gateway, harness):
    await gateway.start("Kept.")
    messenger = gateway.messenger
    name = "Новый №1.txt"
    await gateway.send_and_wait(messenger.owner, "Keep", file=(name, b"the owner's"))
    await gateway.send_and_wait(messenger.member, "Keep", file=(normalize("NFD", name), b"the member's"))
    await gateway.send_and_wait(messenger.owner, "Keep", messenger.topic, mention=True, file=(name, b"the group's"))
    member_inbox = f"inbox/telegram.{messenger.member}"
    group_inbox = f"inbox/telegram.{messenger.group}"
    (harness.home.workspace / member_inbox / "link").symlink_to(f"../{name}")

    async def read_as_member(path, chat=None):
        gateway.model.set_script(make_call("read_file", path=path), "Done.")
        await gateway.send_and_wait(messenger.member, "Read it", chat, mention=bool(chat))
        return gateway.model.results[-1]

    assert "the member's" in await read_as_member(f"{member_inbox}/{name}")
    assert "the group's" in await read_as_member(f"{group_inbox}/{name}", messenger.group)
    for path in (
        f"inbox/{name}",
        f"{member_inbox}/../{name}",
        f"{member_inbox}/link",
        f"{group_inbox}/{name}",
        f"{member_inbox}0/{name}",
    ):
        assert "may not" in await read_as_member(path)
    assert "may not" in await read_as_member(f"{member_inbox}/{name}", messenger.group)


async def test_shutdown_during_send_does_not_duplicate_message(gateway):
    await gateway.start("Once.")
    messenger = gateway.messenger
    original_call = messenger.call_method

    def call_with_delay(method, fields, file):
        result = original_call(method, fields, file)
        if fields.get("text") == "Once." and method == "sendMessage":
            time.sleep(0.3)
        return result

    messenger.call_method = call_with_delay
    messenger.send_user_message(messenger.owner, "Go")
    await gateway.wait_for_message(messenger.owner, "Once.")
    await gateway.stop()
    await gateway.start("Again.")
    await wait_until(lambda: gateway.is_idle)
    assert gateway.get_texts(messenger.owner) == ["Once."]
