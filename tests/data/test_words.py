"""Free text is divided into words alike in every script, and its columns are found or named."""

import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import jboost
from jboost._auto.task import AutoOptions, read_task
from jboost._tables.words import words_of

ROWS = 300
NOTES = [f"call number {i} today" for i in range(ROWS)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Don't  BUY,it!\r\n$5", "dont buy it ! $ 5"),
        ("Don\u2019t co\u00adoperate\u200bnow", "dont cooperate now"),
        (unicodedata.normalize("NFD", "Café STRASSE Straße"), "café strasse strasse"),
        ("Привет, МИР", "привет мир"),
        ("बहुत अच्छा।", "बहुत अच्छा"),
        ("很好吃。\uff2f\uff2b", "很 好 吃 ok"),
        ("good👍👍", "good 👍 👍"),
        (" \t\x00\ud800", ""),
    ],
)
def test_words(text, words):
    assert words_of(text) == words.split()


def schema_of(X, **options):
    return read_task(X, np.arange(ROWS) / 2, None, None, None, AutoOptions(**options)).schema


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_sentences_are_found_and_other_text_is_not(frame):
    columns = {
        "notes": NOTES,
        "repeated": NOTES[:150] * 2,
        "mostly missing": NOTES[:20] + [None] * 280,
        "mostly empty": NOTES[:20] + [""] * 280,
        "unspaced": [f"今天天气很好{i}" for i in range(ROWS)],
        "few": NOTES[:20] * 15,
        "id": [f"member-{i}" for i in range(ROWS)],
    }
    schema = schema_of(frame(columns))
    assert (list(schema.texts), list(schema.categorical)) == ([0, 1, 2, 3, 4], [5])


@pytest.mark.parametrize("named", ["b", ["b"], [1], [False, True]])
def test_a_declaration_decides(named):
    X = pd.DataFrame({"a": NOTES, "b": pd.Categorical(["good", "bad", None] * 100)})
    schema = schema_of(X, text_features=named, categorical_features=["a"])
    assert list(schema.categorical) == [0] and set(schema.texts[1].terms) == {"good", "bad"}


def test_an_array_can_hold_text():
    assert list(schema_of(np.array([[0.5, note] for note in NOTES], object), text_features=[1]).texts) == [1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(text_features=["x"]), "'x' of X must hold free text, but holds only numbers"),
        (dict(text_features=["notes"]), "text_features.*'notes'"),
        (dict(text_features=[True]), "text_features has 1 booleans"),
        (dict(text_features=["note"], categorical_features=["note"]), "'note' of X is named in both"),
        (dict(monotone_constraints={"note": 1}), "'note' of X holds free text, which has no order"),
    ],
)
def test_bad_declarations_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jboost.auto_fit(pd.DataFrame({"note": NOTES, "x": 1.5}), np.arange(ROWS) / 2, **options)


@pytest.mark.parametrize("X", [np.ones((ROWS, 1)), sparse.csr_array(np.ones((ROWS, 1)))])
def test_a_table_of_numbers_has_no_text(X):
    with pytest.raises(TypeError, match="X holds only numbers"):
        schema_of(X, text_features=[0])


def test_fit_points_to_auto_fit():
    with pytest.raises(ValueError, match=r"'note' of X holds 300 different texts.*jboost\.auto_fit"):
        jboost.fit({}, pd.DataFrame({"note": NOTES}), np.arange(ROWS))
