"""An import-linter contract that allows only the packages that it lists."""

import sys

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, fields, output


class AllowedPackages(Contract):
    allowed = fields.ListField(subfield=fields.StringField())

    def check(self, graph: ImportGraph, verbose: bool) -> ContractCheck:
        allowed: dict[str, set[str]] = {}
        for entry in self.allowed:
            parent, _, packages = entry.partition(":")
            for module in {parent} | graph.find_descendants(parent):
                allowed.setdefault(module, set(sys.stdlib_module_names)).update(packages.split())
        broken = [
            f"{module} imports {imported}"
            for module, packages in sorted(allowed.items())
            for imported in graph.find_modules_directly_imported_by(module)
            if imported.partition(".")[0] not in packages
        ]
        return ContractCheck(kept=not broken, metadata={"broken": broken})

    def render_broken_contract(self, check: ContractCheck) -> None:
        for line in check.metadata["broken"]:
            output.print_error(line)
