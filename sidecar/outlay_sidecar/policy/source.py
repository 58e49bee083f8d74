"""Keeps the policy in force up to date with its file."""

import logging
from pathlib import Path
from typing import Self

from outlay.errors import ConfigError
from outlay_sidecar.policy.document import read_document
from outlay_sidecar.policy.loader import parse_policy, read_policy_file
from outlay_sidecar.policy.model import Policy

log = logging.getLogger("outlay.policy")


class PolicySource:
    """Holds the last good policy. `error` says why the file is not the one in force."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.error: str | None = None
        self._current_text = read_policy_file(path) if path else b""
        self._last_read = self._current_text
        self._last_parsed: bytes | None = self._current_text  # whether it was accepted or not
        # A pipe, as from `--policy <(...)`, can be read only once.
        self._watched = path if path and path.is_file() else None
        self.current = parse_policy(self._current_text, str(path))

    @classmethod
    def of(cls, policy: Policy) -> Self:
        source = cls(None)
        source.current = policy
        return source

    def reload(self) -> bool:
        """Applies a change once two calls in a row have read it. Returns whether `current` changed.

        Contents are compared, not times, so that a ConfigMap's swapped symlink is noticed too.
        """
        earlier = self.current
        try:
            if self._watched and (text := self._changed_text(self._watched)) is not None:
                self._adopt(text)
        except ConfigError as error:
            if str(error) != self.error:
                log.error("The last good policy stays in force. %s", error)
            self.error = str(error)
        return self.current is not earlier

    def _changed_text(self, path: Path) -> bytes | None:
        try:
            text = read_policy_file(path)
        except ConfigError:
            self._last_parsed = None  # so that the error clears even if the same file comes back
            raise
        still_changing, self._last_read = text != self._last_read, text
        if still_changing or text == self._last_parsed:
            return None
        self._last_parsed = text
        return text

    def _adopt(self, text: bytes) -> None:
        policy = parse_policy(text, str(self.path))
        self._check_not_cut_off(text, policy)
        if policy.shard_by != self.current.shard_by:
            raise ConfigError("shard_by cannot change: it would hand out fresh counters")
        self._current_text, self.error = text, None
        if policy != self.current:
            self.current = policy
            log.info("The policy was reloaded.")

    def _check_not_cut_off(self, text: bytes, policy: Policy) -> None:
        """Refuses a file that looks half written, which is often valid but has fewer caps."""
        if not _loses_something(self.current, policy):
            return
        if self.current.budgets and not _mentions_budgets(text):
            raise ConfigError(
                f"{self.path} has no budgets, so it may be half written; "
                "to remove them all, write `budgets: []`"
            )
        if self._current_text.startswith(text):
            raise ConfigError(
                f"{self.path} is the policy in force with its end cut off, so it may be half "
                "written; if you meant it, end the file with the line `# end`"
            )


def _mentions_budgets(text: bytes) -> bool:
    root = read_document(text)
    return root is not None and root["budgets"] is not root


def _loses_something(old: Policy, new: Policy) -> bool:
    kept = {budget.name: budget for budget in new.budgets}
    return (old.models, old.tools) != (new.models, new.tools) or any(
        budget.name not in kept
        or budget.limits != kept[budget.name].limits
        or not kept[budget.name].match.items() <= budget.match.items()
        for budget in old.budgets
    )
