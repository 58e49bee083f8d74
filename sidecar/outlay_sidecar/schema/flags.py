"""The lines of policy that `outlay run` takes as flags."""

from dataclasses import dataclass, field

from outlay.protocol import Effect


@dataclass(frozen=True)
class PolicyFlags:
    """The values as they were given."""

    models: list[str] = field(default_factory=list)
    tools: dict[Effect, list[str]] = field(default_factory=dict)
    max_wait_ms: str | None = None
    approvals: bool = False

    @property
    def names(self) -> list[str]:
        """The flags that were given."""
        given = {"--models": self.models, "--max-wait-ms": self.max_wait_ms is not None}
        given |= {f"--{effect}-tool": globs for effect, globs in self.tools.items()}
        return [name for name, value in (given | {"--approvals": self.approvals}).items() if value]
