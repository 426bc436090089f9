"""A key means what it says, or is refused."""

import pytest

import fopro_jax as fopro
from fopro_jax.cli.main import main
from fopro_jax.config import config_names, flatten, load_config
from fopro_jax.jobs import records
from fopro_jax.jobs.settings import plan_run
from fopro_jax.jobs.used_keys import why_unused

TRAINING = [name for name in config_names() if "epochs" in load_config(name)]


@pytest.mark.parametrize("name", TRAINING)
def test_a_shipped_config_names_itself_and_takes_any_method(name):
    config = load_config(name)
    assert load_config(config.preset).to_dict() == config.to_dict()
    assert plan_run(load_config(name, {"method": "vanilla"})).method == "vanilla"


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("default", {"batch_size": 64}, "'batch_size' would do nothing: this run trains no"),
        ("default", {"seed": 1}, "nothing in this run is random"),
        ("default", {"encoders": "resnet18", "encoder.name": "resnet50"}, "'encoders' lacks"),
        ("finetune", {"views.flip": False}, "for the papers' methods"),
        ("finetune", {"fopro.margin": 0.2}, "needs adapt.contrast"),
        ("default", {"adapt.correction": 0.5}, "it is for --config finetune"),
        ("demo", {"encoder.trained_share": 0.5, "views.flip": True}, "augmented only if"),
        ("finetune", {"baselines.shot_quota": True}, "not for fine-tuning"),
        ("demo", {"encoders": "resnet18"}, "it is for method=recipe"),
        ("demo", {"views.feature_dropout": 0.3}, "needs frozen blocks"),
        ("demo", {"method": "vanilla", "fopro.gamma": 0.5}, "vanilla does not read it"),
        ("demo", {"method": "scc", "baselines.mopro.threshold": 0.5}, "scc does not read it"),
        ("mini_imagenet", {"episodic.ways": 3}, "vanilla does not read it"),
        ("default", {"method": "fopro"}, "is now method=recipe"),
        ("default", {"partner.name": "none"}, "--config.encoders=encoder"),
        ("default", {"partner.reads_names": False}, "recipe.read_names"),
        ("default", {"calibrated.ridge": 1.0}, "fits these to the data"),
        ("default", {"views.fast_resize": False}, "Leave it out"),
        ("default", {"encoders": ""}, "at least one"),
    ],
)
def test_a_key_that_would_do_nothing_or_is_gone_is_refused(name, settings, message):
    with pytest.raises(fopro.FoproError, match=message):
        plan_run(load_config(name, settings))


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "peer_learning", "baselines.peer_learning.drop_rate": 0.1},
        {"method": "mopro", "fopro.beta": 0.1, "baselines.shot_quota": True},
        {"encoder.weights": "random", "seed": 1},
        {"encoder.trained_share": 0.2, "fopro.beta": 0.3, "views.quick": False},
    ],
)
def test_a_key_that_is_read_is_taken(settings):
    assert (
        settings.items()
        <= dict(flatten(plan_run(load_config("default", settings)).config.to_dict())).items()
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("config.partner.name = 'none'", "--config.encoders="),
        ("config.calibrated = {'ridge': 1.0}", "fits these to the data"),
        ("config.imagesize = 112", "Did you mean 'image_size'"),
        ("config.epochs = (1.0, 1.0, 1.0, 1.0)", "'epochs' would do nothing"),
    ],
)
def test_a_config_file_is_held_to_the_same(tmp_path, line, message):
    lines = ["from fopro_jax.configs import default", "def get_config():"]
    lines += ["    config = default.get_config()", f"    {line}", "    return config"]
    (tmp_path / "mine.py").write_text("\n".join(lines))
    with pytest.raises(fopro.FoproError, match=message):
        plan_run(str(tmp_path / "mine.py"))


@pytest.mark.parametrize(
    "settings",
    [
        {"encoder.name": "resnet18"},
        {"encoder.weights": "hf:facebook/dinov2-small"},
        {"warm_start": "run"},
        {"encoder.trained_share": 0.5},
        {"encoders": "resnet18,siglip2_base"},
    ],
)
def test_no_other_setting_turns_off_the_names(settings):
    plan = plan_run(load_config("default", settings))
    assert plan.text == plan.frozen[0] == ("siglip2_base", "pretrained") and len(plan.frozen) == 2


def test_an_entry_may_have_a_path_with_spaces_and_dots():
    config = load_config(
        "default", {"encoders": "resnet18=my weights/a.b.pth, conv4=random,encoder"}
    )
    assert plan_run(config).frozen[:2] == (("resnet18", "my weights/a.b.pth"), ("conv4", "random"))


@pytest.mark.parametrize("name", ["default", "finetune", "demo"])
def test_every_key_that_a_run_reads_tells_it_from_another(name):
    plan = plan_run(name)
    record = records.as_json(plan.config.to_dict())
    free = {"parallel", "checkpoint_seconds", "log_steps", "encoder.remat", "preset"}
    for key, value in flatten(plan.config.to_dict()):
        other = (
            not value
            if isinstance(value, bool)
            else value + value + type(value)()
            if value
            else None
        )
        if other is not None and key not in {*free, "method", "encoder.name"}:
            stored = records.as_json(load_config(name, {key: other}).to_dict())
            assert (key in records.differences(stored, record)) == (not why_unused(plan, key)), key


def test_the_limit_on_features_counts_every_encoder(colours, tmp_path, capsys):
    wide = "resnet50=random,resnet50d=random,bcnn=random,resnet50,encoder"
    assert main(colours.command(tmp_path / "run", f"--config.encoders={wide}")) == 2
    assert "this run has 8,320 features" in capsys.readouterr().err
