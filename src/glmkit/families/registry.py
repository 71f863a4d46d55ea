"""Families by name."""

from __future__ import annotations

from dataclasses import replace

from glmkit.errors import InputError, listed, unknown
from glmkit.families import links, zeros
from glmkit.families.base import Family
from glmkit.families.beta import Beta
from glmkit.families.beta_binomial import BetaBinomial
from glmkit.families.binomial import Binomial, QuasiBinomial
from glmkit.families.dirichlet import Dirichlet
from glmkit.families.gamma import Exponential, Gamma
from glmkit.families.gaussian import Gaussian
from glmkit.families.hurdle_amounts import HurdleGamma, HurdleLogNormal
from glmkit.families.inverse_gaussian import InverseGaussian
from glmkit.families.multinomial import Multinomial
from glmkit.families.negative_binomial import NegativeBinomial
from glmkit.families.negative_binomial_1 import NegativeBinomial1
from glmkit.families.ordered_beta import OrderedBeta
from glmkit.families.ordinal import Ordinal
from glmkit.families.poisson import Poisson, QuasiPoisson
from glmkit.families.student_t import StudentT
from glmkit.families.tweedie import Tweedie
from glmkit.families.weibull import Weibull

_CLASSES: tuple[type[Family], ...] = (
    Gaussian,
    Binomial,
    Poisson,
    Gamma,
    Exponential,
    InverseGaussian,
    Weibull,
    QuasiPoisson,
    QuasiBinomial,
    NegativeBinomial,
    NegativeBinomial1,
    Tweedie,
    Beta,
    OrderedBeta,
    BetaBinomial,
    StudentT,
    Multinomial,
    Ordinal,
    Dirichlet,
    zeros.ZeroInflatedPoisson,
    zeros.ZeroInflatedNegativeBinomial,
    zeros.HurdlePoisson,
    zeros.HurdleNegativeBinomial,
    HurdleGamma,
    HurdleLogNormal,
)
FAMILIES = {kind.name: kind for kind in _CLASSES}


def family(name: str, **constants: object) -> Family:
    """Return a family by name, with its default link.

    Args:
        name: Such as "negative_binomial".
        **constants: `theta` for the negative binomial families and beta_binomial, and `power` for
            tweedie, each estimated unless given; `df` for student_t, 4 unless given or "estimate";
            `levels`, the classes in order, for ordinal and multinomial; `reference` for
            multinomial.
    """
    if not isinstance(name, str) or name not in FAMILIES:
        raise unknown("family", str(name), FAMILIES, most=len(FAMILIES))
    kind = FAMILIES[name]
    if unused := [key for key in constants if key not in kind.options]:
        advice = f"It takes {listed(kind.options)}." if kind.options else "Leave it out."
        raise InputError(f"The {name} family has no constant {listed(unused)}. {advice}")
    return kind(links.link(kind.default_link)).configured(**constants)


def resolve(given: str | Family | type[Family], link: str | links.Link | None) -> Family:
    if isinstance(given, type) and issubclass(given, Family):
        given = given(links.link(given.default_link)).configured()
    chosen = given if isinstance(given, Family) else family(given)
    if link is None:
        return chosen
    link = link if isinstance(link, links.Link) else links.link(link)
    if not _suits(link, chosen):
        raise InputError(
            f"The {link.name} link does not suit the {chosen.name} family. "
            f"Choose from {listed(chosen.links)}."
        )
    return replace(chosen, link=link)


def _suits(link: links.Link, family: Family) -> bool:
    if link.kind in (*links.LINKS, "power"):
        return link.kind in family.links
    # A user's own link may stand wherever there is a choice among links, one with the same range.
    ranges = [links.LINKS[name].means for name in family.links if name in links.LINKS]
    return len(ranges) == len(links.LINKS) or (len(ranges) > 1 and link.means in ranges)
