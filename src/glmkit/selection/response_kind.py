"""The plan of models for a response, from its values on the rows that a fit would use."""

from __future__ import annotations

from glmkit.design.column_summary import ColumnSummary
from glmkit.design.columns import Numbers
from glmkit.design.evaluate import State
from glmkit.design.expression import Expression
from glmkit.design.transform_state import TransformFitter
from glmkit.errors import InputError
from glmkit.model.codes import code_columns, with_codes
from glmkit.model.frame import columns_of
from glmkit.model.observations import NoRows, usable_parts
from glmkit.model.specification import Specification
from glmkit.selection.candidates import Plan, plan
from glmkit.selection.censored_plans import within_limits
from glmkit.sources.base import Rows
from glmkit.tables.base import PartitionedTable, Table


def plan_for(
    spec: Specification, responses: tuple[Expression, ...], table: Table | PartitionedTable
) -> Plan:
    """Look at the response on the rows that a fit would use."""
    state = State()
    table = with_codes(table, code_columns(spec))
    parts = usable_parts(spec, columns_of(table, spec.columns), state)
    lengths, dropped = parts.sum(lambda part: ([len(part.data)], part.dropped))
    if not any(lengths):
        raise NoRows(dropped)
    parts = parts.where(lengths)
    fitter = TransformFitter(parts.map(lambda part: (part.data, None)), sum(lengths), state)
    fitter.learn(responses)
    outlined = fitter.map(
        lambda rows: tuple(ColumnSummary.of(e.text, rows.value(e)) for e in responses)
    )
    values = [summary.value for summary in outlined.sum(tuple)]
    if (
        len(values) == 1
        and not spec.trials
        and isinstance(y := values[0], Numbers)
        and y.low == y.high
    ):
        raise InputError(f"{responses[0].text} is {y.low:g} in every row, so no model suits it.")
    numbers = fitter.map(lambda rows: rows.numbers(responses[0], "response").values)
    rows = numbers.zip(
        parts,
        lambda y, part: Rows(
            y, prior_weight=part.weights.get("weights"), frequency=part.weights.get("frequency")
        ),
    )
    found = plan(values, rows, bool(spec.trials))
    if limits := spec.censoring:
        return within_limits(found, bool(limits.censored), "left" in limits.truncated)
    return found
