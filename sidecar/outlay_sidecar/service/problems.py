"""Why a message was not carried out."""

from outlay_sidecar.schema.messages import Problem, ProblemKind


class Rejected(Exception):
    def __init__(self, kind: ProblemKind, message: str) -> None:
        super().__init__(message)
        self.problem = Problem(error=kind, message=message)
