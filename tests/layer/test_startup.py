"""`fast_init` changes how a process imports, so whole-process promises are checked in new interpreters."""

import collections
import dataclasses
import gc
import importlib
import json
import os
import re
import subprocess
import sys
import threading
import typing
from concurrent.futures import ThreadPoolExecutor

import pydantic
import pytest

from langgraph_dynamodb import fast_init
from langgraph_dynamodb.startup import generated, hook, shortcuts
from langgraph_dynamodb.startup.shortcuts import CHECKED, Release
from tests.layer import programs
from tests.support.emulator import ROOT

# Under `make test-lowest`, pydantic is a release that was not checked.
on_checked_releases = pytest.mark.skipif(
    not all(map(hook.home_of, CHECKED.values())), reason="needs the releases that were checked"
)
# The modules that took a shortcut, and the models that have no validator yet.
TOUCHED = """
from langgraph_dynamodb import fast_init
with fast_init():
    import langchain.agents, langchain_aws.chat_models.bedrock_converse, langgraph.prebuilt
import json, sys, pydantic
def models(base):
    return [base, *(model for subclass in base.__subclasses__() for model in models(subclass))]
unbuilt = [model for model in models(pydantic.BaseModel) if not model.__pydantic_complete__]
loaders = {name: type(vars(module).get("__loader__")) for name, module in sys.modules.items()}
print(json.dumps({
    "hooked": [name for name, loader in loaders.items() if "langgraph_dynamodb" in loader.__module__],
    "unbuilt": [f"{m.__module__}.{m.__name__}" for m in unbuilt],
}))
"""
# Every name of every module that has a shortcut, each module in a process where nothing else has been used.
NAMES = """
from importlib import import_module
from langgraph_dynamodb import fast_init
from langgraph_dynamodb.startup.shortcuts import IMPORTS, OTHERS
with fast_init():
    modules = [import_module(name) for name in [*IMPORTS, *OTHERS]]
import json, os, sys, typing
def hints(value):
    try:
        return sorted(typing.get_type_hints(value))
    except Exception as error:
        return type(error).__name__
def describe(module):
    own = [c for c in vars(module).values() if isinstance(c, type) and c.__module__ == module.__name__]
    first = {c.__name__: hints(c) for c in own}
    # pydantic adds a name such as `Model[int]` for each generic model that is in use.
    names = [name for name in dir(module) if name.isidentifier() and not name.startswith("__")]
    values = {name: getattr(module, name) for name in names}
    later = {c.__name__: hints(c) for c in own}
    kinds = {name: type(value).__name__ for name, value in values.items() if type(value) is not type(sys)}
    return {"kinds": kinds, "hints changed": [name for name in first if first[name] != later[name]]}
found = {}
for module in modules:
    read, write = os.pipe()
    if os.fork() == 0:
        with open(write, "w") as pipe:
            json.dump(describe(module), pipe)
        os._exit(0)
    os.close(write)
    found[module.__name__] = json.load(open(read))
    os.wait()
print(json.dumps(found))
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


@on_checked_releases
def test_what_a_graph_defers_still_works():
    programs.check_graph(in_new_process)


@on_checked_releases
def test_what_an_agent_on_bedrock_defers_still_works():
    programs.check_agent(in_new_process)


def test_every_deferred_name_resolves_whichever_module_is_used_first():
    assert in_new_process(NAMES) == in_new_process(programs.without_fast_init(NAMES))


@pytest.fixture(scope="module")
def never_built():
    return set(in_new_process(programs.without_fast_init(TOUCHED))["unbuilt"])


def record(folder, distribution, version):
    (info := folder / f"{distribution.replace('-', '_')}-{version}.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {distribution}\nVersion: {version}\n")


def packages_of(names):
    return {max((p for p in CHECKED if f"{name}.".startswith(f"{p}.")), key=len) for name in names}


@on_checked_releases
@pytest.mark.parametrize("package", CHECKED)
def test_an_unknown_release_is_left_alone_with_what_builds_on_it(package, never_built, tmp_path):
    record(tmp_path, CHECKED[package].distribution, "99.0")
    touched = in_new_process(TOUCHED, tmp_path)
    alone = {name for name, release in CHECKED.items() if package in (name, *release.builds_on)}
    assert packages_of(touched["hooked"]) == CHECKED.keys() - alone - {"pydantic"}
    assert not packages_of(set(touched["unbuilt"]) - never_built) & (alone | {"pydantic"})


def test_an_unknown_python_gets_no_shortcut():
    older = "import langgraph_dynamodb.startup as startup; startup.NEWEST_PYTHON = (3, 10)"
    assert in_new_process(older + TOUCHED)["hooked"] == []


def test_tracing_still_reaches_langsmith():
    assert programs.traces(in_new_process) == programs.TRACED


def test_every_shortcut_was_checked_against_the_pinned_version():
    pins = (ROOT / "requirements/dev.txt").read_text().split()
    assert {f"{release.distribution}=={release.version}" for release in CHECKED.values()} <= set(pins)


@pytest.mark.parametrize("page", ["docs/deploy.md", "examples/README.md"])
def test_the_manual_pins_extras_to_the_checked_releases(page):
    suggested = " ".join(re.findall(r"LAYER_EXTRAS=([^`\n]*)", (ROOT / page).read_text())).replace('"', "")
    assert set(suggested.split()) <= {"{}=={}".format(*release) for release in CHECKED.values()}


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
    assert not {"compile", "exec", "eval"} & {*vars(typing), *vars(dataclasses), *vars(collections)}
    assert sys.meta_path == finders


def test_a_failed_block_restores_everything():
    finders, frozen = list(sys.meta_path), gc.get_freeze_count()
    with pytest.raises(ZeroDivisionError), fast_init():
        raise ZeroDivisionError
    assert gc.isenabled()
    assert gc.get_freeze_count() <= frozen
    assert sys.meta_path == finders


def test_saved_code_serves_the_same_source_and_no_other(tmp_path, monkeypatch):
    def define(field, default):
        point = dataclasses.make_dataclass("Point", [(field, int, default)], frozen=True)
        return repr(point()), repr(collections.namedtuple("Pair", [field])(default))

    with generated.compiled_once(tmp_path) as codes:
        assert define("x", 1) == ("Point(x=1)", "Pair(x=1)")
    codes.save(tmp_path)
    with generated.compiled_once(tmp_path):
        with monkeypatch.context() as patch:
            patch.setattr(generated, "compile", None, raising=False)
            assert define("x", 2) == ("Point(x=2)", "Pair(x=2)")
        assert define("y", 3) == ("Point(y=3)", "Pair(y=3)")
        with pytest.raises(SyntaxError, match="Forward reference"):
            typing.ForwardRef("not a type").__forward_code__  # noqa: B018


@pytest.fixture
def shortcut(tmp_path, monkeypatch):
    """Imports a package `toy` of the given files, with the shortcuts of the module that it is `like`."""
    monkeypatch.setitem(CHECKED, "pydantic", Release("pydantic", pydantic.VERSION))
    monkeypatch.setitem(CHECKED, "toy", Release("toy", "1.0", ("pydantic",)))

    def load(like, files, records=(("", "1.0"),)):
        (tmp_path / "toy").mkdir()
        for name, source in files.items():
            (tmp_path / f"toy/{name}.py").write_text(source)
        for folder, version in records:
            (tmp_path / folder).mkdir(exist_ok=True)
            record(tmp_path / folder, "toy", version)
            monkeypatch.syspath_prepend(tmp_path / folder)
        monkeypatch.syspath_prepend(tmp_path)
        for table in (shortcuts.IMPORTS, shortcuts.OTHERS):
            if like in table:
                monkeypatch.setitem(table, "toy", table[like])
        with fast_init():
            return importlib.import_module("toy")

    yield load
    for name in [name for name in sys.modules if name.startswith("toy")]:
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


@pytest.mark.parametrize(
    "records",
    [[], [("", "1.0.1")], [("", "1.0"), ("", "2.0")], [("elsewhere", "1.0")]],
    ids=["no record", "another release", "one layer over another", "the record of another copy"],
)
def test_a_package_of_uncertain_version_gets_no_shortcut(shortcut, records):
    assert "VALUE" in vars(shortcut("langsmith.types", PACKAGE, records))


def test_a_missing_module_fails_as_usual(shortcut):
    with pytest.raises(ModuleNotFoundError, match=r"toy\.absent"):
        shortcut(None, {"__init__": "import toy.absent"})


DEFINITIONS = """
import pydantic, time
class RunBase(pydantic.BaseModel):
    n: int
