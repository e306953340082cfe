"""Every Python sample in the manual runs, and every link in it leads somewhere."""

import re
import subprocess
import sys
import textwrap

import pytest

from langgraph_dynamodb import Connection, ErrorCode, create_table
from tests.support.emulator import ROOT, isolated_environment, reset

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md")]
SAMPLE = re.compile(r'^( *)```python( title="sketch")?\n(.*?)^\1```', re.DOTALL | re.MULTILINE)


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize(
    "page", [page for page in sorted(PAGES) if SAMPLE.search(page.read_text())], ids=name
)
def test_samples_run(page, ministack, tmp_path):
    """A page's samples run in order, in one process. A sketch needs something not here, and only compiles."""
    program = ["import tests.support.network as guard; guard.refuse_the_outside()"]
    for _, sketch, code in SAMPLE.findall(page.read_text()):
        compile(code := textwrap.dedent(code), name(page), "exec")
        program += [] if sketch else [code]
    if name(page) == "README.md":
        program.append('assert handler({"text": "Hi", "thread": "first"}, None) == "Hello"')
    (tmp_path / "samples.py").write_text("\n".join(program))
    reset(ministack)
    with Connection(endpoint_url=ministack) as connection:
        create_table("agents", connection=connection)
        connection.client("s3").create_bucket(Bucket="payloads")
    settings = {
        "LANGGRAPH_DYNAMODB_TABLE": "agents",
        "LANGGRAPH_DYNAMODB_BUCKET": "payloads",
        "PYTHONPATH": str(ROOT),
    }
    environment = isolated_environment(ministack) | settings
    run = subprocess.run(
        [sys.executable, "samples.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("page", sorted(PAGES), ids=name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose)):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}


def test_every_error_code_is_documented():
    page = (ROOT / "docs/errors.md").read_text()
    assert [code.name for code in ErrorCode if f"| `{code.name}` |" not in page] == []
