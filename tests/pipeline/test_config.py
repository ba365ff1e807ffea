import itertools

import pytest
import torch
from omegaconf import OmegaConf

from rst._cli import CONF_DIR
from rst.config import TrainConfig
from rst.config._identity import WHEN_ABSENT
from rst.config._schema import flat_values
from rst.errors import RstError
from rst.pipeline.networks import model_label
from rst.pipeline.resolving import resolve_settings
from tests.makers import config_of, resolved

EXPERIMENTS = sorted(file.stem for file in (CONF_DIR / "experiment").glob("*.yaml"))
SWEEPS = sorted(file.stem for file in (CONF_DIR / "sweep").glob("*.yaml"))


def test_the_yaml_defaults_are_the_schemas():
    assert flat_values(config_of("experiment=mart")) == flat_values(
        TrainConfig(experiment="mart", objective={"name": "mart"})
    )


def test_every_key_has_a_value_for_records_that_lack_it():
    assert set(flat_values(TrainConfig())) - set(WHEN_ABSENT) == set()


@pytest.mark.parametrize(
    ("experiment", "objective", "role", "beta", "lambda_natural", "lambda_robust"),
    [
        ("pgd_at", "pgd_at", "unused", 0.5, 0.5, 0.5),
        ("self_training", "standard", "pseudo_labelled", 0, 0.9, 0.5),
        ("robust_consistency", "trades", "unlabelled", 6, 0, 0.5),
        ("rst_pgd_at", "pgd_at", "pseudo_labelled", 0.5, 0.9, 0.5),
        ("rst_trades", "trades", "pseudo_labelled", 6, 0.5, 0.5),
        ("rst_pgd_at_eq35", "pgd_at", "pseudo_labelled", 0.5, 0.9, 0.9),
        ("rst_trades_eq36", "trades", "pseudo_labelled", 0.5, 0.9, 0.9),
    ],
)
def test_presets_have_the_papers_settings(experiment, objective, role, beta, lambda_natural, lambda_robust):
    config = resolved(f"experiment={experiment}")
    loss, schedule, teacher = config.objective, config.schedule, config.teacher.schedule
    assert (loss.name, config.pool.role, loss.beta) == (objective, role, beta)
    assert (loss.lambda_natural, loss.lambda_robust) == (lambda_natural, lambda_robust)
    assert (config.model.depth, config.model.width, config.threat.epsilon) == (28, 10, 8 / 255)
    assert (schedule.epochs, schedule.epoch_size, schedule.batch_size) == (200, 50_000, 256)
    assert (teacher.epochs, teacher.epoch_size, teacher.batch_size) == (200, "labelled", 128)


@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_a_budget_scales_the_model_and_never_touches_data_pool_threat_or_precision(experiment):
    budgets = ("paper", "laptop", "smoke", "sprint")
    paper, *smaller = (config_of(f"experiment={experiment} budget={name}") for name in budgets)
    for config in smaller:
        if paper.sized_for == "cpu":
            assert (config.model, config.attack.name) == (paper.model, paper.attack.name)
            for small, own in ((config.schedule, paper.schedule), (config.teacher.schedule, paper.teacher.schedule)):
                assert (small.optimizer, small.learning_rate) == (own.optimizer, own.learning_rate)
        else:
            assert model_label(config.model) == ("WhiteningNet-1" if config.budget == "sprint" else "WRN-10-1")
        assert config.evaluation.examples
        for section in ("data", "pool", "threat", "trainer", "objective"):
            assert getattr(config, section) == getattr(paper, section)


