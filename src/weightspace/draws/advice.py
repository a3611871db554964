"""What to try when a run goes wrong, in terms of the settings that its caller has."""

from collections.abc import Callable
from typing import NamedTuple

from weightspace.draws.draws import Draws


class Advice(NamedTuple):
    """A sentence for each fault. The defaults speak to a caller of `sample`."""

    not_finite: str = "Try standardised data or, with SGLD, a smaller step_size."
    stuck: str = "Try a longer warmup, other starting points or standardised data."
    far_below: str = "Try starts from optimize with more restarts, a wider network or a longer warmup."
    drifting: str = "Use a longer warmup, or run on and drop the early draws."
    divergent: str = "Try a higher target_acceptance or a longer warmup."
    no_noise: str = "No setting of the sampler helps then: give the noise, as in Gaussian(0.01)."
    no_floor: str = "Give it a floor, as in Heteroscedastic(floor={floor:.1g})."
    #: From the draws so far, and the number to add to each chain, to a sentence on how to add them.
    go_on: Callable[[Draws, int], str] = lambda draws, more: (
        f"To go on, call sample(..., resume=fit, draws={more})." if draws.state else ""
    )
