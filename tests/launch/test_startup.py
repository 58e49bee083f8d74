import importlib
import sys
from importlib.machinery import PathFinder

import pytest
import wrapt

from outlay.hooks.imports import ImportWatcher

seen = []


def note(name, module):
    seen.append(module.VALUE)


def misfit(name, module):
    raise RuntimeError("the hook no longer fits")


@pytest.fixture
def watcher(tmp_path, monkeypatch):
    (tmp_path / "some_sdk.py").write_text("VALUE = 7")
    monkeypatch.syspath_prepend(tmp_path)
    watcher = ImportWatcher()
    sys.meta_path.insert(0, watcher)
    seen.clear()
    yield watcher
    sys.meta_path.remove(watcher)
    sys.modules.pop("some_sdk", None)


def test_a_hook_runs_once_its_module_has_loaded_and_leaves_no_trace(watcher):
    watcher.watch("some_sdk", note)
    assert seen == []
    module = importlib.import_module("some_sdk")
    assert seen == [7]
    assert type(module.__loader__) is type(PathFinder.find_spec("some_sdk").loader)
    assert module.__spec__.loader is module.__loader__


def test_a_hook_runs_at_once_for_a_module_that_is_loaded(watcher):
    importlib.import_module("some_sdk")
    watcher.watch("some_sdk", note)
    assert seen == [7]


def test_a_hook_that_fails_fails_every_import(watcher):
    watcher.watch("some_sdk", misfit)
    for _ in range(2):
        with pytest.raises(RuntimeError, match="no longer fits"):
            importlib.import_module("some_sdk")


@pytest.mark.parametrize("ours_first", [True, False])
def test_another_instrumentation_s_import_hook_also_runs(watcher, ours_first):
    watcher.watch("some_sdk", note)
    wrapt.register_post_import_hook(lambda module: note("some_sdk", module), "some_sdk")
    sys.meta_path.remove(watcher)
    theirs = [type(finder) for finder in sys.meta_path].index(wrapt.importer.ImportHookFinder)
    sys.meta_path.insert(theirs if ours_first else theirs + 1, watcher)
    importlib.import_module("some_sdk")
    assert seen == [7, 7]


LOADED = "import sys; print(*sys.modules)"
GUARD_ON = {"OUTLAY_URL": "unix:///nowhere"}


def test_nothing_is_loaded_without_a_sidecar(shell):
    assert "outlay" not in shell.run(sys.executable, "-c", LOADED).stdout.split()


def test_a_program_with_no_sdk_loads_next_to_nothing(shell):
    program = f"import threading, subprocess, concurrent.futures, multiprocessing; {LOADED}"
    bare = set(shell.run(sys.executable, "-c", program).stdout.split())
    guarded = set(shell.run(sys.executable, "-c", program, env=GUARD_ON).stdout.split())
    assert {name.partition(".")[0] for name in guarded - bare} - {"__future__"} == {"outlay"}


PRELUDE = """
import threading
from outlay.errors import ConfigError, SidecarUnavailable
REFUSAL = SidecarUnavailable("No answer.")
def fail(error): raise error
"""


def uncaught(shell, statement, **env):
    return shell.run(sys.executable, "-c", PRELUDE + statement, env=GUARD_ON | env)


@pytest.mark.parametrize(
    ("statement", "exit_code"),
    [
        ("raise REFUSAL", 1),
        (
            "raise ExceptionGroup('', [ExceptionGroup('', [REFUSAL] * 9)])",
            1,
        ),
        ("threading.Thread(target=fail, args=[REFUSAL]).start()", 0),
    ],
)
def test_an_uncaught_refusal_is_one_sentence(shell, statement, exit_code):
    result = uncaught(shell, statement)
    assert result.stderr == "outlay: SidecarUnavailable: No answer.\n"
    assert result.returncode == exit_code


def test_other_errors_keep_their_tracebacks(shell):
    assert uncaught(shell, "1 / 0").stderr.startswith("Traceback")
    mixed = uncaught(shell, "raise ExceptionGroup('', [ConfigError('Wrong.'), KeyError('mine')])")
    assert mixed.stderr.startswith("outlay: ConfigError: Wrong.\n")
    assert "KeyError: 'mine'" in mixed.stderr


def test_a_refusal_s_traceback_can_be_asked_for(shell):
    result = uncaught(shell, "fail(ConfigError('Wrong.'))", OUTLAY_TRACEBACK="1")
    assert "in fail" in result.stderr
