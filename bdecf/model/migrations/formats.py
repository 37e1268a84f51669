"""Bringing the models of formats 1 and 2 up to today's, as they are loaded."""

import numpy as np
from scipy import sparse

from bdecf.config.run import Config
from bdecf.members.ease import WEIGHT_PARTS
from bdecf.members.settings import MemberSettings
from bdecf.members.tables import Weights, pack_csr, unpack_csr
from bdecf.members.trend import FAVOURITES
from bdecf.model.calibration import Temperature
from bdecf.model.migrations.selection import released_top
from bdecf.model.stack import LATER_STACK


def upgraded_stack(arrays: Weights, config: Config, version: int) -> Weights:
    """A stack started from the members' mean, and the one for `later` was only a weighted sum."""
    if version > 2:
        return arrays
    arrays = _parted(arrays, config) if version == 1 else dict(arrays)
    base, n_members = np.zeros_like(arrays["stack.centre"]), len(config.members)
    base[:n_members] = config.stack.skip / n_members
    arrays |= {"stack.start": base, "stack.base": base, "stack.share": np.ones((), np.float32)}
    if (weights := arrays.pop("later_stack.weights", None)) is not None:
        arrays |= _weighted_sum(config, weights.mean(0), len(base))
    return arrays


def _weighted_sum(config: Config, weights: np.ndarray, n_features: int) -> Weights:
    """As a stack whose copies add nothing. The learners shared one of the `weights`."""
    labels = ["" if name in config.learners else name for name in config.members]
    groups = np.array([[own == label for label in dict.fromkeys(labels)] for own in labels])
    zeros, one = np.zeros(n_features, np.float32), np.ones((), np.float32)
    base = np.pad(groups / groups.sum(0) @ weights, (0, n_features - len(labels))).astype("f4")
    own = {"base": base, "centre": zeros, "scale": zeros + 1, "unit": one}
    own |= {"share": np.zeros_like(one), "baseline": np.zeros_like(one)}
    for copy in range(config.stack.cross_fits):
        own[f"copies.{copy}.output.weight"] = np.zeros((2, n_features), np.float32)
        own[f"copies.{copy}.output.bias"] = np.zeros(2, np.float32)
    return {f"{LATER_STACK}.{name}": array for name, array in own.items()}


def _parted(arrays: Weights, config: Config) -> Weights:
    """Format 1 kept the calibration of both objectives among the stack's own arrays."""
    stack = dict(arrays)
    stack["max_uncertainty"] = stack.pop("ceilings")
    temperature, mass, reach, rating_range = (
        stack.pop(name) for name in ("temperature", "mass", "reach", "rating_range")
    )
    calibrator = {"multiple": reach, "rating_range": rating_range}
    if config.objective == "ranking":
        calibrator = vars(Temperature.neutral())
        calibrator["coefficients"][:, 0] = np.log(temperature)
        calibrator["in_catalogue"][:] = mass
    parts = {"stack": stack, "calibrator": calibrator}
    return {f"{part}.{name}": array for part in parts for name, array in parts[part].items()}


def upgraded_fit(settings: MemberSettings, state: Weights, version: int) -> Weights:
    """EASE kept the items' damping apart from its table, and a sparse one over its own items."""
    if version > 2:
        return state
    if settings.kind == "trend":
        return state | {"favourites": released_top(state["forecasts"], FAVOURITES, in_order=True)}
    if settings.kind not in ("ease", "exposure") or "leverage" in state or "weights" not in state:
        return state
    state, old = dict(state), ("tie_values", "tie_columns", "tie_bounds")
    damping, items, n_items = state.pop("weights"), state["items"], len(state["knows"])
    if "coefficients" in state:
        state["table"] = state.pop("coefficients") * damping[:, None] / damping
        return state
    table = unpack_csr(state, old).to_scipy(len(items)).tocoo()
    values = table.data * damping[table.row] / damping[table.col]
    whole = sparse.csr_array((values, (items[table.row], items[table.col])), (n_items, n_items))
    return {name: x for name, x in state.items() if name not in old} | pack_csr(whole, WEIGHT_PARTS)
