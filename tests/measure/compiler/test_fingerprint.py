import contextvars
import functools
import linecache
import runpy

import jax
import jax.numpy as jnp
import pytest
from flax import nnx

import flashlib
from flashlib.measure.compiler.fingerprint import fingerprint
from flashlib.naive import naive_attention

CELL = """
SCALE = 2

def helper(x):
    return jnp.exp(x)

def f(x, axis=0):
    return helper(x).sum(axis) * SCALE
"""


def from_cell(source):
    """Define `f` as a notebook does."""
    name = f"<cell {hash(source)}>"
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    namespace = {"__name__": "__main__", "jnp": jnp}
    exec(compile(source, name, "exec"), namespace)
    return namespace["f"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("SCALE = 2", "SCALE = 3"),
        ("SCALE = 2", "SCALE = '2'"),
        ("exp", "exp2"),
        ("axis=0", "axis=1"),
        ("* SCALE", "/ SCALE"),
    ],
)
def test_any_change_to_the_program_changes_it(old, new):
    before, after = (fingerprint(from_cell(text)) for text in (CELL, CELL.replace(old, new)))
    assert before and after and before != after


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("def f(x,", "# why\n\ndef f(x: int,"),
        ("    return h", '    """Says what."""\n    return h'),
        ("SCALE = 2", "SCALE = 2\nx = 9"),
    ],
)
def test_comments_annotations_and_other_variables_do_not(old, new):
    assert (
        fingerprint(from_cell(CELL)) == fingerprint(from_cell(CELL.replace(old, new))) is not None
    )


@pytest.mark.parametrize("kind", ["property", "functools.cached_property", "classmethod"])
def test_every_kind_of_method_counts(kind, tmp_path):
    def named(number):
        path = tmp_path / f"module_{number}.py"
        path.write_text(
            f"import functools\nclass A:\n @{kind}\n def size(self):\n  return {number}\n"
        )
        return fingerprint(runpy.run_path(str(path))["A"])

    assert named(1) != named(2)


CLASSES = """
import dataclasses, typing
from jax.numpy import max as largest

class Base:
    unit = 1
    def padding(self):
        return 2

@dataclasses.dataclass(frozen=True)
class Plan(Base):
    rows: int
    columns: int
    ahead: int = 3
    heads: tuple = dataclasses.field(default_factory=lambda: (4,))
    lanes = 5

class Pair(typing.NamedTuple):
    left: int
    right: int = 6

class Sizes(typing.NamedTuple):
    first: int
    second: int

SIZES, ORDER = Sizes(7, 8), {"q": 1, "k": 1}

def f(x):
    return Plan(1, 2), Pair(1), SIZES.first, list(ORDER), largest(x), f.scale

f.scale = 9
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("rows: int\n    columns: int", "columns: int\n    rows: int"),
        ("first: int\n    second: int", "second: int\n    first: int"),
        ("ahead: int = 3", "ahead: int = 0"),
        ("(4,)", "(0,)"),
        ("right: int = 6", "right: int = 0"),
        ("lanes = 5", "lanes = 0"),
        ("unit = 1", "unit = 0"),
        ("return 2", "return 0"),
        ("Plan(Base)", "Plan"),
        ("    def padding", "    @staticmethod\n    def padding"),
        ('"q": 1, "k": 1', '"k": 1, "q": 1'),
        ("jax.numpy import", "jax.lax import"),
        ("jax.numpy import", "numpy import"),
        ("scale = 9", "scale = 0"),
    ],
)
def test_all_that_a_class_or_a_value_holds_counts(old, new):
    before, after = (fingerprint(from_cell(text)) for text in (CLASSES, CLASSES.replace(old, new)))
    assert before and after and before != after


def test_the_function_that_python_3_14_makes_of_annotations_does_not_count():
    class Plan:
        rows = 1

    before = fingerprint(Plan)
    Plan.__annotate_func__ = lambda _: {"rows": int}
    assert fingerprint(Plan) == before is not None


def test_transformations_and_their_options_count():
    f = naive_attention
    programs = [
        f,
        jax.vmap(f),
        jax.vmap(f, in_axes=1),
        jax.grad(f),
        jax.grad(f, 1),
        jax.checkpoint(f),
    ]
    programs += [
        functools.partial(f, is_causal=True),
        jnp.exp,
        jnp.log,
        lambda x: x + 1,
        lambda x: x + 2,
    ]
    names = [fingerprint(program) for program in programs]
    assert None not in names
    assert len(set(names)) == len(names)
    assert fingerprint(jax.jit(f)) == fingerprint(f)


def test_the_structure_of_a_pytree_counts():
    def layer(**options):
        return nnx.Linear(2, 2, **options, rngs=nnx.Rngs(0))

    trees = [(0, 0), [0, 0], ((0,), 0), {"a": 0}, {"b": 0}, layer(), layer(dtype=jnp.bfloat16)]
    names = [fingerprint(jax.tree.structure(tree)) for tree in trees]
    assert None not in names
    assert len(set(names)) == len(names)
    assert fingerprint(jax.tree.structure(layer())) == names[-2]


def test_what_cannot_be_read_has_no_name():
    opaque = object()
    assert fingerprint(lambda: opaque) is None
    assert fingerprint(from_cell("def f():\n    from mine import g\n    return g()")) is None
    assert fingerprint(eval("lambda x: x")) is None
    assert fingerprint(jax.jacfwd(naive_attention)) is None


def test_a_function_of_the_package_is_followed_whichever_submodules_are_loaded():
    def through_the_package(q):
        return flashlib.attention(q, q, q)

    assert fingerprint(through_the_package)


def test_a_context_variable_counts_with_its_value_and_attention_has_a_name():
    variable = contextvars.ContextVar("size")
    before = fingerprint(variable)
    variable.set(3)
    assert None not in (before, fingerprint(flashlib.attention))
    assert fingerprint(variable) != before
