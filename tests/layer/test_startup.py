"""`fast_init` changes how a process imports, so whole-process promises are checked in new interpreters."""

import gc
import importlib
import json
import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from langgraph_dynamodb import fast_init, startup
from tests.support import loopback
from tests.support.emulator import ROOT

GRAPH = """
from langgraph_dynamodb import fast_init
with fast_init():
    from langchain_core.vectorstores import InMemoryVectorStore
    from langgraph.graph import START, MessagesState, StateGraph
    builder = StateGraph(MessagesState).add_node("answer", lambda state: {"messages": [("ai", "pong")]})
    graph = builder.add_edge(START, "answer").compile()
assert graph.invoke({"messages": ["ping"]})["messages"][-1].text == "pong"
import json, sys, langsmith.schemas
deferred = {
    "langsmith.types": "langsmith.types.dataset" not in sys.modules,
    "langsmith.schemas": not langsmith.schemas.Feedback.__pydantic_complete__,
    "langgraph_sdk": "langgraph_sdk.client" not in sys.modules,
    "numpy": "numpy" not in sys.modules,
}
"""
# Everything that the shortcuts touch, as a user of those modules sees it.
SURFACE = """
import langgraph_sdk, langsmith.types, pydantic
from langchain_core.embeddings import Embeddings
from langgraph.pregel.remote import RemoteGraph
class Lengths(Embeddings):
    def embed_query(self, text): return [float(len(text)), 1.0]
    def embed_documents(self, texts): return [self.embed_query(text) for text in texts]
classes = [value for value in vars(langsmith.schemas).values() if isinstance(value, type)]
models = [c for c in classes if issubclass(c, pydantic.BaseModel) and c is not pydantic.BaseModel]
for model in models:
    model.model_rebuild()
texts = InMemoryVectorStore.from_texts(["a", "long text"], Lengths())
print(json.dumps({
    "deferred": deferred,
    "names": [dir(langgraph_sdk), dir(langsmith.types)],
    "models": [[sorted(m.model_fields), repr(m.model_config), m.__pydantic_complete__] for m in models],
    "remote": type(RemoteGraph("agent", url="http://127.0.0.1").client).__name__,
    "nearest": texts.similarity_search("b", 1)[0].page_content,
}))
"""


