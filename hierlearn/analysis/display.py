"""A fit as the text and HTML that its estimator shows."""

from html import escape

from hierlearn.analysis.summaries import success_text, summary
from hierlearn.sampling.posterior import Posterior


def status(posterior: Posterior) -> str:
    """One line on what was fitted and how well."""
    training, diagnostics = posterior.model.training, posterior.diagnostics
    groups = {e.design.grouping.name: len(e.design.grouping) for e in posterior.model.effects}
    facts = [f"{len(training.table):,} rows", *(f"{n:,} {name}" for name, n in groups.items())]
    if training.dropped:
        facts.append(f"{training.dropped:,} incomplete rows dropped")
    if success := success_text(posterior.model):
        facts.append(success)
    links = {predictor.parameter.link.name for predictor in posterior.model.predictors}
    if len(links) == 1 and links != {"identity"}:
        facts.append(f"{links.pop()} scale")
    verdict = "converged" if diagnostics.converged else "NOT converged"
    return (
        f"Fitted to {', '.join(facts)}; {verdict} (R-hat {diagnostics.max_r_hat:.3f}, "
        f"ESS {diagnostics.min_ess:.0f}, {diagnostics.divergences} divergences)"
    )


def as_html(heading: str, posterior: Posterior) -> str:
    """The summary and diagnostics for a notebook, with all of the user's text escaped."""
    table = summary(posterior, 0.95).to_html(escape=True, float_format=lambda x: f"{x:.4g}")
    return f"<div><pre>{escape(heading)}</pre><p>{escape(status(posterior))}</p>{table}</div>"
