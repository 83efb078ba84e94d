"""Checks `attention`'s arguments, and puts them in the form that every back end takes."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from flashlib.kernels.dtypes import sum_dtype
from flashlib.kernels.plan import LANES

FLOATS = ("float32", "bfloat16", "float16", "float64")
FAR = 2**29  # beyond any key, and safe to add three times to a position in 32 bits
SMALLER = "pass smaller numbers (for ids, np.unique(ids, return_inverse=True) gives some)"


def as_array(name: str, x: Any) -> Array:
    try:
        return jnp.asarray(x)
    except (TypeError, ValueError, OverflowError) as error:
        raise TypeError(f"{name} is {x!r:.60}; pass a JAX or NumPy array of numbers") from error


def checked(**arrays: Any) -> list[Array]:
    """query, key and value, each as (batch, seq, heads, dim)."""
    for name, x in arrays.items():
        if not (hasattr(x, "shape") and hasattr(x, "dtype")):
            raise TypeError(f"{name} is a {type(x).__name__}; pass a JAX or NumPy array")
        if x.ndim not in (3, 4):
            raise ValueError(
                f"{name} has shape {x.shape}; pass (batch, seq, heads, dim) or (seq, heads, dim)"
            )
        if 0 in x.shape[-2:]:
            raise ValueError(
                f"{name} has shape {x.shape}; pass at least one head, of size 1 or more"
            )
        x = arrays[name] = as_array(name, x)
        if x.dtype.name not in FLOATS:
            raise TypeError(f"{name} has dtype {x.dtype}; cast it to float32, bfloat16 or float16")
        if x.dtype != (wanted := arrays["query"].dtype):
            raise TypeError(
                f"{name} has dtype {x.dtype} but query has {wanted}; cast them to the same one"
            )
    _check_shapes({name: x.shape for name, x in arrays.items()})
    return [x if x.ndim == 4 else x[None] for x in arrays.values()]


def _check_shapes(shapes: dict[str, tuple[int, ...]]) -> None:
    for name, other, axis, what in [
        ("key", "query", -4, "batch size"),
        ("value", "query", -4, "batch size"),
        ("key", "query", -1, "head size"),
        ("value", "key", -3, "length"),
        ("value", "key", -2, "head count"),
    ]:
        if (got := (1, *shapes[name])[axis]) != (wanted := (1, *shapes[other])[axis]):
            raise ValueError(
                f"{name} has {what} {got} but {other} has {wanted}; they must be equal "
                f"(the shapes are {shapes[name]} and {shapes[other]})"
            )
    heads, key_heads = shapes["query"][-2], shapes["key"][-2]
    if heads % key_heads != 0:
        if jax.export.is_symbolic_dim(heads):
            raise ValueError(
                f"key has {key_heads} heads, which may not divide query's {heads}; give query's "
                f"as a multiple, such as 4*{key_heads}"
            )
        smaller = ", ".join(str(n) for n in range(1, heads) if heads % n == 0)
        choices = f"{smaller} or {heads}" if smaller else "1"
        raise ValueError(
            f"key has {key_heads} heads, which does not divide query's {heads}; pass {choices}"
        )


def check_share(query: Any, key: Any, value: Any) -> None:
    checked(query=query, key=key, value=value)
    if {query.ndim, key.ndim, value.ndim} != {4}:
        raise ValueError("an array has no batch axis; pass each as (batch, seq, heads, dim)")


def check_saved(query: Any, value: Any, **saved: Any) -> None:
    """The arrays for a backward pass: `lse` has a number for each query, and the others a row."""
    for name, x in saved.items():
        wanted = query.shape[:3] if name == "lse" else (*query.shape[:3], value.shape[3])
        if np.shape(x) != wanted:
            raise ValueError(
                f"{name} has shape {np.shape(x)}; pass {wanted}, as `attention` gives it"
            )
    if saved["lse"].dtype != (dtype := np.dtype(sum_dtype(query))):
        raise TypeError(f"lse has dtype {saved['lse'].dtype}; pass it unrounded, in {dtype}")


def for_scores(name: str, x: Any, scores_shape: tuple[int, ...]) -> Array | None:
    """The bias or the mask, with four axes."""
    if x is None:
        return None
    x = as_array(name, x)
    shape = (1,) * (4 - x.ndim) + x.shape
    if x.ndim > 4 or any(
        n not in (1, wanted) for n, wanted in zip(shape, scores_shape, strict=True)
    ):
        raise ValueError(
            f"{name} has shape {x.shape}; it must broadcast to (batch, heads, queries, keys), "
            f"which is {scores_shape}"
        )
    if name == "mask" and x.dtype != bool:
        raise TypeError(
            f"mask has dtype {x.dtype}; pass booleans, True where a key is seen, or pass it as bias"
        )
    if name == "bias" and x.dtype == bool:
        raise TypeError(
            "bias has dtype bool, and would be added to the scores as 0 and 1; pass it as mask=, "
            "or cast it to floats"
        )
    if jnp.iscomplexobj(x):
        raise TypeError(f"{name} has dtype {x.dtype}; pass real numbers")
    return x.reshape(shape)


def integers(name: str, x: Any, *shapes: tuple[int, ...]) -> Int[Array, "..."]:
    array = as_array(name, x)
    if not jnp.issubdtype(array.dtype, jnp.integer):
        raise TypeError(f"{name} has dtype {array.dtype}; pass integers")
    if array.shape not in shapes:
        raise ValueError(f"{name} has shape {array.shape}; pass {' or '.join(map(str, shapes))}")
    limits = np.iinfo(array.dtype)
    for part in jax.tree.leaves(x):  # JAX drops the upper half of NumPy's 64 bits without a word
        if isinstance(part, np.ndarray | np.integer) and (
            (lost := np.extract((part < limits.min) | (part > limits.max), part)).size
        ):
            raise ValueError(f"{name} holds {lost[0]}, which {array.dtype} cannot; {SMALLER}")
    return array


def _clipped(x: Int[Array, "..."], least: int, most: Any) -> Int[Array, "..."]:
    """In 32 bits, without wrapping round."""
    if not np.can_cast(x.dtype, np.int32):
        x = x.clip(max(-2 * FAR, np.iinfo(x.dtype).min), 2 * FAR)
    return jnp.clip(x.astype(jnp.int32), least, most)


def _in_32_bits(*ids: Int[Array, "b 1 1 _"]) -> list[Int[Array, "b 1 1 _"]]:
    """Under jax_enable_x64, ranks keep wider ids apart, and in order."""
    if any(x.dtype.itemsize > 4 for x in ids):
        wide = [x.astype(jnp.int64) for x in ids]
        every = jnp.concatenate(wide, axis=3).ravel().sort()
        ids = tuple(jnp.searchsorted(every, x, method="sort") for x in wide)
    return [x.astype(jnp.int32) for x in ids]


def lengths(name: str, x: Any, batch: int, most: int) -> Int[Array, "b 1 1 1"] | None:
    if x is None:
        return None
    shapes = [(batch,), ()] if batch == 1 else [(batch,)]
    return _clipped(integers(name, x, *shapes), 0, most).reshape(batch, 1, 1, 1)


def segments(ids: Any, batch: int, queries: int, keys: int) -> dict[str, Any]:
    if ids is None:
        return {}
    is_pair = isinstance(ids, tuple) or (
        isinstance(ids, list) and all(hasattr(x, "shape") for x in ids)
    )
    if (len(ids) != 2) if is_pair else (queries != keys):
        raise ValueError(
            f"segment_ids must give ids to {queries} queries and {keys} keys; pass a pair of "
            "arrays, (query ids, key ids), or one array if the lengths are equal"
        )

    def as_a_row(x: Any, length: int) -> Int[Array, "b 1 1 n"]:
        shapes = [(batch, length), (length,)] if batch == 1 else [(batch, length)]
        return integers("segment_ids", x, *shapes).reshape(batch, 1, 1, length)

    query_ids, key_ids = ids if is_pair else (ids, ids)
    q, k = _in_32_bits(as_a_row(query_ids, queries), as_a_row(key_ids, keys))
    differ = query_ids is not key_ids
    return {"query_segments": q.swapaxes(2, 3), "key_segments": k, "keys_have_other_ids": differ}


def check_flag(name: str, x: Any) -> None:
    if np.ndim(x):
        raise TypeError(f"{name} has shape {np.shape(x)}; pass True or False, for the whole call")
    if isinstance(x, jax.core.Tracer):
        raise TypeError(f"{name} is traced; pass True or False (under jit, make it static)")
    if x not in (0, 1):
        raise TypeError(f"{name} is {x!r}; pass True or False")


def first_position(x: Any, is_causal: bool, window: Any, queries: int, keys: int) -> Any:
    """At position 0 a lone query would ignore its cache, which nobody means without saying so."""
    if x is None and queries == 1 and keys not in (0, 1) and (is_causal or window is not None):
        name = "is_causal" if is_causal else "local_window_size"
        raise ValueError(
            f"there is one query against {keys} keys, and {name} needs its position; pass "
            "query_offset, the number of keys before its own"
        )
    return 0 if x is None else x


def band(is_causal: bool, window: Any, offset: Any, batch: int) -> dict[str, Any]:
    """The bounds on `key - query`, as a Mask's fields."""
    left, right = _window(window)
    if _is_int(offset) and abs(int(offset)) > FAR:
        raise ValueError(f"query_offset is {offset}; pass one within ±{FAR}")
    # Any other offset goes as an array, so that a loop over positions compiles only once.
    if not (_is_int(offset) and offset % LANES == 0):
        offset = integers("query_offset", offset, (), (batch,)).reshape(-1, 1, 1, 1)
    offset = _near(offset, FAR)
    low = None if left is None else offset - left
    if is_causal:
        high = offset
    elif right is None:
        high = None
    else:
        high = offset + right
    ends = {"lowest": low, "highest": high}
    traced = {name: x.reshape(-1, 1, 1, 1) for name, x in ends.items() if isinstance(x, jax.Array)}
    return traced | {"band": tuple(None if name in traced else x for name, x in ends.items())}