@pytest.mark.parametrize("experiment", ["standard", "quickstart", "rst_modern", "rst_spatial_random"])
def test_the_command_line_wins(experiment):
    config = config_of(
        f"experiment={experiment} sweep=figure_1b budget=laptop model=wrn16_4 schedule.epochs=7 threat=l2 "
        "data=svhn pool=none evaluation=apgd evaluation.examples=9"
    )
    assert (config.model.depth, config.model.width, config.schedule.epochs, config.threat.epsilon) == (16, 4, 7, 0.5)
    assert (config.data.name, config.pool.name, config.evaluation.suite) == ("svhn", "none", "apgd")
    assert config.evaluation.examples == 9


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("finetune threat=l2", {"threat.epsilon": 0.5}),
        ("stability threat=l2", {"threat.epsilon": 0.5}),
        ("rst_fast attack=fgsm", {"attack.relative_step": 1.25, "attack.noise": 1, "attack.ramp": 0}),
        ("rst_fast attack=pgd", {"attack.steps": 10, "attack.step_size": 0.007, "guard.enabled": False}),
        ("rst_fast attack.step_size=1/255", {"attack.step_size": 1 / 255, "attack.relative_step": None}),
        ("rslad", {"attack.step_size": pytest.approx(2 / 255), "objective.beta": 5 / 6}),
        ("rslad threat=l2", {"attack.step_size": 0.125}),
        ("madry objective.name=trades", {"objective.beta": 6}),
        ("rst_modern objective.name=pgd_at", {"objective.beta": 0.5}),
        ("rst_modern objective.name=trades", {"objective.beta": 5}),
        ("trades objective._target_=rst.objectives.AdversarialTraining", {"objective.beta": 6}),
        ("trades schedule.optimizer=adamw", {"schedule.learning_rate": 1e-3}),
        ("rst_fast schedule.optimizer=adamw", {"schedule.learning_rate": 1e-3}),
        ("few_labels schedule.optimizer=muon", {"schedule.learning_rate": 0.035}),
        ("quickstart awp.enabled=true", {"awp.start_epoch": 5, "awp.gamma": 0.005}),
        ("madry attack.steps=2 attack.step_size=6/255", {"guard.enabled": True}),
        ("few_labels", {"model.from_teacher": True}),
        ("few_labels model.checkpoint=run", {"model.from_teacher": False}),
        ("finetune budget=laptop", {"model.architecture": "timm", "model.pretrained": True}),
        ("few_labels budget=smoke schedule.epochs=5", {"teacher.schedule.epochs": 5}),
        ("standard budget=sprint teacher.schedule.epochs=5", {"schedule.epochs": 5, "schedule.optimizer": "muon"}),
        ("standard budget=laptop teacher.schedule.optimizer=adamw", {"schedule.learning_rate": 1e-3}),
        ("madry", {"evaluation.suite": "fast"}),
        ("madry budget=smoke", {"evaluation.suite": "fast"}),
        ("madry budget=smoke evaluation=pgd", {"evaluation.suite": "pgd", "evaluation.steps": 2}),
        ("madry evaluation.steps=7", {"evaluation.suite": "fast_and_pgd"}),
        ("trades", {"evaluation.suite": "fast_and_pgd", "evaluation.step_size": 0.01}),
        ("stability attack.sigma=0.5", {"evaluation.sigma": 0.5}),
        ("madry budget=sprint", {"attack.name": "nfgsm", "attack.noise": 0.5, "attack.relative_step": 1}),
        ("madry budget=sprint attack=auto model=wrn16_4", {"attack.name": "nfgsm", "model.architecture": "wrn"}),
        ("madry budget=sprint attack=pgd", {"attack.name": "pgd", "attack.ramp": 0}),
        ("madry budget=sprint threat=l1", {"attack.name": "pgd", "attack.steps": 2}),
        ("stability budget=sprint", {"attack.name": "gaussian"}),
        ("spatial_random budget=sprint", {"attack.tries": 1, "evaluation.suite": "grid"}),
    ],
)
def test_a_choice_brings_its_own_values(words, expected):
    values = flat_values(resolved(f"experiment={words}"))
    assert {key: values[key] for key in expected} == expected


@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_resolving_leaves_nothing_to_decide(experiment):
    config = resolved(f"experiment={experiment}")
    assert resolve_settings(config, torch.device("cpu")) == config
    # The last four need the data, and the rest change no result.
    left = {"compile", "logger.mode", "trainer.accelerator", "pool.labels", "pool.drop_test_duplicates", "data.flip"}
    left.add("data.balance")
    assert {key for key, value in flat_values(config).items() if value == "auto"} <= left
    assert not {"threat", "attack"} & set(OmegaConf.load(CONF_DIR / "experiment" / f"{experiment}.yaml"))


@pytest.mark.parametrize("sweep", SWEEPS)
def test_every_sweep_composes(sweep):
    file = "figure_1b" if sweep.startswith("figure_9") else sweep
    axes = OmegaConf.load(CONF_DIR / "sweep" / f"{file}.yaml").hydra.sweeper.params
    options = {key: str(values).split(",") for key, values in axes.items()}
    ends = {key: values if key == "experiment" else values[-1:] for key, values in options.items()}
    for point in itertools.product(*ends.values()):
        config = config_of(
            f"sweep={sweep} " + " ".join(f"{key}={value}" for key, value in zip(ends, point, strict=True))
        )
        assert (config.model.depth, config.model.width) == ((28, 10) if sweep == "table_1_linf" else (40, 2))
        assert config.threat.name == ("spatial" if sweep == "table_1_spatial" else "linf")


@pytest.mark.parametrize(("text", "value"), [("8/255", 8 / 255), ("0.031", 0.031), ("0.5/255", 0.5 / 255), ("0", 0)])
def test_radii_as_people_write_them(text, value):
    assert config_of(f"experiment=trades threat.epsilon={text}").threat.epsilon == value


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("+schedule.epoch=3", "Unknown key schedule.epoch. Did you mean schedule.epochs?"),
        ("threat.epsilon=-1/255", "threat.epsilon=-1/255: input should be greater than or equal to 0"),
        ("threat.epsilon=8", "write threat.epsilon=8/255"),
        ("threat.epsilon=1/0", "threat.epsilon=1/0: expected a number"),
        ("threat.epsilon=nan", "expected a finite number"),
        ("attack.step_size=2", "write 2/255"),
        ("schedule.epochs=true", "schedule.epochs=True: expected a number"),
        ("schedule.epoch_size=labeled", "expected a number or 'labelled'"),
        ("data.subsample=0.1", "data.subsample=0.1"),
        ("awp.enabled=true awp.start_epoch=200", "awp.start_epoch=200"),
        ("model.depth=30", "model.depth=30"),
        ("teacher.model=resnet", "teacher.model=resnet"),
        ("+trainer.max_epochs=3", "use schedule.epochs"),
        ("threat=spatial evaluation=apgd", "Use evaluation=grid"),
        ("threat=spatial threat.epsilon=0.1", "threat=spatial has no threat.epsilon"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(override, message):
    with pytest.raises(RstError) as error:
        config_of(f"experiment=rst_trades {override}")
    assert message in str(error.value)
    assert "\n" not in str(error.value)


def test_a_config_can_be_made_without_hydra():
    assert TrainConfig(threat={"epsilon": "2/255"}).threat.epsilon == 2 / 255
