"""The networks that a VNN-LIB 2.0 query declares, and whether a model fits one."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from lark import Token

from nnverify.frontend.files import read_file
from nnverify.frontend.vnnlib_meaning import MeaningError, ParseTree
from nnverify.ir.declared import Declared, Models, shape_text
from nnverify.ir.network import Port
from nnverify.ir.problem import Model


class DeclaredNetwork(NamedTuple):
    name: Token
    equal_to: str | None
    inputs: tuple[Declared, ...]
    outputs: tuple[Declared, ...]  # after the hidden nodes, which count as outputs
    hidden: tuple[str, ...]  # their names in the model
    places: dict[str, Token]  # where each tensor is declared

    def check(self, model: Model) -> None:
        """Axes of length 1 are ignored, since they change no element's place."""
        for role, tensors, ports in (("input", self.inputs, model.inputs), ("output", self.outputs, model.outputs)):
            skipped = len(self.hidden) * (role == "output")
            if len(tensors) != len(ports):
                declared, listed = len(tensors) - skipped, ", ".join(map(_described, ports[skipped:]))
                cause = f"{self.name} declares {declared} {role}{'s' * (declared != 1)}, but {model.path} has {listed}"
                raise MeaningError(cause, self.name)
            for tensor, port in zip(tensors, ports, strict=True):
                if tensor.type not in ("real", port.dtype) or _long_axes(tensor.shape) != _long_axes(port.shape):
                    cause = f"{tensor.name} is declared as {tensor.type} {shape_text(tensor.shape)}"
                    raise MeaningError(f"{cause}, but {model.path} has {_described(port)}", self.places[tensor.name])


def declared_networks(tree: ParseTree) -> list[DeclaredNetwork]:
    (version,) = tree.children[0].children
    if not version.startswith("<2."):
        raise MeaningError(f"the version is {version}; write <2.0>, or no version for VNN-LIB 1.0", version)
    networks: dict[str, DeclaredNetwork] = {}
    names: set[str] = set()
    counts = {"X": 0, "Y": 0}

    def new(name: Token) -> str:
        if name in names:
            raise MeaningError(f"{name} is declared twice", name)
        names.add(name)
        return str(name)

    def tensor(kind: str, name: Token, element_type: Token, shape: Token, *_: Token) -> Declared:
        declared = Declared(new(name), element_type.lower(), tuple(bracketed(shape)), kind, counts[kind])
        counts[kind] += math.prod(declared.shape)
        return declared

    for name, *lines in (child.children for child in tree.children if child.data == "network"):
        relation, other = lines.pop(0).children if lines[0].data == "equivalence" else (None, None)
        if other and other not in networks:
            raise MeaningError(f"{other} is not a network that is declared before {name}", other)
        networks[new(name)] = DeclaredNetwork(
            name,
            (networks[other].equal_to or str(other)) if other and relation == "equal-to" else None,
            inputs=tuple(tensor("X", *line.children) for line in lines if line.data == "input"),
            outputs=tuple(tensor("Y", *line.children) for line in lines if line.data != "input"),
            hidden=tuple(line.children[3][1:-1] for line in lines if line.data == "hidden"),
            places={str(line.children[0]): line.children[0] for line in lines},
        )
    return list(networks.values())


def model_paths(networks: Sequence[DeclaredNetwork], models: Models) -> list[str]:
    """For each network. One that is `equal-to` another needs no file, but may be given the same one."""
    paths = {"": models} if isinstance(models, str) else dict(models)
    by_name = {str(network.name): network for network in networks}
    left_over = [name for name, network in by_name.items() if not network.equal_to and name not in paths]
    if "" in paths and left_over:
        paths[left_over.pop(0)] = paths.pop("")
    for name, path in paths.items():
        if name not in by_name:
            cause = f"declares no network named {name}" if name else f"has no network left for {path}"
            raise MeaningError(f"{cause}; its networks are {', '.join(by_name)}")
    for name in left_over:
        raise MeaningError(f"no model is given for {name}; add --network {name}=FILE", by_name[name].name)
    for name, network in by_name.items():
        original = paths[network.equal_to or name]
        if paths.get(name, original) != original and read_file(paths[name]) != read_file(original):
            raise MeaningError(f"{name} is equal-to {network.equal_to}, so it takes no model of its own", network.name)
        paths[name] = original
    return [paths[name] for name in by_name]


def bracketed(text: str) -> list[int]:
    """The numbers of a shape, or the indices of an element."""
    return [int(number) for number in text.partition("[")[2].rstrip("]").replace(",", " ").split()]


def _long_axes(shape: Sequence[int]) -> list[int]:
    return [length for length in shape if length != 1]


def _described(port: Port) -> str:
    return f"'{port.name}' ({port.dtype} {shape_text(port.shape)})"
