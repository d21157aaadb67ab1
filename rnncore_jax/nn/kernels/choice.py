"""The walk of `recurrence="kernel"`: each device runs its own platform's kernel on the rows that it holds."""

from collections.abc import Callable
from functools import partial
from typing import NoReturn

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from rnncore_jax.errors import InputError
from rnncore_jax.native.calls import on_each_device
from rnncore_jax.nn.kernels import gpu, tpu
from rnncore_jax.nn.walk import Course, Move, Sequences, Walk


@partial(jax.custom_jvp, nondiff_argnums=(0, 2))
@partial(jax.jit, static_argnames=("move", "reverse"))
def walk(move: Move, course: Course, reverse: tuple[bool, ...]) -> Sequences:
    """A CPU runs the TPU's kernel in Pallas's interpreter: slowly, but a model trained with a kernel works anywhere."""
    hidden, dtype = course.shape[-1], jax.tree.leaves(course.weights)[0].dtype
    if dtype not in (jnp.float32, jnp.bfloat16):
        _refuse(cause=f"the kernel computes in float32 or bfloat16, not {dtype}; cast the weights")
    if 0 in course.shape:
        return jnp.zeros(course.shape, course.dtype)

    def unless(obstacle: str | None, kernel: Walk) -> Callable[[Course], Sequences]:
        return partial(_refused, obstacle) if obstacle else lambda course: kernel(move, course, reverse)

    on_one_device = partial(
        lax.platform_dependent,
        cuda=unless(gpu.obstacle(gpu.Card.in_use(), hidden, dtype), gpu.walk),
        tpu=unless(tpu.obstacle(hidden), tpu.walk),
        cpu=partial(tpu.walk, move, reverse=reverse, interpret=True),
        default=partial(_refused, "there are kernels for NVIDIA cards and TPUs only"),
    )
    return on_each_device(on_one_device)(course)


@walk.defjvp
def _differentiate(*_: object) -> NoReturn:
    _refuse(cause="the kernel has no second derivative; take only the first")


def _refuse(*_: object, cause: str) -> NoReturn:
    raise InputError(f"{cause}, or set recurrence to auto")


def _refused(cause: str, course: Course) -> Sequences:
    """Every platform's branch is traced. This raises later, and only if its branch is the one that is compiled."""
    return _refusal.bind(jax.tree.leaves(course.inputs)[0].astype(course.dtype), cause=cause)


_refusal = Primitive("refusal")
_refusal.def_abstract_eval(lambda like, cause: like)
batching.defvectorized(_refusal)
mlir.register_lowering(_refusal, _refuse)
