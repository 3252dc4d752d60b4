import pickle

from phrasematch.errors import PhraseMatchError, TrainingFailedError, quoted_list


def test_a_caller_gives_another_remedy_and_keeps_the_cause():
    error = TrainingFailedError("collapsed", "v1. 2 is flat. It is.", "Lower the rate.")
    other = error.with_remedy("Move it away.")
    assert str(error) == "v1. 2 is flat. It is. Lower the rate."
    assert str(other) == "v1. 2 is flat. It is. Move it away."
    assert (type(other), other.outcome) == (TrainingFailedError, "collapsed")
    assert str(pickle.loads(pickle.dumps(other))) == str(other)


def test_the_remedy_follows_a_list_on_its_own_line():
    assert str(PhraseMatchError("it differs:\n  seed", "Rename.")) == "it differs:\n  seed\nRename."


def test_a_long_list_is_cut():
    assert quoted_list("abcd", 2) == "'a', 'b' and 2 more"
