"""What follows each hidden layer, and the symmetries that it gives the weights.

Every activation allows permutation and splitting. The rest follows from three attributes.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from weightspace.base import checks


@dataclass(frozen=True)
class Activation(ABC):
    """A function φ of each unit's input z. A subclass that gives a `name` can be chosen by it.

    Attributes:
        rescales: φ(tz) = tφ(z) for t > 0. A unit then splits by √c on both sides; otherwise its copies share
            what flows out.
        linear: φ(z) = z, so that every change of basis keeps the function.
        mirror: The constant in φ(−z) = constant − φ(z), if there is one. A unit can then change sign, provided
            that the constant is 0 or the next layer has a bias to take it.
    """

    rescales: ClassVar[bool] = False
    linear: ClassVar[bool] = False
    mirror: ClassVar[float | None] = None

    def __init_subclass__(cls, name: str | None = None) -> None:
        if name:
            NAMED[name] = cls()

    def flips(self, next_bias: bool) -> bool:
        """Whether a unit can change sign, given whether the next layer has a bias."""
        return self.mirror == 0 or (self.mirror is not None and next_bias)

    @abstractmethod
    def in_jax(self, z: jax.Array) -> jax.Array:
        """φ(z), for the samplers."""

    def blurred(self, z: jax.Array, width: jax.Array) -> jax.Array:
        """φ(z) with any kink rounded off over ±`width`, which is held constant in derivatives."""
        return self.in_jax(z)

    @abstractmethod
    def in_numpy(self, z: np.ndarray) -> np.ndarray:
        """φ(z), in z's precision. It may overwrite z."""

    @abstractmethod
    def derivative(self, z: np.ndarray) -> np.ndarray:
        """φ′(z), in NumPy."""


NAMED: dict[str, Activation] = {}


def _ramp(z: jax.Array, width: jax.Array) -> jax.Array:
    return jax.lax.clamp(z.dtype.type(0), z * (0.5 / width) + 0.5, z.dtype.type(1))


@jax.custom_jvp
def _blurred_relu(z: jax.Array, width: jax.Array) -> jax.Array:
    """ReLU, with a parabola between −`width` and `width`."""
    slope = _ramp(z, width)
    return slope * (z + width * (1 - slope))


_blurred_relu.defjvps(lambda dz, _, z, width: dz * _ramp(z, width), None)


class ReLU(Activation, name="relu"):
    rescales = True

    def in_jax(self, z: jax.Array) -> jax.Array:
        return jax.nn.relu(z)

    def blurred(self, z: jax.Array, width: jax.Array) -> jax.Array:
        return _blurred_relu(z, width)

    def in_numpy(self, z: np.ndarray) -> np.ndarray:
        return np.maximum(z, 0, out=z)

    def derivative(self, z: np.ndarray) -> np.ndarray:
        return np.where(z > 0, 1.0, 0.0)


class Identity(Activation, name="identity"):
    rescales = True
    linear = True
    mirror = 0.0

    def in_jax(self, z: jax.Array) -> jax.Array:
        return z

    def in_numpy(self, z: np.ndarray) -> np.ndarray:
        return z

    def derivative(self, z: np.ndarray) -> np.ndarray:
        return np.ones_like(z)


@dataclass(frozen=True)
class LeakyReLU(Activation):
    """The activation max(z, `slope` × z). There is no default slope: PyTorch's is 0.01, and other tools differ.

    >>> ws.Model(hidden=(4,), activation=ws.LeakyReLU(0.3)).activation
    LeakyReLU(slope=0.3)
    """

    slope: float
    rescales = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "slope", checks.fraction("slope", self.slope))

    def in_jax(self, z: jax.Array) -> jax.Array:
        return jax.nn.leaky_relu(z, self.slope)

    def blurred(self, z: jax.Array, width: jax.Array) -> jax.Array:
        return self.slope * z + (1 - self.slope) * _blurred_relu(z, width)

    def in_numpy(self, z: np.ndarray) -> np.ndarray:
        return np.maximum(z, self.slope * z, out=z)

    def derivative(self, z: np.ndarray) -> np.ndarray:
        return np.where(z > 0, 1.0, self.slope)


class Tanh(Activation, name="tanh"):
    mirror = 0.0

    def in_jax(self, z: jax.Array) -> jax.Array:
        return jnp.tanh(z)

    def in_numpy(self, z: np.ndarray) -> np.ndarray:
        return np.tanh(z, out=z)

    def derivative(self, z: np.ndarray) -> np.ndarray:
        return 1 - np.tanh(z) ** 2


class Sigmoid(Activation, name="sigmoid"):
    mirror = 1.0

    def in_jax(self, z: jax.Array) -> jax.Array:
        return jax.nn.sigmoid(z)

    def in_numpy(self, z: np.ndarray) -> np.ndarray:
        return scipy.special.expit(z, out=z)

    def derivative(self, z: np.ndarray) -> np.ndarray:
        return scipy.special.expit(z) * scipy.special.expit(-z)


class SiLU(Activation, name="silu"):
    def in_jax(self, z: jax.Array) -> jax.Array:
        return jax.nn.silu(z)

    def in_numpy(self, z: np.ndarray) -> np.ndarray:
        return z * scipy.special.expit(z)

    def derivative(self, z: np.ndarray) -> np.ndarray:
        return scipy.special.expit(z) * (1 + z * scipy.special.expit(-z))


class GELU(Activation, name="gelu"):
    def in_jax(self, z: jax.Array) -> jax.Array:
        return jax.nn.gelu(z, approximate=False)

    def in_numpy(self, z: np.ndarray) -> np.ndarray:
        return z * scipy.special.ndtr(z)

    def derivative(self, z: np.ndarray) -> np.ndarray:
        return scipy.special.ndtr(z) + z * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)


class TanhGELU(Activation, name="gelu_tanh"):
    """GELU with the normal distribution function replaced by (1 + tanh(az + abz³))/2, as Flax has it by default."""

    a, b = (2 / np.pi) ** 0.5, 0.044715

    def in_jax(self, z: jax.Array) -> jax.Array:
        return jax.nn.gelu(z, approximate=True)

    def in_numpy(self, z: np.ndarray) -> np.ndarray:
        return z * self._gate(z)

    def derivative(self, z: np.ndarray) -> np.ndarray:
        gate = self._gate(z)
        return gate + 2 * z * gate * (1 - gate) * self.a * (1 + 3 * self.b * z * z)

    def _gate(self, z: np.ndarray) -> np.ndarray:
        return (1 + np.tanh(self.a * z * (1 + self.b * z * z))) / 2


#: An activation as users give it, and as `Model` and `Draws` keep it.
Choice = str | LeakyReLU


def resolve(choice: Choice) -> Activation:
    if isinstance(choice, LeakyReLU):
        return choice
    if not isinstance(choice, str) or choice not in NAMED:
        raise ValueError(f"activation must be one of {', '.join(map(repr, NAMED))} or LeakyReLU(slope), got {choice!r}")
    return NAMED[choice]
