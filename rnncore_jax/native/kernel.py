"""A function that is defined in JAX and runs as a C++ kernel, under every transformation that JAX has.

The kernel gives the value and the reverse-mode gradient, with or without `vmap`. The definition serves forward mode,
second derivatives and `jax.export`. `jax.custom_vjp` would refuse the first of those, so this is a custom JVP whose
linear part is a primitive, and the transpose of that primitive is the kernel's backward pass.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Generic, TypeVar

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array

from rnncore_jax.native.primitive import Arrays, Versions, bind, chosen, pull_back, with_others_fixed

Inputs = TypeVar("Inputs")  # A tree of arrays.


class Kernel(ABC, Generic[Inputs]):
    """A differentiable function, written both in JAX and in C++. An instance must be hashable."""

    @abstractmethod
    def definition(self, inputs: Inputs) -> Arrays:
        """Compute the outputs in JAX."""

    @abstractmethod
    def forward(self, inputs: Inputs, keep: bool) -> tuple[Arrays, Arrays]:
        """Compute the outputs in C++. With `keep`, also return a tape of whatever else `backward` needs."""

    @abstractmethod
    def backward(self, inputs: Inputs, outputs: Arrays, tape: Arrays, d_outputs: Arrays, wanted: Inputs) -> Inputs:
        """Compute the inputs' gradient in C++. `wanted` is true at each leaf that will be read."""

    def forward_elsewhere(self, inputs: Inputs) -> Arrays:
        """Compute the outputs in a program that is traced on a CPU, and then lowered for an accelerator."""
        return self.definition(inputs)

    def backward_elsewhere(self, inputs: Inputs, outputs: Arrays, used: Sequence[bool], d_used: Arrays) -> Inputs:
        """Compute the inputs' gradient in such a program, from that of the outputs that were used."""
        return pull_back(self.definition, [inputs], used, d_used)[0]  # type: ignore[list-item, return-value]


@partial(jax.jit, static_argnums=0)
def run_kernel(kernel: Kernel[Inputs], inputs: Inputs) -> Arrays:
    """Return `kernel.definition(inputs)`, computed by the kernel wherever it can be."""
    leaves, tree = jax.tree.flatten(inputs)
    flat = _FlatKernel(kernel, tree)
    function = jax.custom_jvp(lambda *leaves: bind(flat.forward(tape=None), leaves))
    function.defjvp(flat.with_tangents, symbolic_zeros=True)
    return function(*leaves)


class _FlatKernel(Generic[Inputs]):
    """A kernel's methods as functions of flat lists of arrays, which is what a primitive takes."""

    def __init__(self, kernel: Kernel[Inputs], tree: jax.tree_util.PyTreeDef) -> None:
        self._kernel = kernel
        self._tree = tree

    def definition(self, *leaves: Array) -> Arrays:
        return self._kernel.definition(self._tree.unflatten(leaves))

    def forward(self, tape: Sequence[jax.ShapeDtypeStruct] | None) -> Versions:
        """Return the function that gives the outputs, and then a tape of these shapes. Only the kernel fills that."""

        def blank_tape() -> Arrays:
            return [jnp.full(one.shape, jnp.nan, one.dtype) for one in tape or ()]

        def native(*leaves: Array) -> Arrays:
            outputs, kept = self._kernel.forward(self._tree.unflatten(leaves), tape is not None)
            return [*outputs, *kept]

        return Versions(
            definition=lambda *leaves: [*self.definition(*leaves), *blank_tape()],
            native=native,
            elsewhere=lambda *leaves: [*self._kernel.forward_elsewhere(self._tree.unflatten(leaves)), *blank_tape()],
        )

    def with_tangents(self, leaves: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        """Return the outputs and their tangents."""
        kernel, tree = self._kernel, self._tree
        wanted = [not isinstance(tangent, SymbolicZero) for tangent in tangents]
        output_types, tape_types = jax.eval_shape(lambda *x: kernel.forward(tree.unflatten(x), True), *leaves)
        found = bind(self.forward(tape_types), leaves, [*output_types, *tape_types])
        outputs_at = len(leaves)
        tape_at = outputs_at + len(output_types)
        linear_at = tape_at + len(tape_types)

        # Each of these takes the inputs, the outputs and the tape, and then the arrays that it is linear in.
        def push_forward(*arrays: Array) -> Arrays:
            function, primals = with_others_fixed(self.definition, arrays[:outputs_at], wanted)
            return jax.jvp(function, primals, list(arrays[linear_at:]))[1]

        def by_definition(used: Sequence[bool], *arrays: Array) -> Arrays:
            return pull_back(*with_others_fixed(self.definition, arrays[:outputs_at], wanted), used, arrays[linear_at:])

        def backward(used: Sequence[bool], *arrays: Array) -> Arrays:
            inputs = tree.unflatten(arrays[:outputs_at])
            outputs = arrays[outputs_at:tape_at]
            given = iter(arrays[linear_at:])
            d_outputs = [next(given) if is_used else jnp.zeros_like(x) for x, is_used in zip(outputs, used)]
            gradient = kernel.backward(inputs, outputs, arrays[tape_at:linear_at], d_outputs, tree.unflatten(wanted))
            return chosen(wanted, tree.flatten_up_to(gradient))

        def elsewhere(used: Sequence[bool], *arrays: Array) -> Arrays:
            inputs = tree.unflatten(arrays[:outputs_at])
            gradient = kernel.backward_elsewhere(inputs, arrays[outputs_at:tape_at], used, arrays[linear_at:])
            return chosen(wanted, tree.flatten_up_to(gradient))

        def transpose(used: Sequence[bool]) -> Versions:
            return Versions(partial(by_definition, used), partial(backward, used), partial(elsewhere, used))

        linear = Versions(push_forward, push_forward, push_forward, transpose, linear_at)
        return found[: len(output_types)], bind(linear, [*leaves, *found, *chosen(wanted, tangents)], output_types)
