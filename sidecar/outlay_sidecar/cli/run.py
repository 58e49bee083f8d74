"""`outlay run`: one command, guarded, as one run."""

import json
import logging
import os
import secrets
import shutil
from typing import TYPE_CHECKING, Annotated

import typer

from outlay.errors import ConfigError, OutlayError
from outlay.protocol import MAX_ID_LENGTH, ScopeSpec
from outlay_sidecar.cli.client import Sidecar, call, find_sidecar, open_client
from outlay_sidecar.cli.options import PolicyFlag, parse_usd, variable, with_limit_flags
from outlay_sidecar.cli.output import say
from outlay_sidecar.launch.command import check_guard_loads, service_name
from outlay_sidecar.launch.process import run_to_end, signals_held