def _window(window: Any) -> tuple[Any, Any]:
    if window is None:
        return None, None
    sides = window if isinstance(window, tuple | list) or np.ndim(window) else (window, window)
    if len(sides) != 2:
        raise ValueError(f"local_window_size is {window!r}; pass an int, or a pair (left, right)")
    sizes = (x if _is_int(x) else integers("local_window_size", x, ()) for x in sides)
    left, right = (_near(x, 2 * FAR) for x in sizes)  # as far as the keys, from any offset
    if any(not isinstance(x, jax.core.Tracer) and np.asarray(x) < 0 for x in sides):
        raise ValueError(f"local_window_size is {window!r}; pass sizes of 0 or more")
    return left, right


def _is_int(x: Any) -> bool:
    return isinstance(x, int | np.integer) and not isinstance(x, bool)


def _near(x: Any, most: int) -> Any:
    return max(-most, min(int(x), most)) if _is_int(x) else _clipped(x, -most, most)


def scale(x: Any, q: Array) -> tuple[float, Float[Array, "1 1 1 1"] | None]:
    """As a part that is known when tracing, and a part that is not."""
    remedy = "pass one finite number, or None for 1/sqrt(dim)"
    if x is None:
        if jax.export.is_symbolic_dim(q.shape[3]):
            raise ValueError("query has a symbolic head size, so scale has no default; pass one")
        return q.shape[3] ** -0.5, None
    if isinstance(x, list | tuple) or np.size(x) != 1:
        shape = as_array("scale", x).shape
        raise TypeError(
            f"scale has shape {shape}; pass one number, and to give each head its own scale, "
            "multiply query by them"
        )
    if not isinstance(x, jax.core.Tracer):
        return _number("scale", np.reshape(x, ()) if np.ndim(x) else x, remedy), None
    if not jnp.isdtype(x.dtype, ("integral", "real floating")):
        raise TypeError(f"scale has dtype {x.dtype}; {remedy}")
    return 1.0, x.astype(sum_dtype(q)).reshape(1, 1, 1, 1)


