"""The workloads of features.py. Each starts the gateway, and measures its rows at each of `scales`."""

import asyncio
import io
import json
import random
import zipfile
from datetime import datetime, timedelta
from functools import partial

from support.calendars import build_calendar, build_event
from support.fake_services import FakeSite
from support.image_apis import API_KEY, PNG, FakeImageApi, encode_base64
from support.mail_servers import build_source
from support.mcp_server import build_server_settings
from support.messengers.email import FakeEmail
from support.office_packages import OOXML, OOXML_NAMESPACES, build_package
from support.pdf_files import build_pdf, draw_text
from support.polling import wait_until
from support.provider import Call, JsonDocument, Reply
from support.skills import build_skill_text, write_many_skills

WORDS = "the invoice was sent to our supplier on Monday and payment is due soon счёт оплачен вовремя 发票 已付"
MEGABYTE = 10**6
_random = random.Random(24)


def build_sentence():
    return f"{' '.join(_random.choices(WORDS.split(), k=8))} {_random.randrange(10**6)}"


def build_text(byte_count):
    """Return distinct lines in three scripts, with about `byte_count` bytes."""
    sentences = [build_sentence() for _ in range(min(byte_count // 66 + 1, 500))]
    return "".join(f"{sentences[index % 500]} {index}\n" for index in range(byte_count // 66))


def build_code(function_count):
    return "".join(
        f"def compute_{index}(rows):\n    return sum(row.total * {index} for row in rows if row.is_paid)\n\n\n"
        for index in range(function_count)
    )


def build_answer(section_count):
    return "".join(
        f"## Part {index}\n\n**{build_sentence()}**, see [the source](https://example.org/{index}) and `item_{index}`."
        f"\n\n- {build_sentence()}\n- *{build_sentence()}*\n\n| Name | Sum |\n|---|--:|\n| счёт | {index} |\n\n"
        f"```python\n{build_code(1)}```\n\n"
        for index in range(section_count)
    )


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def measure_edits(gateway, scales):
    gateway.start()
    for scale in scales:
        half = build_text(750_000 * scale)
        text = f"{half}status: draft\n{half}"
        patch = partial(gateway.call_tool, "patch", old_string="draft", new_string="final")
        write_files(gateway.workspace, {"log.txt": text})
        with gateway.measure("`patch` one word in 1.5 MB"):
            patch("final", path="log.txt")
        with gateway.measure("`patch` that finds no match"):
            patch("not in the file", path="log.txt", old_string="status:  finel")
        write_files(gateway.workspace, {"log.txt": text.replace("\n", "\r\n")})
        with gateway.measure("`patch` a tenth of the lines in 1.5 MB with CRLF"):
            patch("more changes", path="log.txt", old_string="7\n", new_string="seven\n", replace_all=True)
        (gateway.workspace / "log.txt").unlink()
        files = {f"source/{scale}/module_{index}.py": build_code(100) for index in range(20 * scale)}
        write_files(gateway.workspace, files)
        edits = [{"path": name, "old_string": "compute_7(", "new_string": "compute_seven("} for name in files]
        with gateway.measure("`patch` in 20 Python files"):
            gateway.call_tool("patch", "Changed", edits=edits)
        with gateway.measure("`write_file`, 90 kB of Python"):
            gateway.call_tool("write_file", "Created", path=f"new_{scale}.py", content=build_code(1_000 * scale))


def measure_reading(gateway, scales):
    gateway.start()
    for scale in scales:
        files = {f"{scale}/{index % 50}/note_{index}.txt": build_text(2_000) for index in range(500 * scale)}
        write_files(gateway.workspace, files | {f"{scale}/log.txt": build_text(5 * MEGABYTE * scale) + "the needle\n"})
        with gateway.measure("`read_file`, the end of 5 MB"):
            gateway.call_tool("read_file", "needle", path=f"{scale}/log.txt", offset=-50)
        with gateway.measure("`search_files` in 500 files, 6 MB"):
            gateway.call_tool("search_files", "needle", pattern=r"need\w+", path=str(scale))
        with gateway.measure("File browser: ZIP of those files"):
            gateway.request(f"GET /api/files/content?path={scale}")
        with gateway.measure("File browser: preview and download 5 MB"):
            gateway.request(f"GET /api/files/preview?path={scale}/log.txt")
            gateway.request(f"GET /api/files/content?path={scale}/log.txt")
        with gateway.measure("File browser: upload 3 MB"):
            gateway.request(f"POST {gateway.create_conversation()}/files?name=a", content=bytes(3 * MEGABYTE * scale))
        project = gateway.workspace.parents[1] / f"project-{scale}"
        write_files(project, {f"item_{index}": "" for index in range(1_000 * scale)} | {"AGENTS.md": build_text(9_000)})
        with gateway.measure("`switch_project` to 1,000 files"):
            gateway.call_tool("switch_project", "is now", path=str(project))
        project.rename(gateway.workspace / project.name)
        with gateway.measure("File browser: list 1,000 files"):
            gateway.request(f"GET /api/files?path={project.name}")


def build_docx(paragraph_count):
    body = "".join(f"<w:p><w:r><w:t>{build_sentence()}</w:t></w:r></w:p>" for _ in range(paragraph_count))
    document = f'<w:document xmlns:w="{OOXML}/wordprocessingml/2006/main"><w:body>{body}</w:body></w:document>'
    return build_package({"word/document.xml": document}, {"": [("officeDocument", "word/document.xml")]})


def build_xlsx(row_count):
    namespaces = f'xmlns="{OOXML}/spreadsheetml/2006/main" {OOXML_NAMESPACES}'
    rows = "".join(
        f'<row r="{index}"><c t="inlineStr"><is><t>{build_sentence()}</t></is></c>{f"<c><v>{index}</v></c>" * 5}</row>'
        for index in range(1, row_count + 1)
    )
    parts = {
        "xl/workbook.xml": f'<workbook {namespaces}><sheets><sheet name="Sales" r:id="rId1"/></sheets></workbook>',
        "xl/sheet.xml": f"<worksheet {namespaces}><sheetData>{rows}</sheetData></worksheet>",
    }
    relationships = {"": [("officeDocument", "xl/workbook.xml")], "xl/workbook.xml": [("worksheet", "sheet.xml")]}
    return build_package(parts, relationships)


def measure_documents(gateway, scales):
    gateway.start()
    page = "".join(draw_text(f"The invoice {line} was sent on Monday.", y=750 - 15 * line) for line in range(40))
    for scale in scales:
        for label, name, data in (
            ("`read_file`, Word, 1,000 paragraphs", "a.docx", build_docx(1_000 * scale)),
            ("`read_file`, Excel, 5,000 rows", "a.xlsx", build_xlsx(5_000 * scale)),
            ("`read_file`, PDF, 30 pages", "a.pdf", build_pdf(*[page] * 30 * scale)),
        ):
            write_files(gateway.workspace, {name: data})
            with gateway.measure(label):
                gateway.call_tool("read_file", "invoice", path=name)


def measure_web(gateway, scales):
    site = gateway.stack.enter_context(FakeSite())
    gateway.start(calendar={"accounts": {"team": {"provider": "ics", "url": f"{site.url}/feed.ics"}}})
    for scale in scales:
        blocks = (f'<h2>Part</h2><p>{build_text(600)} <a href="/{index}">more</a></p>' for index in range(800 * scale))
        site.pages["/page"] = f"<html><body><main>{''.join(blocks)}</main></body></html>"
        with gateway.measure("`web_extract`, 0.5 MB of HTML"):
            gateway.call_tool("web_extract", "invoice", urls=f"{site.url}/page")
        records = [{"id": index, "tags": ["a", "b"], "title": build_sentence()} for index in range(10_000 * scale)]
        gateway.provider.routes["/records"] = JsonDocument(records)
        with gateway.measure("`http_request`, 1 MB of JSON"):
            gateway.call_tool("http_request", "invoice", url=gateway.provider.base_url.replace("/v1", "/records"))
        starts = (datetime(2020, 1, 1) + timedelta(days=3 * index / scale) for index in range(1_000 * scale))
        site.pages["/feed.ics"] = build_calendar(
            *(
                build_event(f"DTSTART:{start:%Y%m%dT%H%M00Z}", f"SUMMARY:Talk {build_sentence()}", uid=str(start))
                for start in starts
            )
        )
        with gateway.measure("`list_events` in a feed of 1,000"):
            gateway.call_tool("list_events", "Talk", calendar=f"{site.url}/feed.ics", start="2024-03-01")


def measure_mail(gateway, scales):
    messenger = FakeEmail()
    gateway.stack.callback(messenger.close)
    servers = messenger.servers
    gateway.environ |= messenger.get_environ()
    gateway.start(mail={"accounts": {"home": servers.build_account(f"{messenger.username}-tools", save_sent=False)}})
    client = gateway.stack.enter_context(servers.connect_client(f"{messenger.username}-tools"))

    def send_to_channel(answer, file=None):
        gateway.provider.set_responses(Reply(answer))
        messenger.sent_messages.clear()
        messenger.send_user_message(messenger.owner, "Here it is.", file=file)
        asyncio.run(wait_until(lambda: messenger.sent_messages, 600))

    for scale in scales:
        file = (f"scan-{scale}.bin", _random.randbytes(2 * MEGABYTE * scale))
        write_files(gateway.workspace, dict([file]))
        client.append("INBOX", None, None, build_source(f"Scan-{scale}", attachments=[file]))
        listing = gateway.call_tool("mail_search", f"Scan-{scale}", limit=1)
        message_id = next(line for line in listing.splitlines() if f"Scan-{scale}" in line).partition(" | ")[0]
        with gateway.measure("`mail_read`, 2 MB attached"):
            gateway.call_tool("mail_read", file[0], id=message_id)
        with gateway.measure("`mail_save_attachments`, 2 MB"):
            gateway.call_tool("mail_save_attachments", "Saved", id=message_id)
        with gateway.measure("`mail_send`, 2 MB attached"):
            gateway.call_tool("mail_send", "Sent from", to=["bob@example.org"], body="Scan", attachments=[file[0]])
        with gateway.measure("Email channel: receive 2 MB"):
            send_to_channel("Received.", file)
        answer = build_answer(25 * scale)
        with gateway.measure("Email channel: a Markdown answer of 10 kB"):
            send_to_channel(answer)
        with gateway.measure("Web: parse that answer"):
            gateway.request("POST /api/markdown", {"texts": [answer]})


def measure_images(gateway, scales):
    api = gateway.stack.enter_context(FakeImageApi())
    gateway.start(images={"provider": "openai", "base_url": api.get_base_url("openai"), "api_key": API_KEY})
    for scale in scales:
        image = PNG + _random.randbytes(900_000 * scale)
        write_files(gateway.workspace, {"photo.png": image})
        with gateway.measure("`read_file`, an image of 0.9 MB"):
            gateway.call_tool("read_file", "picture", path="photo.png")
        api.outcomes.append((200, {"data": [{"b64_json": encode_base64(image)}]}))
        with gateway.measure("`generate_image`, edit 0.9 MB"):
            gateway.call_tool("generate_image", "Saved", prompt="Add a hat", images=["photo.png"])


def measure_extensions(gateway, scales):
    gateway.start(mcp_servers={"files": build_server_settings(sandbox=False)})
    gateway.call_tool("mcp__files__echo", "")
    for scale in scales:
        write_files(gateway.workspace, {"rows.txt": build_text(500_000 * scale), "note.txt": build_text(2_000)})
        with gateway.measure("An MCP result of 0.5 MB"):
            gateway.call_tool("mcp__files__try", "invoice", action="read", target=str(gateway.workspace / "rows.txt"))
        with gateway.measure("`execute_code` that prints 0.5 MB"):
            gateway.call_tool("execute_code", "invoice", code="print(open('rows.txt').read())")
        with gateway.measure("`execute_code` with 50 tool calls"):
            code = f"for index in range({50 * scale}): tools.read_file('note.txt')"
            gateway.call_tool("execute_code", f"×{50 * scale}]", code=code)


def measure_delegation(gateway, scales):
    gateway.start(subagents={"max_running": 20})
    for scale in scales:
        with gateway.measure("2 subagents"):
            gateway.call_tool("delegate_task", "Ok", tasks=[{"goal": build_sentence()} for _ in range(2 * scale)])
        step = {"id": "notes", "for_each": "inputs.items", "prompt": "Summarize {{ item }}"}
        workflow = {"inputs": {"items": {"type": "array"}}, "steps": [step]}
        write_files(gateway.home.path, {"workflows/notes.yaml": json.dumps(workflow)})
        inputs = {"items": [build_sentence() for _ in range(20 * scale)]}
        with gateway.measure("A workflow over 20 items"):
            gateway.call_tool("workflow", "Ok", action="run", name="notes", inputs=inputs)
        steps = [{"id": f"step_{index}", "prompt": build_sentence(), "when": "1 < 2"} for index in range(50 * scale)]
        content = json.dumps({"steps": steps})
        with gateway.measure("Save a workflow of 50 steps"):
            gateway.call_tool("workflow", "Saved", action="save", name=f"w{scale}", content=content)


def measure_conversation(gateway, scales):
    site = gateway.stack.enter_context(FakeSite())
    gateway.start()
    for scale in scales:
        gateway.provider.set_responses(Reply("Noted."))
        with gateway.measure("A pasted message of 20 kB"):
            gateway.send_message(build_text(20_000 * scale))
        site.pages["/page"] = "".join(
            f"<p>{build_text(600)} https://example.org/{index}" for index in range(200 * scale)
        )
        calls = (
            Call("web_extract", json.dumps({"urls": f"{site.url}/page"})),
            Call("read_result", json.dumps({"handle": "r1", "pattern": "refund|возврат"})),
            Call("web_extract", json.dumps({"urls": f"{site.url}/other?item=17"})),
            Call("write_file", json.dumps({"path": "notes.md", "content": build_answer(10 * scale)})),
        )
        gateway.provider.set_responses(*(Reply(calls=[call]) for call in calls), Reply("Done."))
        with gateway.measure("Fetch 0.1 MB, search it, and write notes"):
            assert gateway.send_message(f"Summarize {site.url}/page.")["outcome"]["steps"] == len(calls) + 1


def build_skill_files(name, file_count, byte_count):
    files = {f"references/{index}.md": build_text(byte_count // file_count) for index in range(file_count - 1)}
    return files | {"SKILL.md": build_skill_text(name, "Prepare the invoices.")}


def measure_skills(gateway, scales):
    site = gateway.stack.enter_context(FakeSite())
    gateway.start()
    for scale in scales:
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, text in build_skill_files(f"billing-{scale}", 100 * scale, MEGABYTE * scale).items():
                archive.writestr(name, text)
        site.pages["/billing.zip"] = buffer.getvalue()
        with gateway.measure("Install a skill of 100 files, 1 MB"):
            change = gateway.request("POST /api/skill-changes", {"source": f"{site.url}/billing.zip"}).json()["change"]
            gateway.request(f"POST /api/skill-changes/{change['id']}/approve")
        write_many_skills(gateway.home.skills, 100 * scale)
        with gateway.measure("List 100 new skills"):
            gateway.request("GET /api/skills")
        with gateway.measure("`skill_view` among 100 skills"):
            gateway.call_tool("skill_view", "Do it", name=f"billing-{scale}")


def measure_marketplace(gateway, scales):
    gateway.start(tenants={"enabled": True})
    keys = {}
    for tenant in ("author", "buyer"):
        gateway.request("POST /api/tenants", {"name": tenant, "plan": "business"})
        response = gateway.request(f"POST /api/tenants/{tenant}/keys", {"scopes": ["read", "manage"]})
        keys[tenant] = response.json()["secret"]
        gateway.request("GET /api/skills", key=keys[tenant])
    for scale in scales:
        name = f"billing-{scale}"
        directory = gateway.home.path / "tenants/author/skills" / name

        def publish_version(version, name=name):
            body = {"skill": name, "version": version, "price": "0"}
            return gateway.request("POST /api/marketplace/releases", body, key=keys["author"]).json()

        write_files(directory, build_skill_files(name, 49 * scale, 350_000 * scale))
        with gateway.measure("Marketplace: publish 49 files, 0.35 MB"):
            release = publish_version("1.0")
        gateway.request(f"POST /api/marketplace-admin/releases/{release['id']}/approve")
        with gateway.measure("Marketplace: install them"):
            body = {field: release[field] for field in ("version", "price", "currency")}
            gateway.request(f"POST /api/marketplace/listings/{release['listing']}/install", body, key=keys["buyer"])
        write_files(directory, build_skill_files(name, 49 * scale, 350_000 * scale))
        release = publish_version("2.0")
        with gateway.measure("Marketplace: diff of a rewrite of all"):
            gateway.request(f"GET /api/marketplace-admin/releases/{release['id']}")


WORKLOADS = {
    "edits": measure_edits,
    "reading": measure_reading,
    "documents": measure_documents,
    "web": measure_web,
    "mail": measure_mail,
    "images": measure_images,
    "extensions": measure_extensions,
    "delegation": measure_delegation,
    "conversation": measure_conversation,
    "skills": measure_skills,
    "marketplace": measure_marketplace,
}
