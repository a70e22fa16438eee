"""An import-linter contract: a module whose name starts with `_` is imported only from within its own package."""

from importlinter import Contract, ContractCheck, output


class PrivateModules(Contract):
    def check(self, graph, verbose):
        private = [name for name in graph.modules if name.startswith("openprogram.") and "._" in name]
        broken = [
            f"{importer} -> {name}"
            for name in private
            for importer in graph.find_modules_that_directly_import(name)
            if not f"{importer}.".startswith(f"{name.partition('._')[0]}.")
        ]
        return ContractCheck(kept=not broken, metadata={"broken": sorted(broken)})

    def render_broken_contract(self, check):
        for line in check.metadata["broken"]:
            output.print_error(line)