def cap(x: Any) -> float | None:
    remedy = "pass a positive number, or None for no cap"
    if x is not None and (x := _number("logit_softcap", x, remedy)) <= 0:
        raise ValueError(f"logit_softcap is {x}; {remedy}")
    return x


def sinks(x: Any, q: Array) -> Float[Array, "1 h 1 1"] | None:
    if x is None:
        return None
    x = as_array("sinks", x)
    if x.shape != (q.shape[1],):
        raise ValueError(f"sinks has shape {x.shape}; pass a logit for each head, ({q.shape[1]},)")
    if not jnp.isdtype(x.dtype, ("integral", "real floating")):
        raise TypeError(f"sinks has dtype {x.dtype}; pass real numbers")
    return x.astype(sum_dtype(q)).reshape(1, -1, 1, 1)


def dropout(rate: Any, key: Any) -> float:
    remedy = "pass the share of weights to drop, at least 0 and below 1"
    if not 0 <= (rate := _number("dropout_rate", rate, remedy)) < 1:
        raise ValueError(f"dropout_rate is {rate}; {remedy}")
    if rate == 0:
        return 0.0
    remedy = "pass one key, such as jax.random.key(0), and a new one at each step"
    if key is None:
        raise ValueError(f"dropout_rate is {rate}, but there is no dropout_key; {remedy}")
    try:
        jax.eval_shape(jax.random.bits, key)
    except (TypeError, ValueError) as error:
        what = f"{key.dtype}{list(key.shape)}" if hasattr(key, "shape") else f"{key!r:.60}"
        raise TypeError(f"dropout_key is {what}; {remedy}") from error
    return rate


def _number(name: str, x: Any, remedy: str) -> float:
    """One finite real number that is known when tracing."""
    if np.ndim(x):
        raise TypeError(f"{name} has shape {np.shape(x)}; {remedy}")
    if isinstance(x, jax.core.Tracer):
        raise TypeError(f"{name} is traced; {remedy} (under jit, make it static)")
    if not any(jnp.issubdtype(np.asarray(x).dtype, t) for t in (jnp.integer, jnp.floating)):
        raise TypeError(f"{name} is {x!r}; {remedy}")
    if not math.isfinite(x):
        raise ValueError(f"{name} is {x}; {remedy}")
    return float(x)
