"""Gives LiteLLM the budgeted key that it would otherwise read from Postgres."""

import os

from fastapi import Request
from litellm.proxy._types import UserAPIKeyAuth


async def authenticate(request: Request, api_key: str) -> UserAPIKeyAuth:
    return UserAPIKeyAuth(api_key=api_key, max_budget=float(os.environ["CAP_USD"]))
