"""Finds batch axes that a product has merged into its rows or columns."""

from __future__ import annotations

from sdfg.ir import Container, Emitter
from sdfg.library_nodes.shapes import array_element
from sdfg.symbolic import Index, free_symbols, index


def unmerged(b: Emitter, operands: dict[str, Container], axis: int, sides: str) -> dict[str, Container]:
    """The matrices of a product whose rows or columns run over several axes, with those as a batch."""
    for operand in (operands[side] for side in sides):
        element, own = array_element(b.scope, operand), f"${len(operand.shape) + axis}"
        pairs = zip(b.scope[element.container].shape, element.indices, strict=True)
        factors = tuple(extent for extent, subscript in pairs if own in free_symbols(subscript))
        if len(factors) > 1 and index.multiply(*factors) == operand.shape[axis]:
            break
    else:
        return operands
    added, strides = len(factors) - 1, index.dense_strides(factors)

    def batched(name: str, operand: Container) -> Container:
        rank = len(operand.shape) - 2
        shape = [
            *operand.shape[:rank],
            *(factors[:-1] if name in sides else [1] * added),
            *operand.shape[rank:],
        ]
        if name in sides:
            shape[axis] = factors[-1]

        def subscripts(*at: Index) -> list[Index]:
            old = [*at[:rank], *at[-2:]]
            if name in sides:
                old[axis] = index.dot((*at[rank:-2], at[axis]), strides)
            return old

        return b.view(name, operand, shape, subscripts=subscripts)

    return {name: batched(name, operand) for name, operand in operands.items()}
