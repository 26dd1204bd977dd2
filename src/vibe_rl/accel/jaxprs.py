"""Walking a traced function, for code that runs it somewhere other than XLA."""

from typing import Any

# Each only wraps the jaxpr under this parameter.
CALLS = {
    **dict.fromkeys(("closed_call", "custom_jvp_call", "custom_vjp_call"), "call_jaxpr"),
    **dict.fromkeys(("checkpoint", "jit", "remat2"), "jaxpr"),
}


def needed(jaxpr: Any) -> list[Any]:
    """The equations that lead to a result. In `act`, the critic's do not."""
    wanted, equations = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if any(id(result) in wanted for result in equation.outvars):
            equations.append(equation)
            wanted.update(map(id, equation.invars))
    return equations[::-1]
