"""The check that methods for piecewise-linear networks start with."""

from nnverify.ir.errors import UnsuitedError
from nnverify.ir.network import Elementwise, Network, Opaque, Product


def require_piecewise_linear(network: Network, method: str, alternative: str) -> None:
    if obstacle := first_curved(network):
        raise UnsuitedError(f"{method} needs a piecewise-linear network, but found {obstacle}", alternative)


def first_curved(network: Network) -> str:
    """In words, the first node that is not piecewise linear; or "" if all are."""
    return next((describe(node) for node in network.nodes if isinstance(node, Elementwise | Product | Opaque)), "")


def describe(node: Elementwise | Product | Opaque) -> str:
    if isinstance(node, Elementwise):
        return f"the {node.function.name.lower()} at {node.name}"
    return f"the product at {node.name}" if isinstance(node, Product) else node.name