class Run(RunBase):
    child: "Later | None" = None
time.sleep(0.01)
class Later(RunBase): ...
"""


def test_threads_that_race_to_deferred_classes_all_get_the_same(shortcut):
    toy, together = shortcut("langsmith.schemas", {"__init__": DEFINITIONS}), threading.Barrier(8)
    base = toy.RunBase
    assert "Run" not in vars(toy)

    def use(_):
        together.wait()
        return toy.Later

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(use, range(8))) == {toy.Later}
    assert toy.RunBase is toy.Later.__base__ is base
    assert toy.Run(n=1, child={"n": "2"}).child == toy.Later(n=2)
    assert pydantic.BaseModel.model_config == {}


def test_the_models_of_an_unchecked_library_are_built_as_usual(shortcut, tmp_path):
    model = "import pydantic\nclass Model(pydantic.BaseModel): ...\n"
    (tmp_path / "toy_library.py").write_text(model + "import toy\nclass Child(toy.Model): ...")
    toy = shortcut(None, {"__init__": model + "import toy_library\nclass After(toy_library.Model): ..."})
    assert toy.toy_library.Model.__pydantic_complete__
    assert toy.toy_library.Child.__pydantic_complete__
    assert not toy.After.__pydantic_complete__
    assert toy.toy_library.Child.model_config == toy.After.model_config == {}


def test_deferred_models_validate_and_later_models_are_ordinary(shortcut):
    toy = shortcut(None, {"__init__": "import pydantic\nclass Run(pydantic.BaseModel):\n    n: int"})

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
    monkeypatch.setitem(shortcuts.IMPORTS, "like", ["absent"])
    with pytest.raises(ModuleNotFoundError, match="absent"):
        shortcut("like", {"__init__": "import absent"})


def test_a_package_that_defers_its_exports_keeps_its_attributes(shortcut, monkeypatch):
    monkeypatch.setitem(shortcuts.IMPORTS, "like", ["toy"])
    init = "from toy.a import A\nfrom toy.b import B\ndef __getattr__(name): return name.upper()"
    toy = shortcut("like", {"__init__": init, "a": "A = 1", "b": "B = 2"})
    assert {"A", "B"} <= set(dir(toy))
    assert (toy.A, toy.other) == (1, "OTHER")
    assert "toy.b" not in sys.modules
    assert toy.b.B == 2
