"""Every flag is a keyword that `help` shows."""

import inspect

import pytest

import growdet
from growdet.cli.parser import ARGUMENTS, VERBS

SHOWN_BY_THE_COMMAND = {"json"}


@pytest.mark.parametrize("verb", sorted(set(VERBS) - {"ui", "predict"}))
def test_a_verb_names_each_flag_of_its_command(verb):
    function = getattr(growdet, "evaluate" if verb == "eval" else verb)
    parameters = inspect.signature(function).parameters
    flags = [name.removesuffix("!") for name in VERBS[verb][1] if name.startswith("--")]
    keywords = {ARGUMENTS.get(flag, {}).get("dest", flag[2:].replace("-", "_")) for flag in flags}
    assert keywords - SHOWN_BY_THE_COMMAND <= set(parameters) and function.__doc__
    assert all(each.kind != each.VAR_KEYWORD for each in parameters.values())


def test_a_method_shows_its_verbs_signature_and_docstring():
    method = growdet.load("base").enroll
    assert (
        list(inspect.signature(method).parameters) == list(inspect.signature(growdet.enroll).parameters)[1:]
    )
    assert "shots: " in inspect.getdoc(method)
