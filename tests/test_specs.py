"""Flat settings, as users type them and runs store them, and the specs that they become."""

import json
from dataclasses import fields

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fieldlens import InputError
from fieldlens.zoo import MODELS, Spec
from fieldlens.zoo.overrides import format_setting, override
from fieldlens.zoo.specs import FIELDS, UNSET

SCOUT = MODELS["scout"]


def test_no_two_parts_share_a_flat_name():
    assert len(FIELDS) == sum(len(fields(part.type)) for part in fields(Spec))


@pytest.mark.parametrize("name", MODELS)
def test_a_model_is_read_back_from_json(name):
    assert Spec.from_flat(json.loads(json.dumps(MODELS[name].flat()))) == MODELS[name]


@pytest.mark.parametrize("name", UNSET)
def test_an_unset_setting_is_none_inside_and_keeps_its_spelling_outside(name):
    spec = override(MODELS["yolov4"], {name: format_setting(UNSET[name])})
    part, field = FIELDS[name]
    assert getattr(getattr(spec, part), field.name) is None
    assert spec.flat()[name] in (0, "auto", ())


def test_a_stored_crop_may_be_larger_than_one_that_can_be_set():
    assert Spec.from_flat(SCOUT.flat() | {"crop": 4096}).sampling.crop == 4096


@pytest.mark.parametrize(
    ("name", "typed", "value"),
    [
        ("mosaic", ".5", 0.5),
        ("learning_rate", "1e-3", 0.001),
        ("rotate", 10, 10.0),
        ("optimiser", "SGD", "sgd"),
        ("nesterov", "True", True),
        ("depth_stride", "32", 32),
        ("head_levels", "p3, P4", ("P3", "P4")),
        ("scale_range", [0.5, 2], (0.5, 2.0)),
        ("backbone_weights", "My/1.safetensors", "My/1.safetensors"),
    ],
)
def test_values_are_read_as_people_type_them(name, typed, value):
    assert repr(override(SCOUT, {name: typed}).flat()[name]) == repr(value)


@pytest.mark.parametrize(
    ("name", "typed", "wanted"),
    [
        ("batch", "2.5", "a whole number from 1 to 4096"),
        ("batch", True, "a whole number from 1 to 4096"),
        ("crop", 4096, "a whole number from 0 to 2048"),
        ("mosaic", "nan", "a number from 0 to 1"),
        ("nesterov", "1", "true or false"),
        ("optimiser", "lion", "muon or sgd or adam or adamw or auto"),
    ],
)
def test_a_wrong_value_is_told_what_would_do(name, typed, wanted):
    with pytest.raises(InputError, match=f"^{name} must be {wanted}, not '{typed}'"):
        override(SCOUT, {name: typed})


@given(
    st.sampled_from(list(FIELDS)), st.text("0129.,-eP3 ", max_size=6) | st.integers() | st.floats()
)
def test_whatever_is_accepted_can_be_stored(name, typed):
    try:
        spec = override(SCOUT, {name: typed})
    except InputError:
        return
    assert Spec.from_flat(json.loads(json.dumps(spec.flat(), allow_nan=False))) == spec


def test_a_plugins_loss_reads_settings_by_their_flat_names():
    recipe = MODELS["yolov8n"].recipe
    assert (recipe.loss, recipe.class_weight, recipe.focal_alpha) == ("yolov8", 0.5, 0)
