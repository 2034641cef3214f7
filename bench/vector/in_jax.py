"""The workloads as a JAX user writes them."""

import jax
import jax.numpy as jnp
from jax import Array


def bias_gelu(x: Array, bias: Array) -> Array:
    return jax.nn.gelu(x + bias, approximate=False)


def swiglu(gate: Array, up: Array) -> Array:
    return jax.nn.silu(gate) * up


def add_layer_norm(x: Array, residual: Array, weight: Array, bias: Array) -> Array:
    return jax.nn.standardize(x + residual, epsilon=1e-5) * weight + bias


def add_rms_norm(x: Array, residual: Array, weight: Array) -> Array:
    total = x + residual
    return total * jax.lax.rsqrt(jnp.square(total).mean(-1, keepdims=True) + 1e-6) * weight


def masked_softmax(scores: Array, mask: Array) -> Array:
    return jax.nn.softmax(jnp.where(mask, scores * 0.125, -1e9))


def short_softmax(x: Array) -> Array:
    return jax.nn.softmax(x)


def rotary(x: Array, cos: Array, sin: Array) -> Array:
    half = x.shape[-1] // 2
    return x * cos + jnp.concatenate([-x[..., half:], x[..., :half]], -1) * sin


def quantize_rows(x: Array) -> tuple[Array, Array]:
    scales = jnp.abs(x).max(-1, keepdims=True) / 127
    return jnp.round(x / scales).clip(-127, 127).astype(jnp.int8), scales


def column_moments(x: Array) -> tuple[Array, Array]:
    return x.mean(0), x.var(0)


def add_transposed(a: Array, b: Array) -> Array:
    return jax.nn.relu(a + b.T)
