"""What the paper reports (Cheraghi et al., Table II and section III), and whether it holds here."""

from collections.abc import Iterator

from bdecf.evaluation.bootstrap import Estimate
from bdecf.paper.experiments import DATA_SHARES, at_share
from bdecf.paper.results import Results

HEADLINE = ("HR@10", "NDCG@10", "MRR@10")
PUBLISHED = {
    "ml-100k": {
        "paper": (0.677, 0.402, 0.318),
        "cosine": (0.646, 0.392, 0.315),
        "no-attention": (0.667, 0.387, 0.301),
        "paper/learner": (0.664, 0.391, 0.307),
        "paper/mean": (0.662, 0.391, 0.307),
    },
    "ml-1m": {
        "paper": (0.772, 0.451, 0.353),
        "paper/learner": (0.697, 0.415, 0.328),
        "paper/mean": (0.716, 0.430, 0.341),
    },
    "anime": {"paper": (0.742, 0.475, 0.392), "paper/mean": (0.740, 0.465, 0.379)},
    "book-crossing": {"paper": (0.274, 0.144, 0.105), "paper/mean": (0.281, 0.146, 0.105)},
}
COMPARISONS = {
    "The matching head beats a cosine": ("paper", "cosine"),
    "The product beats concatenation": ("paper", "concatenation"),
    "Attention helps": ("paper", "no-attention"),
    "The ensemble beats one learner": ("paper", "paper/learner"),
    "The meta-MLP beats the mean": ("paper", "paper/mean"),
    "A deeper meta-MLP is better (4 layers against 1)": ("meta-depth-4", "meta-depth-1"),
    "The Bayesian layer helps": ("paper", "not-bayesian"),
    "It beats ALS on a fifth of the data": (
        at_share("paper", DATA_SHARES[0]),
        f"{at_share('baselines', DATA_SHARES[0])}/als",
    ),
}
DOUBT_RATIOS = {
    "Weight uncertainty, under 22 ratings": ("pair_weight_uncertainty", "sparse", 1.6),
    "Spread, under 22 ratings": ("pair_uncertainty", "sparse", 1.9),
    "Weight uncertainty, deviation over 1.3": ("pair_weight_uncertainty", "erratic", 1.2),
    "Spread, deviation over 1.3": ("pair_uncertainty", "erratic", 1.4),
}
PRUNED_SHARE, PRUNING_LOSS = 0.2, 0.005
Claim = tuple[str, str, str, str]  # the claim, the paper's figure, ours, and whether it held


def claims(results: Results) -> Iterator[Claim]:
    """Comparisons are paired differences in NDCG@10."""
    published = PUBLISHED.get(results.name, {})
    for metric, figure in zip(HEADLINE[:2], published.get("paper", ()), strict=False):
        ours = results.score("paper", metric)
        held = "exceeded" if ours.low > figure else "yes" if ours.high >= figure else "no"
        yield metric, f"{figure:.3f}", f"{ours}", held

    for claim, (model, rival) in COMPARISONS.items():
        if results.has(model) and results.has(rival):
            given = rival in published and f"{published[model][1] - published[rival][1]:+.3f}"
            lead = results.lead(model, rival)
            yield claim, given or "no figure", f"{lead:+.3f}", _direction(lead, 0)

    if results.name in PUBLISHED and results.name != "ml-100k":
        return  # the paper makes the other claims of MovieLens users, who have 20 ratings or more
    for claim, (column, group, figure) in DOUBT_RATIOS.items():
        ratio = results.excess_doubt("paper", column, group)
        held = _direction(ratio, 1)
        if held == "yes" and ratio.high < figure:
            held = "in direction only"
        yield claim, f"{figure}×", f"{ratio:.2f}", held

    if results.has(pruned := at_share("pruned", PRUNED_SHARE)):
        whole = results.score("paper", "NDCG@10", first_seed=True).value or 1.0
        loss = Estimate(*(end / whole for end in results.lead("paper", pruned)))
        held = (
            "yes" if loss.value <= PRUNING_LOSS else "no" if loss.low > PRUNING_LOSS else "unclear"
        )
        yield "Pruning 20% loses little", f"{PRUNING_LOSS:.1%}", f"{loss:.1%}", held


def _direction(estimate: Estimate, neutral: float) -> str:
    return "yes" if estimate.low > neutral else "reversed" if estimate.high < neutral else "unclear"
