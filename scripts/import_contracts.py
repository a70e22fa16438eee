"""Two contracts for import-linter."""

from graphlib import CycleError, TopologicalSorter

from importlinter import Contract, ContractCheck, output


class ListedFaults(Contract):
    def check(self, graph, verbose):
        faults = sorted(self.faults(graph))
        return ContractCheck(kept=not faults, metadata={"faults": faults})

    def render_broken_contract(self, check):
        for line in check.metadata["faults"]:
            output.print_error(line)


class PrivateModules(ListedFaults):
    """A module whose name starts with `_` is imported only from within its own package."""

    def faults(self, graph):
        private = [name for name in graph.modules if name.startswith("openprogram.") and "._" in name]
        for name in private:
            package = name.partition("._")[0]
            for importer in graph.find_modules_that_directly_import(name):
                if not f"{importer}.".startswith(f"{package}."):
                    yield f"{importer} -> {name}"


class NoCycles(ListedFaults):
    """Imports inside functions and under `TYPE_CHECKING` count too."""

    def faults(self, graph):
        imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
        try:
            TopologicalSorter(imports).prepare()
        except CycleError as error:
            yield " -> ".join(reversed(error.args[1]))
