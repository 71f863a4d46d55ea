"""Families by name."""

from __future__ import annotations

from dataclasses import replace

from glmkit.errors import InputError, listed, unknown
from glmkit.families import links
from glmkit.families.base import Family
from glmkit.families.binomial import Binomial, QuasiBinomial
from glmkit.families.gamma import Exponential, Gamma
from glmkit.families.gaussian import Gaussian
from glmkit.families.inverse_gaussian import InverseGaussian
from glmkit.families.poisson import Poisson, QuasiPoisson

_CLASSES: tuple[type[Family], ...] = (
    Gaussian,
    Binomial,
    Poisson,
    Gamma,
    Exponential,
    InverseGaussian,
    QuasiPoisson,
    QuasiBinomial,
)
FAMILIES = {kind.name: kind for kind in _CLASSES}


def family(name: str, **constants: object) -> Family:
    """A family by name, with its default link."""
    if not isinstance(name, str) or name not in FAMILIES:
        raise unknown("family", str(name), FAMILIES)
    if constants:
        raise InputError(f"The {name} family has no constant {listed([*constants])}. Leave it out.")
    kind = FAMILIES[name]
    return kind(links.link(kind.default_link))


def resolve(given: str | Family, link: str | links.Link | None) -> Family:
    chosen = given if isinstance(given, Family) else family(given)
    if link is None:
        return chosen
    link = link if isinstance(link, links.Link) else links.link(link)
    if link.name in links.LINKS and link.name not in chosen.links:
        raise InputError(
            f"The {link.name} link does not suit the {chosen.name} family. "
            f"Choose from {listed(chosen.links)}."
        )
    return replace(chosen, link=link)
