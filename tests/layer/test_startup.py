"""`fast_init` changes how a process imports, so whole-process promises are checked in new interpreters."""

import functools
import gc
import importlib
import json
import os
import subprocess
import sys
import threading
import typing
from concurrent.futures import ThreadPoolExecutor

import pydantic
import pytest

from langgraph_dynamodb import fast_init, startup
from tests.support import loopback
from tests.support.emulator import ROOT

TRACED = {b'"answer"', b"ping", b"pong", b"decorated"}
GRAPH = """
from langgraph_dynamodb import fast_init
with fast_init():
    from botocore.loaders import Loader
    from langchain_core.language_models import llms
    from langchain_core.outputs import Generation
    from langchain_core.prompts import ChatPromptTemplate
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
    "botocore": hasattr(Loader.load_service_model, "__wrapped__"),
    "validators": not ChatPromptTemplate.__pydantic_complete__,
} | {name: name not in sys.modules for name in "httpx2 langsmith.client numpy requests tenacity yaml".split()}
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
import requests, tempfile
from langchain_core.utils import raise_for_status_with_text
refused = requests.Response()
refused.status_code, refused._content = 500, b"refused"
def failure(call):
    try:
        call()
    except Exception as error:
        return repr(error)
with tempfile.NamedTemporaryFile("r", suffix=".yaml") as saved:
    from langchain_core.prompts import PromptTemplate
    PromptTemplate.from_template("{a}").save(saved.name)
    as_yaml = saved.read()
print(json.dumps({
    "yaml": as_yaml,
    "http": [failure(lambda: raise_for_status_with_text(refused))],
    "tracing http": [failure(lambda: langsmith.utils.raise_for_status_with_text(refused))],
    "retry": llms.create_base_retry_decorator([KeyError])(lambda: 3)(),
    "prompt": ChatPromptTemplate([("user", "{a}")]).invoke({"a": "b"}).to_string(),
    "state": graph.get_input_jsonschema(),
    "never built": pydantic.TypeAdapter(object).dump_python(Generation.model_construct(text="a")),
    "client": langsmith.run_trees.Client is langsmith.Client,
    "replica": failure(lambda: langsmith.RunTree(name="run", replicas=[{"client": 1}]))[:90],
    "services": Loader().list_available_services("service-2"),
    "sqs": Loader().load_service_model("sqs", "service-2")["metadata"],
    "unknown service": failure(lambda: Loader().load_service_model("nothing", "service-2")),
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
    for name in ("botocore", "langsmith", "langgraph_sdk", "langchain_core"):
        (record := tmp_path / f"{name}-99.0.dist-info").mkdir()
        (record / "METADATA").write_text(f"Name: {name}\nVersion: 99.0\n")
    fast, plain = in_new_process(GRAPH + SURFACE), in_new_process(GRAPH + SURFACE, tmp_path)
    # Under `make test-lowest`, pydantic itself is a version that was not checked.
    assert set(fast.pop("deferred").values()) == {startup._is_checked("pydantic")}
    assert [name for name, deferred in plain.pop("deferred").items() if deferred] == []
    assert fast == plain
    assert fast["nearest"] == "a"
    assert "replicas.0.client" in fast["replica"]


def traces(run):
    """What a stand-in for LangSmith receives when `run(code, **settings)` runs a graph with tracing on."""
    received = []

    def langsmith(path, body):
        received.append(body)
        return {}, {}

    flush = "langsmith.traceable(lambda: 'decorated')(); "
    flush += "from langchain_core.tracers.langchain import wait_for_all_tracers as wait; wait(); print(1)"
    with loopback.serve(langsmith) as url:
        settings = {"LANGSMITH_TRACING": "true", "LANGSMITH_ENDPOINT": url, "LANGSMITH_API_KEY": "key"}
        run(GRAPH + flush, **settings, LANGSMITH_DISABLE_RUN_COMPRESSION="true")
    return {text for text in TRACED if text in b"".join(received)}


def test_tracing_still_reaches_langsmith():
    assert traces(in_new_process) == TRACED


def test_every_shortcut_was_checked_against_the_pinned_version():
    pins = (ROOT / "requirements/dev.txt").read_text().split()
    assert {f"{name}=={version}" for name, version in startup._CHECKED.items()} <= set(pins)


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
    assert "compile" not in vars(typing)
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
    monkeypatch.setitem(startup._CHECKED, "pydantic", pydantic.VERSION)

    def load(like, files, distribution="pydantic"):
        (tmp_path / "toy").mkdir()
        for name, source in files.items():
            (tmp_path / f"toy/{name}.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setitem(startup._CHECKED, "not-installed", "1")
        monkeypatch.setitem(
            startup._FOR_MODULES, "toy", startup._shortcut_for(like)._replace(distribution=distribution)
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
    assert "VALUE" in vars(shortcut("langsmith.types", PACKAGE, "not-installed"))


def test_a_missing_module_fails_as_usual(monkeypatch):
    monkeypatch.setitem(startup._FOR_MODULES, "toy", startup._FOR_MODULES["langgraph_sdk"])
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


def test_a_deferred_import_becomes_the_real_thing_on_first_use(shortcut):
    source = "import json\nimport numpy as np\ndef norm(x): return np.linalg.norm(x)\ndef typo(): return pn"
    toy = shortcut("langchain_core.vectorstores.utils", {"__init__": source})
    assert vars(toy)["json"] is json
    assert "np" not in vars(toy)
    assert toy.norm([3, 4]) == 5
    assert vars(toy)["np"] is sys.modules["numpy"]
    assert not hasattr(toy, "pn")
    with pytest.raises(NameError):
        toy.typo()


def test_other_modules_can_import_a_deferred_name(shortcut):
    import langsmith

    toy = shortcut("langsmith.run_trees", {"__init__": "from langsmith import client, schemas"})
    assert "client" not in vars(toy)
    assert (toy.client, vars(toy)["schemas"]) == (langsmith.client, langsmith.schemas)


def test_a_missing_library_is_not_deferred(shortcut, monkeypatch):
    monkeypatch.setitem(
        startup._FOR_MODULES,
        "like",
        startup._FOR_MODULES["langsmith.utils"]._replace(
            execute=functools.partial(startup._defer_imports, ["absent"])
        ),
    )
    with pytest.raises(ModuleNotFoundError, match="absent"):
        shortcut("like", {"__init__": "import absent"})


def test_services_are_listed_only_for_an_unknown_name(shortcut):
    source = """
from botocore import loaders
from botocore.exceptions import DataNotFoundError
listed = []
class Loader(loaders.Loader):
    def list_available_services(self, type_name):
        listed.append(type_name)
        return super().list_available_services(type_name)
"""
    toy = shortcut("botocore.loaders", {"__init__": source})
    assert toy.Loader().load_service_model("sqs", "service-2")["metadata"]["serviceId"] == "SQS"
    assert toy.listed == []
    with pytest.raises(toy.DataNotFoundError, match="Unknown service: 'nothing'"):
        toy.Loader().load_service_model("nothing", "service-2")
