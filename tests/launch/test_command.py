import shlex

import pytest

from outlay_sidecar.cli.launch import service_name


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("python agents/support.py --key secret", "support"),
        ("/venv/bin/python3.13 -u -X dev -W ignore support.py", "support"),
        ("python -um desk.support", "desk.support"),
        ("python -c 'print(\"secret\")'", "python"),
        ("python - secret", "python"),
        ("./support.py", "support"),
        ("uvicorn app:app", "uvicorn"),
        ("uv run python support.py", "support"),
        ("uv run --token secret support.py", "uv"),
        ("opentelemetry-instrument python support.py", "support"),
        ("env KEY=secret python support.py", "env"),
    ],
)
def test_the_default_service_name(command, name):
    assert service_name(shlex.split(command)) == name
