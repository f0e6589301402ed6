"""The recipe's [judge] as a route, and its [checker] as a service."""

from collections.abc import Mapping
from typing import Any

import msgspec

from abreast.recipe.apis import api_named_by
from abreast.recipe.model import Arm, Checker, Judge, Model, Recipe, Service
from abreast.recipe.profiles import settings_of
from abreast.recipe.routes import Route, routes_of

JUDGE, CHECKER = ("judge",), ("checker",)
# As a message names it. An arm cannot well be called so.
JUDGES_ARM = "[judge]"


def judge_route(recipe: Recipe, judge: Judge, variables: Mapping[str, str]) -> Route:
    """Return the way to the judge, with what its profile sets. It is none of the run's routes."""
    own = msgspec.structs.asdict(judge)
    written = {name: own[name] for name in Arm.__struct_fields__ if own.get(name) not in (None, {})}
    if api := judge.api or api_named_by(judge.url):
        written["api"] = api

    def route_with(settings: dict[str, Any]) -> Route:
        arm = Arm(name=JUDGES_ARM, cache_markers="off", **settings)
        return Route(model=Model(name=judge.model), arm=arm, arm_keys=JUDGE, override_keys=JUDGE)

    bare = route_with(written)
    habits = settings_of(bare, [bare], recipe, {*written, "cache_markers"}, variables)
    return route_with(habits | written)


def with_judge(recipe: Recipe, variables: Mapping[str, str]) -> list[Route]:
    """Return every route that is sent anything: the arms', and the judge's."""
    judges = [judge_route(recipe, recipe.judge, variables)] if recipe.judge else []
    return [*routes_of(recipe), *judges]


def as_service(checker: Checker) -> Service:
    """Return the checker in the form for which keys are guarded and trust is asked."""
    return Service(command=checker.command, env=checker.env)
