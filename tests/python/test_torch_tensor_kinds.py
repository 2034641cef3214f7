"""Tensors whose memory is not their value, as arguments, gradients and results."""

import pytest

from torch_harness import compiled, torch

forward_ad = torch.autograd.forward_ad


class Halved(torch.Tensor):
    """Stores half of its value."""

    @staticmethod
    def __new__(cls, half):
        return cls._make_wrapper_subclass(cls, half.shape, half.stride(), dtype=half.dtype)

    def __init__(self, half):
        self.stored = half

    def __repr__(self):
        return "Halved"

    def __tensor_flatten__(self):
        return ["stored"], None

    @staticmethod
    def __tensor_unflatten__(parts, *_):
        return Halved(parts["stored"])

    @classmethod
    def __torch_dispatch__(cls, operator, types, args, kwargs=None):
        values = [x.stored * 2 if isinstance(x, Halved) else x for x in args]
        return Halved(operator(*values, **kwargs or {}) / 2)


@torch.library.custom_op("fusile_test::lazily_negated", mutates_args=())
def lazily_negated(x: torch.Tensor) -> torch.Tensor:
    return x.clone()._neg_view()


lazily_negated.register_fake(torch.empty_like)


def wave(x):
    return (x * 3).cos() + x


def matrix():
    return torch.linspace(-1, 2, 6).view(2, 3)


def gradient(wrap, of_result, **options):
    x = matrix().requires_grad_()
    return torch.autograd.grad(wrap(wave)(x), x, of_result, **options)


def tangent(wrap):
    with forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(wrap(wave)(forward_ad.make_dual(matrix(), -matrix()))))


def jagged(wrap):
    rows = torch.nested.nested_tensor([torch.randn(n, 3) for n in (4, 1, 2)], layout=torch.jagged)
    result = wrap(lambda x: torch.nn.functional.linear(wave(x), matrix()))(rows)
    return result.unbind()


def jagged_result(wrap):
    split = wrap(lambda x, cuts: torch.nested.nested_tensor_from_jagged(wave(x), cuts))
    return split(torch.randn(6, 2), torch.tensor([0, 1, 6])).unbind()


PROGRAMS = {
    "negated": lambda wrap: wrap(wave)(matrix()._neg_view()),
    "negated later": lambda wrap: [*map(wrap(wave), [matrix(), matrix()._neg_view()])],
    "negated result": lambda wrap: wrap(lambda x: wave(x)._neg_view())(matrix()),
    "negated unknown to tracing": lambda wrap: wrap(lambda x: lazily_negated(x) + 1)(matrix()),
    "negated gradient": lambda wrap: gradient(wrap, matrix()._neg_view()),
    "conjugated": lambda wrap: wrap(lambda z: wave(z.imag))((matrix() * 1j).conj()),
    "conjugated within": lambda wrap: wrap(lambda z: wave(z.conj().imag.t()))(matrix() * 1j),
    "zero": lambda wrap: wrap(wave)(torch._efficientzerotensor(2, 3)),
    "zero gradient": lambda wrap: gradient(wrap, torch._efficientzerotensor(2, 3)),
    "batched": lambda wrap: torch.vmap(wrap(wave))(matrix()),
    "batched within": lambda wrap: wrap(torch.vmap(wave))(matrix()),
    "batched gradient": lambda wrap: gradient(wrap, torch.randn(4, 2, 3), is_grads_batched=True),
    "dual": tangent,
    "jagged": jagged,
    "jagged result": jagged_result,
    "subclass": lambda wrap: wrap(wave)(Halved(matrix())).stored,
    "subclass result": lambda wrap: wrap(lambda x: Halved(wave(x)))(matrix()).stored,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_result_is_eagers(name):
    results = []
    for wrap in (lambda function: function, lambda function: compiled(function, fullgraph=False)):
        torch.manual_seed(0)
        with torch.set_grad_enabled("gradient" in name):
            results.append(PROGRAMS[name](wrap))
    torch.testing.assert_close(*results)
