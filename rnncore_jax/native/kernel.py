"""A function that is defined in JAX and runs as a C++ kernel, under every transformation that JAX has.

The kernel gives the value and the reverse-mode gradient, with or without `vmap`. The definition serves the rest:
forward mode, second derivatives, `jax.export`, and programs that are lowered for another platform.
`jax.custom_vjp` would refuse forward mode, so the choice is made by a primitive, as late as when it is lowered.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, PyTree

Arrays = Sequence[Array]
Function = Callable[..., Arrays]  # Of arrays.


class Kernel(Protocol):
    """A differentiable function of a tree of arrays, written twice. It must be hashable."""

    def definition(self, inputs: PyTree) -> Arrays:
        """Compute the outputs in JAX."""

    def forward(self, inputs: PyTree, keep: bool) -> tuple[Arrays, Arrays]:
        """Compute the outputs in C++. With `keep`, also return a tape of what `backward` needs."""

    def backward(self, inputs: PyTree, tape: Arrays, d_outputs: Arrays, wanted: PyTree) -> PyTree:
        """Compute the inputs' gradient in C++. Those leaves that are false in `wanted` may be None."""


@partial(jax.jit, static_argnums=0)
def run_kernel(kernel: Kernel, inputs: PyTree) -> Arrays:
    """Return `kernel.definition(inputs)`, computed by the kernel wherever it can be."""
    leaves, tree = jax.tree.flatten(inputs)
    count = len(leaves)

    def definition(*leaves: Array) -> Arrays:
        return list(kernel.definition(tree.unflatten(leaves)))

    def forward(keep: bool, *leaves: Array) -> Arrays:
        outputs, tape = kernel.forward(tree.unflatten(leaves), keep)
        return [*outputs, *tape]

    @jax.custom_jvp
    def function(*leaves: Array) -> Arrays:
        return _bind(_Versions(definition, partial(forward, False)), leaves)

    def with_tangents(leaves: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        wanted = [not isinstance(tangent, SymbolicZero) for tangent in tangents]
        output_shapes, tape_shapes = jax.eval_shape(lambda *x: kernel.forward(tree.unflatten(x), True), *leaves)
        kept = count + len(tape_shapes)  # The functions below take the inputs, the tape, and then what is linear.

        def without_tape(*leaves: Array) -> Arrays:
            return [*definition(*leaves), *(jnp.full(one.shape, jnp.nan, one.dtype) for one in tape_shapes)]

        def push_forward(*arrays: Array) -> Arrays:
            return jax.jvp(*_with_others_fixed(definition, arrays[:count], wanted), list(arrays[kept:]))[1]

        def pull_back(*arrays: Array) -> Arrays:
            varied, primals = _with_others_fixed(definition, arrays[:count], wanted)
            return jax.vjp(varied, *primals)[1](list(arrays[kept:]))

        def backward(*arrays: Array) -> Arrays:
            inputs = tree.unflatten(arrays[:count])
            gradient = kernel.backward(inputs, arrays[count:kept], arrays[kept:], tree.unflatten(wanted))
            return _where(wanted, tree.flatten_up_to(gradient))

        found = _bind(_Versions(without_tape, partial(forward, True)), leaves)
        outputs, tape = found[: len(output_shapes)], found[len(output_shapes) :]
        linear = _Versions(push_forward, None, transpose=_Versions(pull_back, backward), fixed=kept)
        return outputs, _bind(linear, [*leaves, *tape, *_where(wanted, tangents)], output_shapes)

    function.defjvp(with_tangents, symbolic_zeros=True)
    return function(*leaves)


class _Versions(NamedTuple):
    """A function in JAX, and the same in C++. With a `transpose`, it is linear in all but its first `fixed` arrays."""

    in_jax: Function
    native: Function | None
    transpose: "_Versions | None" = None
    fixed: int = 0

    def mapped(self, axes: Sequence[int | None], outputs: int, **vmap: object) -> "_Versions":
        """Return the function under `vmap`."""
        in_jax, native = (one and jax.vmap(one, tuple(axes), **vmap) for one in (self.in_jax, self.native))  # type: ignore
        transpose = self.transpose and self.transpose.mapped([*axes[: self.fixed], *[0] * outputs], 0, **vmap)
        return _Versions(in_jax, native, transpose, self.fixed)  # type: ignore[arg-type]


def _bind(versions: _Versions, arrays: Arrays, like: Sequence[jax.ShapeDtypeStruct] | None = None) -> Arrays:
    like = jax.eval_shape(versions.native, *arrays) if like is None else like  # type: ignore[arg-type]
    return _kernel_p.bind(*arrays, versions=versions, types=tuple(ShapedArray(one.shape, one.dtype) for one in like))


def _where(chosen: Sequence[bool], arrays: Arrays) -> list[Array]:
    return [x for x, is_chosen in zip(arrays, chosen) if is_chosen]


def _with_others_fixed(function: Function, arrays: Arrays, varied: Sequence[bool]) -> tuple[Function, list[Array]]:
    """Return the function of the varied arrays alone, and those arrays."""

    def of_varied(*given: Array) -> Arrays:
        new = iter(given)
        return list(function(*(next(new) if is_varied else x for x, is_varied in zip(arrays, varied))))

    return of_varied, _where(varied, arrays)


_kernel_p = Primitive("cpu_kernel")
_kernel_p.multiple_results = True
_kernel_p.def_abstract_eval(lambda *_, versions, types: types)
_kernel_p.def_impl(lambda *arrays, versions, types: (versions.native or versions.in_jax)(*arrays))


def _lower(context: mlir.LoweringRuleContext, *values: object, versions: _Versions, types: object) -> object:
    """Lower the kernel for a CPU. An exported program must run where there is no kernel, so it gets the definition."""
    module = context.module_context
    is_native = tuple(module.platforms) == ("cpu",) and not module.lowering_parameters.for_export
    return mlir.lower_fun((is_native and versions.native) or versions.in_jax, multiple_results=True)(context, *values)


def _differentiate(arrays: Arrays, tangents: Arrays, **params: object) -> tuple[Arrays, Arrays]:
    """Take a second derivative, from the definition."""
    versions = params["versions"]
    assert isinstance(versions, _Versions)
    varied = [not isinstance(tangent, ad.Zero) for tangent in tangents]
    _, changes = jax.jvp(*_with_others_fixed(versions.in_jax, arrays, varied), _where(varied, tangents))
    return _kernel_p.bind(*arrays, **params), changes


def _transpose(cotangents: Arrays, *arrays: Array, versions: _Versions, types: object) -> list[Array | None]:
    cotangents = [ad.instantiate_zeros(one) for one in cotangents]
    is_linear = [ad.is_undefined_primal(x) for x in arrays]
    if versions.transpose is None:  # It is a backward pass, which `jax.linear_transpose` is turning round again.
        zeros = [jnp.zeros(x.aval.shape, x.aval.dtype) if linear else x for x, linear in zip(arrays, is_linear)]
        varied, primals = _with_others_fixed(versions.in_jax, zeros, is_linear)
        found = iter(jax.vjp(varied, *primals)[1](cotangents))
        return [next(found) if linear else None for linear in is_linear]
    gradients = [*[None] * versions.fixed, *_bind(versions.transpose, [*arrays[: versions.fixed], *cotangents])]
    return [gradient if linear else None for gradient, linear in zip(gradients, is_linear)]


class _Axis(Protocol):
    """What JAX tells a batching rule of the `vmap`."""

    size: int
    spmd_name: tuple[str, ...] | None


def _batch(
    axis: _Axis, arrays: Arrays, axes: Sequence[int | None], versions: _Versions, types: Sequence[ShapedArray]
) -> tuple[Arrays, list[int | None]]:
    """Map the function. A linear argument always gets the axis, so that JAX sums the gradient of a shared one."""
    if all(one is None for one in axes):
        return _kernel_p.bind(*arrays, versions=versions, types=types), [None] * len(types)
    arrays, axes = list(arrays), list(axes)
    for i in range(versions.fixed, len(arrays)) if versions.transpose else ():
        arrays[i] = jax.lax.broadcast(arrays[i], (axis.size,)) if axes[i] is None else jnp.moveaxis(arrays[i], axes[i], 0)
        axes[i] = 0
    mapped = versions.mapped(axes, len(types), spmd_axis_name=axis.spmd_name)
    like = [jax.ShapeDtypeStruct((axis.size, *one.shape), one.dtype) for one in types]
    return _bind(mapped, arrays, like), [0] * len(types)


mlir.register_lowering(_kernel_p, _lower)
ad.primitive_jvps[_kernel_p] = _differentiate
ad.primitive_transposes[_kernel_p] = _transpose
batching.fancy_primitive_batchers[_kernel_p] = _batch
