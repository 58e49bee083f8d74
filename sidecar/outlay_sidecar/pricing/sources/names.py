"""Reads model names, which each seller spells in its own way."""

import re

_BEDROCK_PREFIX = re.compile(r"^(?:[a-z-]+\.){1,2}(?=[a-z])")
_BEDROCK_PROFILE = re.compile(r"([a-z-]+)\.[a-z-]+\.[a-z]")
_FINE_TUNED = re.compile(r"ft:([^:]*).*|(.*)\.ft-.*")
_DATE = re.compile(r"-(\d{4}-\d\d-\d\d|\d{8})\b")
_RELEASE = re.compile(r"(-(latest|preview|exp|default|v?1:0|v1|\d{3,4}|\d\d-(\d\d){1,2}))*-?$")


def last_part(name: str) -> str:
    """The name without the path of an ARN or a Vertex resource, or a prefix like `openai/`."""
    return name.rpartition("/")[2]


def base_name(name: str) -> str:
    """The name without vendor, region, date or release, which all snapshots of a model share."""
    name = last_part(name.lower())
    if tuned := _FINE_TUNED.fullmatch(name):
        return f"ft:{base_name(tuned[1] or tuned[2] or '')}"
    name = re.sub("[.@]", "-", _BEDROCK_PREFIX.sub("", name))
    return _RELEASE.sub("", _DATE.sub("", name), count=1)


def bedrock_profile(name: str) -> str:
    """The `eu` of `eu.amazon.nova-pro-v1:0`, or "" for a model called in its own region."""
    profile = _BEDROCK_PROFILE.match(last_part(name))
    return profile[1] if profile else ""