def in_new_process(code, *path, **settings):
    environment = (
        os.environ | settings | {"PYTHONPATH": os.pathsep.join(map(str, [*path, ROOT / "layer", ROOT]))}
    )
    guard = "from tests.support import network; network.refuse_the_outside()\n"
    done = subprocess.run(
        [sys.executable, "-c", guard + code], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_importing_the_package_changes_nothing_global():
    before, after, imported = in_new_process("""
import builtins, gc, json, logging, os, sys, threading, warnings
def state():
    return repr([gc.isenabled(), gc.get_freeze_count(), gc.get_threshold(), sys.meta_path, sys.path,
        sys.path_hooks, dict(os.environ), warnings.filters, logging.root.handlers, logging.root.level,
        threading.active_count(), builtins.__import__])
before, known = state(), set(sys.modules)
from langgraph_dynamodb import fast_init
print(json.dumps([before, state(), sorted({name.split(".")[0] for name in sys.modules.keys() - known})]))
""")
    assert after == before
    assert set(imported) - sys.stdlib_module_names == {"langgraph_dynamodb"}


def test_what_is_deferred_works_and_unknown_versions_are_left_alone(tmp_path):
    for name in ("langsmith", "langgraph_sdk", "langchain_core"):
        (record := tmp_path / f"{name}-99.0.dist-info").mkdir()
        (record / "METADATA").write_text(f"Name: {name}\nVersion: 99.0\n")
    fast, plain = in_new_process(GRAPH + SURFACE), in_new_process(GRAPH + SURFACE, tmp_path)
    assert set(fast.pop("deferred").values()) == {True}
    assert set(plain.pop("deferred").values()) == {False}
    assert fast == plain
    assert fast["nearest"] == "a"


def test_tracing_still_reaches_langsmith():
    received = []

    def langsmith(path, body):
        received.append(body)
        return {}, {}

    flush = "from langchain_core.tracers.langchain import wait_for_all_tracers as wait; wait(); print(1)"
    with loopback.serve(langsmith) as url:
        settings = {"LANGSMITH_TRACING": "true", "LANGSMITH_ENDPOINT": url, "LANGSMITH_API_KEY": "key"}
        in_new_process(GRAPH + flush, **settings, LANGSMITH_DISABLE_RUN_COMPRESSION="true")
    assert all(text in b"".join(received) for text in (b'"answer"', b"ping", b"pong"))


def test_every_shortcut_was_checked_against_the_pinned_version():
    pins = (ROOT / "layer/requirements.txt").read_text().split()
    for shortcut in startup._SHORTCUTS.values():
        assert {f"{name}=={version}" for name, version in shortcut.versions.items()} <= set(pins)


@pytest.fixture(autouse=True)
def collector():
    yield
    gc.unfreeze()
    gc.enable()


def test_the_collector_pauses_and_then_skips_what_was_made():
    finders, frozen = list(sys.meta_path), gc.get_freeze_count()
    with fast_init():
        assert not gc.isenabled()
        with fast_init():
            pass
        assert not gc.isenabled()
    assert gc.isenabled()
    assert gc.get_freeze_count() > frozen
    assert sys.meta_path == finders


def test_a_failed_block_restores_everything():
    finders, frozen = list(sys.meta_path), gc.get_freeze_count()
    with pytest.raises(ZeroDivisionError), fast_init():
        raise ZeroDivisionError
    assert gc.isenabled()
    assert gc.get_freeze_count() <= frozen
    assert sys.meta_path == finders


@pytest.fixture
def shortcut(tmp_path, monkeypatch):
    """Imports a package `toy` of the given files under one of the real shortcuts."""

    def load(like, files, versions=None):
        (tmp_path / "toy").mkdir()
        for name, source in files.items():
            (tmp_path / f"toy/{name}.py").write_text(textwrap.dedent(source))
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setitem(
            startup._SHORTCUTS, "toy", startup._SHORTCUTS[like]._replace(versions=versions or {})
        )
        with fast_init():
            return importlib.import_module("toy")

    yield load
    for name in [name for name in sys.modules if name.split(".")[0] == "toy"]:
        del sys.modules[name]


# `heavy` imports its own package, as the SDK's client does.
PACKAGE = {
    "__init__": "from . import run_select_field, heavy\nfrom .heavy import VALUE",
    "run_select_field": "",
    "heavy": "import time, toy\nassert not hasattr(toy, 'absent')\ntime.sleep(0.01)\nVALUE = 7",
}


@pytest.mark.parametrize(
    "use",
    [
        lambda toy: toy.VALUE == 7,
        lambda toy: "VALUE" in dir(toy),
        lambda toy: importlib.import_module("toy.heavy").VALUE == 7,
        lambda toy: not hasattr(toy, "absent"),
    ],
)
def test_any_use_completes_a_deferred_package(shortcut, use):
    toy = shortcut("langsmith.types", PACKAGE)
    assert "toy.heavy" not in sys.modules
    assert use(toy)
    assert vars(toy)["VALUE"] == 7
    assert "__getattr__" not in vars(toy)


def test_threads_that_race_to_a_deferred_package_all_see_it_whole(shortcut):
    toy, together = shortcut("langsmith.types", PACKAGE), threading.Barrier(8)

    def use(_):
        together.wait()
        return toy.VALUE

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(use, range(8))) == [7] * 8


def test_a_missing_distribution_gets_no_shortcut(shortcut):
    assert "VALUE" in vars(shortcut("langsmith.types", PACKAGE, {"not-installed": "1"}))


def test_a_missing_module_fails_as_usual(monkeypatch):
    monkeypatch.setitem(startup._SHORTCUTS, "toy", startup._SHORTCUTS["langgraph_sdk"])
    with pytest.raises(ModuleNotFoundError, match="toy"), fast_init():
        importlib.import_module("toy")


def test_deferred_models_validate_and_later_models_are_ordinary(shortcut):
    import pydantic

    toy = shortcut(
        "langsmith.schemas", {"__init__": "import pydantic\nclass Run(pydantic.BaseModel):\n    n: int"}
    )

    class Tree(toy.Run):
        pass

    assert not toy.Run.__pydantic_complete__
    assert Tree.__pydantic_complete__
    assert pydantic.BaseModel.model_config == {}
    assert toy.Run(n="3").n == 3
    with pytest.raises(pydantic.ValidationError):
        toy.Run(n="three")


def test_the_stand_in_for_numpy_computes(shortcut):
    toy = shortcut("langchain_core.vectorstores.utils", {"__init__": "import json\nimport numpy as np"})
    assert toy.json is json
    assert toy.np is not sys.modules.get("numpy")
    assert toy.np.linalg.norm([3, 4]) == 5
