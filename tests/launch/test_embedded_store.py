import os
import signal
import stat
import subprocess
import sys
from contextlib import suppress

import pytest
import redis

from outlay.errors import ConfigError, SidecarUnavailable
from outlay_sidecar.embedded.store import embedded_store
from tests.launch.harness import is_alive
from tests.rig.programs import eventually

USER = """
import sys
from outlay_sidecar.embedded.store import embedded_store
with embedded_store() as url:
    print(url, flush=True)
    sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def home(shell, monkeypatch):
    monkeypatch.setenv("OUTLAY_HOME", str(shell.home))
    return shell.home


def ask(url, *command):
    with redis.Redis.from_url(url, decode_responses=True, retry=None) as client:
        return client.execute_command(*command)


def server_pid(url):
    with suppress(redis.ConnectionError):
        ask(url, "PING")
        return ask(url, "INFO", "server")["process_id"]


def parent_of(pid):
    return int(subprocess.check_output(["ps", "-o", "ppid=", "-p", str(pid)]))


def kill_all_after(shell, *commands):
    """Write through a user of the store, then kill that user, the keeper and the server."""
    user = shell.start(sys.executable, "-c", USER)
    url = user.stdout.readline().strip()
    for command in commands:
        ask(url, *command)
    server = server_pid(url)
    for pid in (user.pid, parent_of(server), server):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    eventually(lambda: not is_alive(server))


def test_it_is_durable_private_and_on_no_port(home):
    with embedded_store() as url, redis.Redis.from_url(url, decode_responses=True) as client:
        settings = client.config_get("appendonly", "maxmemory-policy", "port")
        assert settings == {"appendonly": "yes", "maxmemory-policy": "noeviction", "port": "0"}
        for path in (home / "store", home / "store/valkey.sock", home / "store/appendonlydir"):
            assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0


def test_a_home_too_long_for_a_socket_works(tmp_path, monkeypatch):
    deep = tmp_path / ("long näme 'with' %20 marks " * 5) / ("and more " * 12)
    monkeypatch.setenv("OUTLAY_HOME", str(deep))
    with embedded_store() as url:
        ask(url, "SET", "spent", "7")
    assert b"spent" in next(deep.glob("store/appendonlydir/*.incr.aof")).read_bytes()


def test_users_that_start_together_share_one_server(shell):
    users = [shell.start(sys.executable, "-c", USER) for _ in range(4)]
    urls = [user.stdout.readline().strip() for user in users]
    assert [ask(url, "INCR", "spent") for url in urls] == [1, 2, 3, 4]


def test_it_outlives_its_first_user_and_ends_after_the_last_is_killed(shell):
    first = shell.start(sys.executable, "-c", USER)
    server = server_pid(first.stdout.readline().strip())
    keeper = parent_of(server)
    last = shell.start(sys.executable, "-c", USER)
    url = last.stdout.readline().strip()

    first.communicate()
    ask(url, "SET", "spent", "7")
    assert server_pid(url) == server

    last.kill()
    eventually(lambda: not is_alive(server) and not is_alive(keeper))
    with embedded_store() as url:
        assert ask(url, "GET", "spent") == "7"


@pytest.mark.parametrize("victim", ["server", "keeper"])
def test_it_comes_back_with_its_data_while_in_use(victim):
    with embedded_store() as url:
        ask(url, "SET", "spent", "7")
        server = server_pid(url)
        os.kill(server if victim == "server" else parent_of(server), signal.SIGKILL)
        eventually(lambda: server_pid(url) not in (None, server))
        assert ask(url, "GET", "spent") == "7"
        assert not is_alive(server)


def test_a_stale_socket_and_a_half_written_log_block_nothing(shell, home):
    kill_all_after(shell, ("SET", "spent", "7"))
    assert (home / "store/valkey.sock").is_socket()
    with next(home.glob("store/appendonlydir/*.incr.aof")).open("ab") as log:
        log.write(b"*1\r\n$5\r\nMULTI\r\n*3\r\n$3\r\nSET\r\n$5\r\nspe")
    with embedded_store() as url:
        assert ask(url, "GET", "spent") == "7"


def test_a_damaged_log_is_reported_and_never_taken_for_an_empty_ledger(shell, home):
    kill_all_after(shell, ("SET", "spent", "7"))
    log = next(home.glob("store/appendonlydir/*.incr.aof"))
    damaged = b"garbage\r\n" + log.read_bytes()
    log.write_bytes(damaged)
    with pytest.raises(SidecarUnavailable, match="Bad file format"), embedded_store():
        pass
    assert log.read_bytes() == damaged


def test_a_home_that_cannot_be_made_is_named(shell, monkeypatch):
    monkeypatch.setenv("OUTLAY_HOME", str(shell.write("a-file", "")))
    with pytest.raises(ConfigError, match=r"a-file.*OUTLAY_HOME"), embedded_store():
        pass
